#[ratelimit_runtime::repeat_limit(plain)]
async fn limited() -> u8 {
    1
}

fn main() {}
