//! Both buckets, in integers, so that fractions carry over with no drift.
//!
//! The state is what was *used*, not what is left, so it keeps its meaning when the quota changes.

use super::{Algorithm, Quota, Stamp};
use crate::clock::Micros;

/// The bucket lacks `used - refilled / period` calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub(crate) used: u64,
    /// Under `period`, and zero when `used` is.
    pub(crate) refilled: u64,
    /// The time of this state. It never goes back.
    pub(crate) at: Micros,
    /// Calls per period, at least 1.
    pub(crate) rate: u64,
    /// The first call since it was last forgotten. A resetting bucket's period starts there.
    pub(crate) opened: Micros,
    resets: bool,
    period: Micros,
}

impl Bucket {
    pub(crate) fn new(quota: &Quota, now: Micros) -> Self {
        let resets = quota.algorithm == Algorithm::ResettingBucket;
        Self { used: 0, refilled: 0, at: now, rate: quota.lock_num.max(1), opened: now, resets, period: quota.period }
    }

    pub(super) fn with_rate(self, quota: &Quota) -> Self {
        Self { rate: quota.lock_num.max(1), ..self }
    }

    pub(super) fn aged(mut self, now: Micros) -> Option<Self> {
        self.give_back(u128::from(now.saturating_sub(self.at)) * u128::from(self.rate));
        self.at = self.at.max(now);
        self.ends().map_or(self.used > 0, |ends| now < ends).then_some(self)
    }

    pub(super) fn charge(&mut self, cost: u64) -> Stamp {
        self.used += cost;
        self.at
    }

    /// All the refill since the charge counts as having returned it, so however refunds and other
    /// calls interleave, the bucket never holds more than if the call had not been made.
    pub(super) fn refund(&mut self, quota: &Quota, cost: u64, charged_at: Stamp) {
        if charged_at < self.opened {
            return;
        }
        let rate = self.rate.max(quota.lock_num);
        let returned = u128::from(self.at.saturating_sub(charged_at)) * u128::from(rate);
        self.give_back((u128::from(cost) * u128::from(self.period)).saturating_sub(returned));
    }

    pub(super) fn frees_at(&self, calls: u64) -> Micros {
        let lacking = (u128::from(calls) * u128::from(self.period)).saturating_sub(self.refilled.into());
        let time = Micros::try_from(lacking.div_ceil(self.rate.into())).unwrap_or(Micros::MAX);
        self.at.saturating_add(time).min(self.ends().unwrap_or(Micros::MAX))
    }

    fn ends(&self) -> Option<Micros> {
        self.resets.then(|| self.opened + self.period)
    }

    /// Adds `parts / period` calls to the bucket.
    fn give_back(&mut self, parts: u128) {
        let (parts, period) = (parts + u128::from(self.refilled), u128::from(self.period));
        (self.used, self.refilled) = match u64::try_from(parts / period) {
            Ok(calls) if calls < self.used => (self.used - calls, (parts % period) as u64),
            _ => (0, 0),
        };
    }
}
