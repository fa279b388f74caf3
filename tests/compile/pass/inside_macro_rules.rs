#![deny(warnings)]

use ratelimit_runtime::{Rejected, repeat_limit};

macro_rules! limited {
    ($name:ident, $period:expr, $algorithm:expr) => {
        #[repeat_limit(plain, lock_time = $period, algorithm = $algorithm, key = (limits, charge, permit))]
        async fn $name(limits: u8, charge: &str, permit: char) -> Result<(), Rejected> {
            Ok(())
        }
    };
}

// As `#[post("/charge")] async fn charge()` declares.
#[allow(non_camel_case_types, dead_code)]
struct charges;

limited!(hourly, "1h", token_bucket);

fn main() {
    drop(hourly(1, "a", 'b'));
}
