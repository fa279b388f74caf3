#[ratelimit_runtime::repeat_limit(plain, algorithm = concurrency, wait = "1s")]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
