#[ratelimit_runtime::repeat_limit]
struct Orders;

fn main() {}
