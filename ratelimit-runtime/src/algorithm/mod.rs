//! The algorithms, as pure functions of a counter, a quota, a cost and the time.
//!
//! Each has a twin in `store/redis/lua/`; `store/conformance` holds the two equal.

mod bucket;
mod fixed_window;
mod quota;
mod sliding_window;

pub(crate) use bucket::Bucket;
pub(crate) use fixed_window::FixedWindow;
pub use quota::Algorithm;
pub(crate) use quota::Quota;
pub(crate) use sliding_window::SlidingWindow;

use crate::{Usage, clock::Micros};

/// Nobody knows when a call in progress will end, so a caller is told to try again in a second.
const CONCURRENCY_RETRY: Micros = 1_000_000;

/// A limit's state for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counter {
    Fixed(FixedWindow),
    Sliding(SlidingWindow),
    Bucket(Bucket),
    InProgress(u64),
}

/// What a counter says to one charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) usage: Usage,
    pub(crate) room: Room,
}

/// When a charge fits. Ordered by how long that takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    Now,
    After(Micros),
    Never,
}

/// Names a charge to the counter that took it, for a refund.
pub(crate) type Stamp = u64;

impl Counter {
    /// The counter as it stands at `now`, given what was stored. Every other method expects this.
    #[inline(always)]
    pub(crate) fn current(stored: Option<Self>, quota: &Quota, now: Micros) -> Self {
        match stored.and_then(|counter| counter.aged(now)) {
            Some(Self::Bucket(bucket)) => Self::Bucket(bucket.with_rate(quota)),
            Some(counter) => counter,
            None => match quota.algorithm {
                Algorithm::FixedWindow => Self::Fixed(FixedWindow::new(quota, now)),
                Algorithm::SlidingWindow => Self::Sliding(SlidingWindow::new(quota, now)),
                Algorithm::TokenBucket | Algorithm::ResettingBucket => Self::Bucket(Bucket::new(quota, now)),
                Algorithm::Concurrency => Self::InProgress(0),
            },
        }
    }

    /// Lets time pass. `None` means that nothing is left to remember.
    #[inline(always)]
    pub(crate) fn aged(self, now: Micros) -> Option<Self> {
        match self {
            Self::Fixed(window) => window.aged(now).map(Self::Fixed),
            Self::Sliding(window) => window.aged(now).map(Self::Sliding),
            Self::Bucket(bucket) => bucket.aged(now).map(Self::Bucket),
            Self::InProgress(calls) => (calls > 0).then_some(self),
        }
    }

    /// Whole calls used; a partly refilled one counts.
    #[inline(always)]
    pub(crate) fn used(&self) -> u64 {
        match self {
            Self::Fixed(window) => window.used,
            Self::Sliding(window) => window.used(),
            Self::Bucket(bucket) => bucket.used,
            Self::InProgress(calls) => *calls,
        }
    }

    #[inline(always)]
    pub(crate) fn room(&self, quota: &Quota, cost: u64, now: Micros) -> Room {
        if !quota.can_hold(cost) {
            return Room::Never;
        }
        let excess = (self.used() + cost).saturating_sub(quota.capacity());
        if excess == 0 || cost == 0 {
            return Room::Now;
        }
        Room::After(match self {
            Self::InProgress(_) => CONCURRENCY_RETRY,
            _ => self.time_to_free(excess, now).max(1),
        })
    }

    #[inline(always)]
    pub(crate) fn usage(&self, quota: &Quota, now: Micros) -> Usage {
        let (limit, used) = (quota.capacity(), self.used());
        let reset = if used == 0 { 0 } else { self.time_to_free(used, now) };
        Usage { limit, remaining: limit.saturating_sub(used), reset }
    }

    /// What the counter says to a charge that it does not take.
    #[cfg(feature = "redis")]
    #[inline(always)]
    pub(crate) fn verdict(&self, quota: &Quota, cost: u64, now: Micros) -> Verdict {
        Verdict { usage: self.usage(quota, now), room: self.room(quota, cost, now) }
    }

    /// Takes a charge that has room.
    #[inline(always)]
    pub(crate) fn charge(&mut self, cost: u64) -> Stamp {
        match self {
            Self::Fixed(window) => window.charge(cost),
            Self::Sliding(window) => window.charge(cost),
            Self::Bucket(bucket) => bucket.charge(cost),
            Self::InProgress(calls) => {
                *calls += cost;
                0
            }
        }
    }

    /// Gives back what time has not yet returned of a charge made under `quota`.
    pub(crate) fn refund(&mut self, quota: &Quota, cost: u64, stamp: Stamp) {
        match self {
            Self::Fixed(window) => window.refund(cost, stamp),
            Self::Sliding(window) => window.refund(cost, stamp),
            Self::Bucket(bucket) => bucket.refund(quota, cost, stamp),
            Self::InProgress(calls) => *calls = calls.saturating_sub(cost),
        }
    }

    /// A bucket refills at its stored rate, so even a denied charge must store a changed one.
    #[inline(always)]
    pub(crate) fn has_outdated_rate(&self, quota: &Quota) -> bool {
        matches!(self, Self::Bucket(bucket) if bucket.rate != quota.lock_num)
    }

    /// The same counter on another clock, which reads `to` when this one's reads `from`.
    #[cfg(feature = "redis")]
    pub(crate) fn on_clock(mut self, from: Micros, to: Micros) -> Self {
        let shift = |time: &mut Micros| *time = time.saturating_add(to).saturating_sub(from);
        match &mut self {
            Self::Fixed(window) => shift(&mut window.ends),
            Self::Sliding(window) => shift(&mut window.newest_start),
            Self::Bucket(bucket) => {
                shift(&mut bucket.at);
                shift(&mut bucket.opened);
            }
            Self::InProgress(_) => {}
        }
        self
    }

    /// How long until `calls` of those used are free again.
    #[inline(always)]
    fn time_to_free(&self, calls: u64, now: Micros) -> Micros {
        let freed_at = match self {
            Self::Fixed(window) => window.ends,
            Self::Sliding(window) => window.frees_at(calls),
            Self::Bucket(bucket) => bucket.frees_at(calls),
            Self::InProgress(_) => now,
        };
        freed_at.saturating_sub(now)
    }
}
