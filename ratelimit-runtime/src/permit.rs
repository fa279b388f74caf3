//! What a call that passed holds.

use std::{borrow::Cow, cmp::Reverse, fmt, time::Duration};

use crate::{
    Limit, Limiter, RefundOn,
    clock::Micros,
    store::{Receipt, Receipts, Shadowed},
};

/// How much of a limit a caller has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    pub(crate) reset: Micros,
}

impl Usage {
    /// The capacity: `lock_num`, or a bucket's `burst`.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Whole calls left.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How long until all of the capacity is back. Zero for `concurrency`.
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.reset)
    }

    #[inline]
    pub(crate) fn tightest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Some(std::cmp::min_by_key(a, b, |usage| (usage.remaining, Reverse(usage.reset)))),
            _ => a.or(b),
        }
    }
}

/// A call that passed. Dropping it keeps the charges and frees its `concurrency` slots.
pub struct Permit<'a> {
    pub(crate) limiter: Cow<'a, Limiter>,
    pub(crate) usage: Option<Usage>,
    pub(crate) receipts: Receipts,
    pub(crate) shadowed: Shadowed,
}

impl<'a> Permit<'a> {
    #[inline]
    pub(crate) fn new(limiter: Cow<'a, Limiter>, usage: Option<Usage>, receipt: Option<Receipt>) -> Self {
        Self { limiter, usage, receipts: receipt.into(), shadowed: None }
    }

    /// Whether `limit`, which is in shadow, would have denied the call.
    pub fn would_deny(&self, limit: &Limit) -> bool {
        self.shadowed.as_ref().is_some_and(|limits| limits.contains(&limit.0.fingerprint))
    }

    /// What is left of the tightest limit. `None` if no limit was enforced, as in shadow.
    #[inline]
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// Gives back what time has not already returned. It does not wait for Redis.
    pub fn refund(mut self) {
        self.give_back(|_| true);
    }

    /// Tells how the call ended, and so refunds the limits whose `refund_on` says the same.
    #[inline]
    pub fn settle(&mut self, ending: RefundOn) {
        self.give_back(|receipt| receipt.refund_on == Some(ending) && !receipt.is_slot());
    }

    /// Whether it holds a `concurrency` slot, and so must live as long as the work does.
    #[inline]
    #[cfg(feature = "http")]
    pub(crate) fn holds_slot(&self) -> bool {
        self.receipts.iter().any(Receipt::is_slot)
    }

    /// A permit that no longer borrows its limiter.
    pub fn into_owned(mut self) -> Permit<'static> {
        self.take()
    }

    /// Moves all that it holds into a permit that does not borrow.
    pub(crate) fn take(&mut self) -> Permit<'static> {
        let limiter = Cow::Owned(Limiter::clone(&self.limiter));
        Permit {
            limiter,
            usage: self.usage,
            receipts: std::mem::take(&mut self.receipts),
            shadowed: self.shadowed.take(),
        }
    }

    #[inline(always)]
    pub(crate) fn give_back(&mut self, which: impl Fn(&Receipt) -> bool) {
        if self.receipts.fold(false, |found, receipt| found || which(receipt)) {
            self.refund_each(which);
        }
    }

    #[inline(never)]
    fn refund_each(&mut self, which: impl Fn(&Receipt) -> bool) {
        for receipt in std::mem::take(&mut self.receipts) {
            if which(&receipt) { self.limiter.refund(receipt) } else { self.receipts.push(receipt) }
        }
    }
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.give_back(Receipt::is_slot);
    }
}

impl fmt::Debug for Permit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("usage", &self.usage).finish_non_exhaustive()
    }
}
