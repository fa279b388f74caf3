#[ratelimit_runtime::repeat_limit(by = user)]
async fn handler() -> &'static str {
    "ok"
}

fn main() {}
