#[ratelimit_runtime::repeat_limit]
fn handler() {}

fn main() {}
