//! Rate limits for async Rust in one attribute, exact across machines through Redis.
//!
//! ```
//! # #[cfg(feature = "actix")] mod example {
//! use actix_web::{Responder, get};
//! use ratelimit_runtime::repeat_limit;
//!
//! #[get("/orders")]
//! #[repeat_limit(lock_time = 10, lock_num = 100, service = "admin")]
//! async fn orders() -> impl Responder {
//!     "at most 100 of these in 10 seconds"
//! }
//! # }
//! ```
//!
//! Set `RATELIMIT_REDIS_URL`, and every process shares the count.
//!
//! - [`macro@repeat_limit`] limits a handler or any async function.
//! - A [`Limit`] does the same in the middle of your code, or as middleware on a whole scope.
//! - [`Config`] holds the settings, and [`testing`] gives each test its own counters.
//!
//! | Feature | Adds |
//! |---|---|
//! | `actix`, `axum` | Handlers and middleware for that framework. |
//! | `redis` (default) | Shared counters: one server, Sentinel or Cluster. |
//! | `tls` | `rediss://`, with rustls. |
//! | `metrics` | Counters and histograms through the `metrics` crate. |
//! | `http` | The `web` module alone, for a server that has no adapter here. |

mod algorithm;
mod background;
mod charge;
mod clock;
mod config;
#[cfg(feature = "redis")]
pub mod control;
mod declaration;
mod digest;
mod few;
mod key;
mod limit;
mod limiter;
mod permit;
mod random;
mod rejected;
mod store;
mod sync;
mod telemetry;
pub mod testing;
#[cfg(feature = "http")]
pub mod web;

#[doc(hidden)]
#[path = "expansion/mod.rs"]
pub mod __private;

pub use algorithm::Algorithm;
pub use charge::Charge;
pub use config::{Config, ConfigError, TrustedProxies, parse_range};
pub use key::{Key, KeyPart, Missing};
pub use limit::{By, Limit, OnOutage, RefundOn};
pub use limiter::{Health, Limiter};
pub use permit::{Permit, Usage};
pub use ratelimit_macros::repeat_limit;
pub use rejected::{Reason, Rejected};
