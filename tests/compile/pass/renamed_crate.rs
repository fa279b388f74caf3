#![deny(warnings)]

mod limits {
    pub use ::ratelimit_runtime::*;
}

#[limits::repeat_limit(plain, crate = crate::limits)]
async fn limited() -> Result<(), limits::Rejected> {
    Ok(())
}

fn main() {
    drop(limited());
}
