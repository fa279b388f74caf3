//! Why a call did not pass.

use std::{borrow::Cow, error::Error, fmt, time::Duration};

use crate::{Charge, Limit, Usage, algorithm::Room};

/// A call that did not pass. Handlers of both frameworks can return it as the usual response.
///
/// ```
/// use ratelimit_runtime::{Limit, Reason};
///
/// # #[tokio::main] async fn main() {
/// let closed = Limit::new("closed").lock_num(0);
/// let rejected = closed.charge().check().await.unwrap_err();
/// assert_eq!(rejected.reason(), Reason::OverLimit);
/// assert_eq!(rejected.limit().name(), "closed");
/// # }
/// ```
#[derive(Clone)]
pub struct Rejected {
    reason: Reason,
    limit: Limit,
    usage: Option<Usage>,
    room: Room,
    /// Replaces the limit's message, or says what is wrong.
    text: Option<Cow<'static, str>>,
}

/// The kind of a [`Rejected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The caller is over the limit (429).
    OverLimit,
    /// Redis is out of reach, and the limit has `on_outage = deny` (503).
    Outage,
    /// Redis works, but there are more calls than it can take (503).
    Overloaded,
    /// A setting or a limit cannot be used (503). The error's text names it.
    Misconfigured,
    /// The request gives too many different values for a `by` source (400).
    TooManyValues,
}

pub(crate) const BUSY: &str = "The service is busy, please try again later.";

/// When to come back after a failure that is not the caller's.
const TRY_AGAIN: Room = Room::After(1_000_000);

impl Rejected {
    #[inline]
    pub(crate) fn over_limit(charge: &Charge<'_>, usage: Usage, room: Room) -> Self {
        let (limit, text) = (charge.limit.clone(), charge.message.as_deref().map(|text| text.clone().into()));
        Self { reason: Reason::OverLimit, limit, usage: Some(usage), room, text }
    }

    #[cfg(any(feature = "redis", feature = "http"))]
    pub(crate) fn because(reason: Reason, limit: &Limit) -> Self {
        let room = if reason == Reason::TooManyValues { Room::Never } else { TRY_AGAIN };
        Self { reason, limit: limit.clone(), usage: None, room, text: None }
    }

    #[cold]
    pub(crate) fn misconfigured(limit: &Limit, problem: impl Into<Cow<'static, str>>) -> Self {
        let problem = problem.into();
        crate::telemetry::misconfigured(limit, &problem);
        Self { reason: Reason::Misconfigured, limit: limit.clone(), usage: None, room: TRY_AGAIN, text: Some(problem) }
    }

    /// Tells a denial from a failure.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The limit that rejected the call; of several, the one that stays shut the longest.
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// What the caller has left, if the call was over the limit.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// When the same call can pass. `None` if it never can, as with a cost above the capacity.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.room {
            Room::Now => Some(Duration::ZERO),
            Room::After(time) => Some(Duration::from_micros(time)),
            Room::Never => None,
        }
    }

    /// The text for the caller. Unlike `Display`, it tells nothing about the configuration.
    pub fn message(&self) -> &str {
        match self.reason {
            Reason::OverLimit => self.text.as_deref().unwrap_or(&self.limit.0.message),
            Reason::Outage | Reason::Overloaded => BUSY,
            Reason::Misconfigured => "The rate limiter is not set up correctly; the server's log says why.",
            Reason::TooManyValues => "The request gives too many different values for one parameter.",
        }
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match self.reason {
            Reason::OverLimit | Reason::TooManyValues => return f.write_str(self.message()),
            Reason::Outage => "Redis is out of reach",
            Reason::Overloaded => "Redis has more calls than it can take",
            Reason::Misconfigured => self.text.as_deref().unwrap_or_default(),
        };
        write!(f, "cannot check the limit {:?}: {problem}", self.limit.name())
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("reason", &self.reason)
            .field("limit", &self.limit.name())
            .field("retry_after", &self.retry_after())
            .field("text", &self.to_string())
            .finish()
    }
}

impl Error for Rejected {}
