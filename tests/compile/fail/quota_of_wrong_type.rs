#[ratelimit_runtime::repeat_limit(plain, lock_num = "ten")]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
