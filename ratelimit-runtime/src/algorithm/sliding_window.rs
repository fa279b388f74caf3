//! Counts in slices of a tenth of the period.
//!
//! A slice is dropped once its *end* is a whole period old, so a charge is never freed early and
//! at most one slice late.

use super::{Quota, Stamp};
use crate::clock::Micros;

const SLICES: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SlidingWindow {
    /// The newest slice first.
    pub(crate) slices: [u64; SLICES],
    pub(crate) newest_start: Micros,
    width: Micros,
}

impl SlidingWindow {
    pub(crate) fn new(quota: &Quota, now: Micros) -> Self {
        Self { slices: [0; SLICES], newest_start: now, width: quota.period / 10 }
    }

    pub(super) fn aged(mut self, now: Micros) -> Option<Self> {
        let elapsed = now.saturating_sub(self.newest_start);
        if elapsed >= self.width {
            let steps = usize::try_from(elapsed / self.width).ok().filter(|steps| *steps < SLICES)?;
            self.slices.rotate_right(steps);
            self.slices[..steps].fill(0);
            self.newest_start += steps as u64 * self.width;
        }
        (self.used() > 0).then_some(self)
    }

    pub(super) fn used(&self) -> u64 {
        self.slices.iter().sum()
    }

    pub(super) fn charge(&mut self, cost: u64) -> Stamp {
        self.slices[0] += cost;
        self.newest_start
    }

    pub(super) fn refund(&mut self, cost: u64, slice_start: Stamp) {
        let age = self.newest_start.checked_sub(slice_start).filter(|age| age % self.width == 0);
        let index = age.and_then(|age| usize::try_from(age / self.width).ok());
        if let Some(slice) = index.and_then(|index| self.slices.get_mut(index)) {
            *slice = slice.saturating_sub(cost);
        }
    }

    pub(super) fn frees_at(&self, calls: u64) -> Micros {
        let (mut freed, mut at) = (0, self.newest_start);
        for slice in self.slices.iter().rev() {
            freed += slice;
            at += self.width;
            if freed >= calls {
                break;
            }
        }
        at
    }
}
