//! Limits on HTTP requests: who the caller is, and what the response says.
//!
//! The actix-web and axum adapters are built on this module, and another server can be: implement
//! [`RequestView`], get [`Limiter::charges`](crate::Limiter::charges), check them, and answer with
//! [`Limiter::response`](crate::Limiter::response) or [`Permit::finish`](crate::Permit::finish).

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod body;
mod caller;
mod client_ip;
#[cfg(any(feature = "actix", feature = "axum"))]
pub(crate) mod gate;
mod response;

use std::net::IpAddr;

pub use body::HeldBody;
pub use caller::{Values, values};
pub(crate) use response::Responder;
pub use response::{Response, problem};

use crate::By;
pub use crate::charge::Charges;

/// What the limiter reads of a request.
pub trait RequestView {
    /// The socket's peer. `None` for a Unix socket, or when it is not known.
    fn peer(&self) -> Option<IpAddr>;

    /// Every value of a header, in order. `name` is in lower case.
    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]>;

    /// The query string, not decoded.
    fn query(&self) -> &str;

    /// The decoded values of a [`By::Path`] or a [`By::Custom`].
    fn parameter(&self, source: &By) -> Values<'_>;
}
