//! A count that is forgotten when its window ends.

use super::{Quota, Stamp};
use crate::{Usage, clock::Micros};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FixedWindow {
    pub(crate) used: u64,
    pub(crate) ends: Micros,
}

impl FixedWindow {
    #[inline]
    pub(super) fn new(quota: &Quota, now: Micros) -> Self {
        Self { used: 0, ends: now + quota.period }
    }

    /// A window whose calls were all refunded was never opened.
    #[inline]
    pub(super) fn aged(self, now: Micros) -> Option<Self> {
        (now < self.ends && self.used > 0).then_some(self)
    }

    #[inline]
    pub(super) fn charge(&mut self, cost: u64) -> Stamp {
        self.used += cost;
        self.ends
    }

    /// What a [`Counter`](super::Counter) would do with a charge that fits an open window, in one step.
    #[inline(always)]
    pub(crate) fn take_if_open(&mut self, quota: &Quota, cost: u64, now: Micros) -> Option<(Usage, Stamp)> {
        let remaining = quota.lock_num.checked_sub(self.aged(now)?.used)?.checked_sub(cost).filter(|_| cost > 0)?;
        Some((Usage { limit: quota.lock_num, remaining, reset: self.ends - now }, self.charge(cost)))
    }

    pub(super) fn refund(&mut self, cost: u64, window_ends: Stamp) {
        if window_ends == self.ends {
            self.used = self.used.saturating_sub(cost);
        }
    }
}
