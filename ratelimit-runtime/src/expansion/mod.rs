//! What `#[repeat_limit]` expands to. None of it is public API.
#![allow(missing_docs)]

mod key;
mod site;
mod values;

pub use crate::charge::Charges;
pub use crate::declaration::Source;
#[cfg(any(feature = "actix", feature = "axum"))]
pub use crate::web::gate::{Gate, Limited};
use crate::{Charge, Limiter, Permit, RefundOn, Rejected, limiter::lone};
pub use key::{AnyKey, DisplayKey, NativeKey, charge, join};
pub use site::Site;
pub use values::{Count, Period};

/// The check of a `plain` function with one limit, which neither refunds nor holds a slot.
#[inline(always)]
pub fn check_one(charge: &mut Charge<'_>) -> impl Future<Output = Result<(), Rejected>> {
    lone::check(Limiter::current(), charge)
}

/// The check of any other `plain` function.
#[inline]
pub async fn check(charges: &mut Charges<'_>) -> Result<Permit<'static>, Rejected> {
    Limiter::decide(Limiter::current(), charges).await
}

#[diagnostic::on_unimplemented(
    message = "a `plain` function must return `Result<T, E>` with `E: From<Rejected>`, not `{Self}`"
)]
pub trait Fallible {
    fn rejected(rejected: Rejected) -> Self;
    fn ending(&self) -> RefundOn;
}

impl<T, E: From<Rejected>> Fallible for Result<T, E> {
    fn rejected(rejected: Rejected) -> Self {
        Err(rejected.into())
    }

    fn ending(&self) -> RefundOn {
        if self.is_ok() { RefundOn::Success } else { RefundOn::ServerError }
    }
}

/// Picks the expanded handler. A procedural macro cannot see this crate's features.
#[cfg(any(feature = "actix", feature = "axum"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __repeat_limit_handler {
    ({ $($expanded:tt)* } else { $($error:tt)* }) => { $($expanded)* };
}

#[cfg(not(any(feature = "actix", feature = "axum")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __repeat_limit_handler {
    ({ $($expanded:tt)* } else { $($error:tt)* }) => { $($error)* };
}
