#[ratelimit_runtime::repeat_limit(plain, algorithm = token_bucket, lease = 5)]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
