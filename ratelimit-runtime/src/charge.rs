//! One call's claim on one counter.

use std::time::Duration;

use crate::{
    Key, Limit, Limiter, Permit, Rejected, Usage,
    algorithm::{Algorithm, Quota},
    limiter::lone,
};

/// Redis stores a `concurrency` call as one member per unit of cost.
const MAX_CONCURRENCY_COST: u64 = 1000;

/// The charges of one call.
pub type Charges<'a> = smallvec::SmallVec<[Charge<'a>; 2]>;

/// One call's claim on one counter: a [`Limit`], a caller and a cost.
///
/// The limit's numbers can be replaced for this call alone, for instance by a plan's:
///
/// ```
/// # use ratelimit_runtime::{Limit, Rejected};
/// # #[tokio::main] async fn main() -> Result<(), Rejected> {
/// # let (account, plan_quota) = ("acme", 500);
/// let exports = Limit::new("exports");
/// let permit = exports.key(account).lock_num(plan_quota).cost(20).check().await?;
/// assert_eq!(permit.usage().map(|usage| usage.remaining()), Some(480));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a charge does nothing until it is checked"]
pub struct Charge<'a> {
    pub(crate) limit: &'a Limit,
    pub(crate) key: Key,
    pub(crate) quota: Quota,
    pub(crate) cost: u64,
    pub(crate) shadow: bool,
    #[expect(clippy::box_collection, reason = "it is rare, and a charge must be small to move")]
    pub(crate) message: Option<Box<String>>,
}

impl<'a> Charge<'a> {
    #[inline(always)]
    pub(crate) fn new(limit: &'a Limit, key: Key) -> Self {
        Self { limit, key, quota: limit.0.quota, cost: 1, shadow: limit.0.shadow, message: None }
    }

    /// What the call uses up; 1 unless set.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = cost;
        self
    }

    /// Replaces the limit's period, and so names another counter.
    #[inline]
    pub fn lock_time(mut self, period: Duration) -> Self {
        self.quota.set_period(period);
        self
    }

    /// Replaces the limit's quota. What the caller has used is kept.
    #[inline]
    pub fn lock_num(mut self, calls: u64) -> Self {
        self.quota.lock_num = calls;
        self
    }

    /// Replaces the capacity of the limit's bucket.
    #[inline]
    pub fn burst(mut self, calls: u64) -> Self {
        self.quota.set_burst(calls);
        self
    }

    /// Replaces the text of a denial.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(Box::new(message.into()));
        self
    }

    /// Who is charged.
    pub fn caller(&self) -> &Key {
        &self.key
    }

    /// [`Limiter::check`] on the [current](Limiter::current) limiter.
    pub async fn check(mut self) -> Result<Permit<'static>, Rejected> {
        lone::check(Limiter::current(), &mut self).await
    }

    /// [`Limiter::peek`] on the [current](Limiter::current) limiter.
    pub async fn peek(self) -> Result<Usage, Rejected> {
        Limiter::current().peek(self).await
    }

    /// [`Limiter::reset`] on the [current](Limiter::current) limiter.
    pub async fn reset(self) -> Result<(), Rejected> {
        Limiter::current().reset(self).await
    }

    /// Says what is wrong with the numbers, without checking or charging anything.
    #[inline]
    pub fn validate(&self) -> Result<(), &'static str> {
        self.quota.validate()?;
        if self.limit.0.lease > 0
            && (self.quota.algorithm != Algorithm::FixedWindow || self.limit.0.refund_on.is_some())
        {
            return Err("`lease` needs `fixed_window`, and does not go with `refund_on`");
        }
        if self.quota.algorithm == Algorithm::Concurrency {
            if !self.limit.0.wait.is_zero() {
                return Err("`wait` does not go with `concurrency`");
            }
            if self.cost > MAX_CONCURRENCY_COST && self.quota.can_hold(self.cost) {
                return Err("`cost` must be at most 1000 with `concurrency`");
            }
        }
        Ok(())
    }
}
