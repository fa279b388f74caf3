//! One call's charges, from the caller to a store and back.

use std::borrow::Cow;

#[cfg(feature = "redis")]
use super::Store;
use super::{Inner, Limiter, lone};
use crate::{
    Charge, Permit, Reason, Rejected,
    store::Decision,
    telemetry::{self, Outcome},
};

/// Keeps one decision within what a single script call can return.
const MAX_CHARGES: usize = 256;

impl Limiter {
    /// Decides the charges of one call. It may change and reorder them.
    pub(crate) async fn decide<'a>(limiter: Cow<'a, Self>, charges: &mut [Charge<'_>]) -> Result<Permit<'a>, Rejected> {
        if let [charge] = charges {
            return lone::check(limiter, charge).await;
        }
        charges.iter_mut().for_each(|charge| limiter.0.apply_overrides(charge));
        Box::pin(Self::decide_in_full(limiter, charges)).await
    }

    pub(super) async fn decide_in_full<'a>(
        limiter: Cow<'a, Self>,
        charges: &mut [Charge<'_>],
    ) -> Result<Permit<'a>, Rejected> {
        let count = combine(charges)?;
        let charges = &charges[..count];
        let mut decision = Decision::default();
        let mut result = limiter.attempt(charges, &mut decision).await;
        if decision.denial.as_ref().is_some_and(|denial| !denial.patience.is_zero()) {
            result = Box::pin(limiter.wait_for_room(charges, &mut decision)).await;
        }
        from_decision(limiter, charges, decision, result)
    }

    /// Fills a fresh `decision`. After a denial or an error it holds no receipt.
    #[inline]
    pub(super) async fn attempt(&self, charges: &[Charge<'_>], decision: &mut Decision) -> Result<(), Rejected> {
        charges.iter().try_for_each(|charge| self.validate(charge))?;
        let now = self.0.clock.now();
        let result = match &self.0.store {
            #[cfg(feature = "redis")]
            Store::Redis(remote) => self.ask_redis(remote, charges, now, decision).await,
            _ => {
                self.0.local.decide(charges, now, decision);
                Ok(())
            }
        };
        if result.is_err() || decision.denial.is_some() {
            std::mem::take(&mut decision.receipts).into_iter().for_each(|receipt| self.refund(receipt));
        }
        result
    }
}

impl Inner {
    #[inline(always)]
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(super) fn apply_overrides(&self, charge: &mut Charge<'_>) {
        #[cfg(feature = "redis")]
        if let Store::Redis(remote) = &self.store {
            remote.overrides.apply(charge);
        }
    }
}

pub(super) fn from_decision<'a>(
    limiter: Cow<'a, Limiter>,
    charges: &[Charge<'_>],
    decision: Decision,
    result: Result<(), Rejected>,
) -> Result<Permit<'a>, Rejected> {
    match result.err().or(decision.denial.map(|denial| denial.rejected)) {
        None => {
            charges.iter().for_each(|charge| telemetry::decision(charge, Outcome::Passed));
            Ok(Permit { limiter, usage: decision.usage, receipts: decision.receipts, shadowed: decision.shadowed })
        }
        Some(rejected) => {
            let outcome = if rejected.reason() == Reason::OverLimit { Outcome::Denied } else { Outcome::Failed };
            let culprit = charges.iter().find(|charge| std::sync::Arc::ptr_eq(&charge.limit.0, &rejected.limit().0));
            culprit.into_iter().for_each(|charge| telemetry::decision(charge, outcome));
            Err(rejected)
        }
    }
}

/// Moves one charge per counter to the front, and returns how many there are.
///
/// Charges on one counter add up, under the smaller quota. A shadow never adds to an enforced one,
/// and one whose numbers make no sense is left out.
fn combine(charges: &mut [Charge<'_>]) -> Result<usize, Rejected> {
    if let Some(extra) = charges.get(MAX_CHARGES) {
        return Err(Rejected::misconfigured(extra.limit, "one call can be checked against 256 counters at most"));
    }
    let mut count = 0;
    for index in 0..charges.len() {
        let (kept, rest) = charges.split_at_mut(index);
        let next = &mut rest[0];
        if let (true, Err(problem)) = (next.shadow, next.validate()) {
            telemetry::misconfigured(next.limit, problem);
            continue;
        }
        match kept[..count].iter_mut().find(|kept| kept.id() == next.id()) {
            Some(kept) => {
                if (next.shadow, next.quota.capacity()) < (kept.shadow, kept.quota.capacity()) {
                    std::mem::swap(kept, next);
                }
                if next.shadow == kept.shadow {
                    kept.cost = kept.cost.saturating_add(next.cost);
                }
            }
            None => {
                charges.swap(count, index);
                count += 1;
            }
        }
    }
    Ok(count)
}
