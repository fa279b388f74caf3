//! The algorithms as plainly as they can be put: a log of calls, or a level in exact fractions.

use crate::{Algorithm, algorithm::Quota, clock::Micros};

#[derive(Default)]
pub(super) struct Model {
    /// Each charge's cost and the time from which it is forgotten.
    log: Vec<(u64, Micros)>,
    /// When the window opened.
    since: Micros,
    /// What a bucket lacks, in calls times the period.
    lacking: u128,
    period_ends: Micros,
    /// The latest time of a charge, at which `lacking` was true.
    latest: Micros,
}

impl Model {
    pub(super) fn used(&self, quota: &Quota, now: Micros) -> u64 {
        match quota.algorithm {
            Algorithm::TokenBucket | Algorithm::ResettingBucket => {
                self.lacking(quota, now).div_ceil(quota.period.into()) as u64
            }
            _ => self.log.iter().filter(|(_, until)| now < *until).map(|(cost, _)| cost).sum(),
        }
    }

    pub(super) fn charge(&mut self, quota: &Quota, cost: u64, now: Micros) {
        let is_fresh = match quota.algorithm {
            Algorithm::ResettingBucket => now >= self.period_ends,
            _ => self.used(quota, now) == 0,
        };
        self.lacking = self.lacking(quota, now) + u128::from(cost) * u128::from(quota.period);
        self.log.retain(|(_, until)| now < *until);
        if is_fresh {
            (self.since, self.latest, self.period_ends) = (now, now, now + quota.period);
        }
        self.latest = self.latest.max(now);
        let tenth = quota.period / 10;
        let until = match quota.algorithm {
            Algorithm::SlidingWindow => self.since + ((self.latest - self.since) / tenth + 1) * tenth + quota.period,
            _ => self.period_ends,
        };
        self.log.push((cost, until));
    }

    fn lacking(&self, quota: &Quota, now: Micros) -> u128 {
        if quota.algorithm == Algorithm::ResettingBucket && now >= self.period_ends {
            return 0;
        }
        self.lacking.saturating_sub(u128::from(now.saturating_sub(self.latest)) * u128::from(quota.lock_num))
    }
}
