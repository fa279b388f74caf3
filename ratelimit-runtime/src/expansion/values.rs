//! Conversions of the expressions that options take. A bad value becomes one that the limiter refuses.

use std::time::Duration;

#[diagnostic::on_unimplemented(message = "this option takes an integer, not `{Self}`")]
pub trait Count {
    fn count(&self) -> u64;
}

#[diagnostic::on_unimplemented(
    message = "`lock_time` takes whole seconds, a string such as \"500ms\" or a `Duration`, not `{Self}`"
)]
pub trait Period {
    fn period(&self) -> Duration;
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Count for $integer {
            #[inline]
            fn count(&self) -> u64 {
                u64::try_from(*self).unwrap_or(u64::MAX)
            }
        }

        impl Period for $integer {
            #[inline]
            fn period(&self) -> Duration {
                Duration::from_secs(self.count())
            }
        }
    )+};
}

integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl<T: Count + ?Sized> Count for &T {
    fn count(&self) -> u64 {
        T::count(self)
    }
}

impl<T: Period + ?Sized> Period for &T {
    fn period(&self) -> Duration {
        T::period(self)
    }
}

impl Period for Duration {
    fn period(&self) -> Duration {
        *self
    }
}

impl Period for str {
    fn period(&self) -> Duration {
        self.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(self)).unwrap_or_default()
    }
}

impl Period for String {
    fn period(&self) -> Duration {
        self.as_str().period()
    }
}
