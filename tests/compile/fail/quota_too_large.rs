#[ratelimit_runtime::repeat_limit(plain, lock_num = 9_007_199_254_740_993)]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
