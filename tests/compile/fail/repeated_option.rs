#[ratelimit_runtime::repeat_limit(plain, lock_num = 5, lock_num = 6)]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
