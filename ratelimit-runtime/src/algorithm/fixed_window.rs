//! A count that is forgotten when its window ends.

use super::{Quota, Stamp};
use crate::clock::Micros;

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
    pub(crate) fn aged(self, now: Micros) -> Option<Self> {
        (now < self.ends && self.used > 0).then_some(self)
    }

    #[inline]
    pub(crate) fn charge(&mut self, cost: u64) -> Stamp {
        self.used += cost;
        self.ends
    }

    pub(super) fn refund(&mut self, cost: u64, window_ends: Stamp) {
        if window_ends == self.ends {
            self.used = self.used.saturating_sub(cost);
        }
    }
}
