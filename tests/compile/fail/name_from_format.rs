#[ratelimit_runtime::repeat_limit(plain, name = format!("for {user}"))]
async fn limited(user: &str) -> Result<usize, ratelimit_runtime::Rejected> {
    Ok(user.len())
}

fn main() {}
