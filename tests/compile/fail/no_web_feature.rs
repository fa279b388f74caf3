#[ratelimit_runtime::repeat_limit]
async fn handler() -> &'static str {
    "ok"
}

fn main() {}
