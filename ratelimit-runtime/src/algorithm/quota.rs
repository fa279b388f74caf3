//! The numbers of a limit, and their bounds.

use std::time::Duration;

use crate::clock::Micros;

/// The largest quota. Lua holds integers exactly up to 2^53, which leaves room for sums of these.
const MAX_CALLS: u64 = 1_000_000_000_000_000;
const NO_BURST: u64 = u64::MAX;
const MAX_PERIOD: Micros = 3653 * 86_400 * 1_000_000;

/// How calls are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
// Fills its place in a struct: padding makes a copy of one slow.
#[repr(u64)]
pub enum Algorithm {
    /// The first call opens a window of `lock_time`, and `lock_num` pass in it.
    #[default]
    FixedWindow,
    /// Never more than `lock_num` in any span of `lock_time`.
    SlidingWindow,
    /// Holds `burst`, starts full, and refills `lock_num` per `lock_time` continuously.
    TokenBucket,
    /// A token bucket that also returns to full when its period ends.
    ResettingBucket,
    /// At most `lock_num` calls in progress.
    Concurrency,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 5] =
        [Self::FixedWindow, Self::SlidingWindow, Self::TokenBucket, Self::ResettingBucket, Self::Concurrency];

    /// Its name in the attribute and in rules.
    pub fn name(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindow => "sliding_window",
            Self::TokenBucket => "token_bucket",
            Self::ResettingBucket => "resetting_bucket",
            Self::Concurrency => "concurrency",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Quota {
    pub(crate) algorithm: Algorithm,
    /// Always whole milliseconds, the unit of a Redis expiry.
    pub(crate) period: Micros,
    pub(crate) lock_num: u64,
    /// [`NO_BURST`] unless set. An `Option` would make every call move eight more bytes.
    burst: u64,
}

impl Default for Quota {
    fn default() -> Self {
        Self { algorithm: Algorithm::FixedWindow, period: 10_000_000, lock_num: 100, burst: NO_BURST }
    }
}

impl Quota {
    #[inline]
    pub(crate) fn set_period(&mut self, period: Duration) {
        let millis = u64::from(period.subsec_nanos().div_ceil(1_000_000));
        self.period = period.as_secs().saturating_mul(1_000_000).saturating_add(millis * 1000);
    }

    #[inline]
    pub(crate) fn set_burst(&mut self, calls: u64) {
        self.burst = calls.min(MAX_CALLS + 1);
    }

    #[cfg(feature = "redis")]
    pub(crate) fn burst(&self) -> Option<u64> {
        Some(self.burst).filter(|burst| *burst != NO_BURST)
    }

    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        if self.lock_num == 0 || self.burst == NO_BURST { self.lock_num } else { self.burst }
    }

    /// Whether an unused counter would take `cost`.
    #[inline]
    pub(crate) fn can_hold(&self, cost: u64) -> bool {
        cost.max(1) <= self.capacity()
    }

    /// The algorithms rely on these bounds to stay clear of overflow.
    #[inline]
    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        let is_bucket = || matches!(self.algorithm, Algorithm::TokenBucket | Algorithm::ResettingBucket);
        match self.burst {
            _ if !(1..=MAX_PERIOD).contains(&self.period) => {
                Err("`lock_time` must be a duration from 1 ms to 10 years, such as 10 or \"500ms\"")
            }
            _ if self.lock_num > MAX_CALLS => Err("`lock_num` must be from 0 to 10^15"),
            NO_BURST => Ok(()),
            burst if burst > MAX_CALLS => Err("`burst` must be from 0 to 10^15"),
            _ if !is_bucket() => Err("`burst` needs `token_bucket` or `resetting_bucket`"),
            _ => Ok(()),
        }
    }

    /// The least time that it takes a spent counter to make room for `calls` more after the first.
    pub(crate) fn least_time_for(&self, calls: u64) -> Micros {
        let (calls, period) = (u128::from(calls), u128::from(self.period));
        let rate = u128::from(self.lock_num.max(1));
        let time = match self.algorithm {
            Algorithm::TokenBucket => calls * period / rate,
            Algorithm::ResettingBucket => (calls / (rate + u128::from(self.capacity()))).saturating_sub(1) * period,
            _ => calls / rate * period,
        };
        Micros::try_from(time).unwrap_or(Micros::MAX)
    }
}
