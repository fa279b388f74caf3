#[ratelimit_runtime::repeat_limit(plain, algorithm = leaky_bucket)]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
