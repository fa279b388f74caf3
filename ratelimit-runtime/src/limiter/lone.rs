//! The short way for a call with one charge: one that is enforced and decided at once allocates nothing.
//!
//! Copying a charge or a permit costs as much as deciding. So the charge stays where it is, and each
//! outcome builds its result in the place that it is returned in.
#![expect(clippy::ptr_arg, reason = "a permit borrows or owns its limiter as the check does")]

use std::{
    borrow::{BorrowMut, Cow},
    future::poll_fn,
    slice,
    task::Poll,
};

use super::{Limiter, Store};
use crate::{
    Charge, Permit, Rejected, Usage,
    algorithm::{Room, Verdict},
    clock::Micros,
    store::{Receipt, memory::Ruling},
    telemetry::{self, Outcome},
};

/// What a call that passed keeps: a permit, or nothing if it will neither refund nor hold a slot.
pub(crate) trait Kept<'a> {
    fn of(permit: impl FnOnce() -> Permit<'a>) -> Self;
}

impl<'a> Kept<'a> for Permit<'a> {
    #[inline(always)]
    fn of(permit: impl FnOnce() -> Self) -> Self {
        permit()
    }
}

impl<'a> Kept<'a> for () {
    #[inline(always)]
    fn of(_: impl FnOnce() -> Permit<'a>) {}
}

#[inline(always)]
pub(crate) fn check<'a, 'l, K: Kept<'a>>(
    limiter: Cow<'a, Limiter>,
    mut charge: impl BorrowMut<Charge<'l>>,
) -> impl Future<Output = Result<K, Rejected>> {
    let mut waiting = None;
    poll_fn(move |context| {
        at_once(&limiter, charge.borrow_mut(), waiting.is_some(), |charge, ready_for_redis_at| {
            let start = || Box::pin(later(limiter.clone(), charge.clone(), ready_for_redis_at));
            waiting.get_or_insert_with(start).as_mut().poll(context).map_ok(|permit| K::of(|| permit))
        })
    })
}

/// Decides an enforced charge if that takes no waiting, and leaves all else to `later`.
#[inline(always)]
fn at_once<'a, 'l, K: Kept<'a>>(
    limiter: &Cow<'a, Limiter>,
    charge: &mut Charge<'l>,
    is_waiting: bool,
    later: impl FnOnce(&Charge<'l>, Option<Micros>) -> Poll<Result<K, Rejected>>,
) -> Poll<Result<K, Rejected>> {
    let inner = &*limiter.0;
    if !is_waiting {
        inner.apply_overrides(charge);
    }
    if is_waiting || charge.shadow || charge.validate().is_err() {
        cold_path();
        return later(charge, None);
    }
    let (charge, now, id) = (&*charge, inner.clock.now(), charge.id());
    let verdict = match &inner.store {
        Store::Memory => {
            if let Some((usage, stamp)) = inner.local.take_from_open_window(id, charge, now) {
                return Poll::Ready(pass(limiter, charge, usage, || Some(Receipt::new(charge, id, stamp))));
            }
            match inner.local.decide_one(id, charge, now) {
                Ruling::Taken(usage, stamp) => {
                    return Poll::Ready(pass(limiter, charge, usage, || Some(Receipt::new(charge, id, stamp))));
                }
                Ruling::Left(verdict) => Some(verdict),
            }
        }
        #[cfg(feature = "redis")]
        Store::Redis(remote) => match remote.leases.spend(id, charge, now) {
            Some(usage) => return Poll::Ready(pass(limiter, charge, usage, || None)),
            None => remote.redis.recall(id, charge, now),
        },
        Store::Broken(_) => None,
    };
    let spec = &*charge.limit.0;
    match verdict {
        Some(verdict) if verdict.room == Room::Now || spec.wait.is_zero() => {
            Poll::Ready(from_verdict(limiter, charge, verdict, None))
        }
        _ => later(charge, (spec.wait.is_zero() && spec.lease == 0).then_some(now)),
    }
}

/// `ready_for_redis_at` is set for a call that needs nothing but Redis's verdict.
#[cfg_attr(not(feature = "redis"), expect(unused_variables))]
async fn later<'a>(
    limiter: Cow<'a, Limiter>,
    mut charge: Charge<'_>,
    ready_for_redis_at: Option<Micros>,
) -> Result<Permit<'a>, Rejected> {
    #[cfg(feature = "redis")]
    if let (Some(now), Some(remote)) = (ready_for_redis_at, limiter.remote()) {
        return match remote.redis.decide_one(&charge, now).await {
            Ok((verdict, receipt)) => from_verdict(&limiter, &charge, verdict, receipt),
            Err(fault) => {
                let mut decision = Default::default();
                let result = limiter.fall_back(remote, vec![(&charge, fault)], &mut decision);
                super::decide::from_decision(limiter.clone(), slice::from_ref(&charge), decision, result)
            }
        };
    }
    Box::pin(Limiter::decide_in_full(limiter, slice::from_mut(&mut charge))).await
}

#[inline(always)]
fn from_verdict<'a, K: Kept<'a>>(
    limiter: &Cow<'a, Limiter>,
    charge: &Charge<'_>,
    Verdict { usage, room }: Verdict,
    receipt: Option<Receipt>,
) -> Result<K, Rejected> {
    if room == Room::Now {
        return pass(limiter, charge, usage, || receipt);
    }
    telemetry::decision(charge, Outcome::Denied);
    Err(Rejected::over_limit(charge, usage, room))
}

/// Without this hint, so many branches make the compiler take the rest for rare, and inline none of it.
#[cold]
fn cold_path() {}

#[inline(always)]
fn pass<'a, K: Kept<'a>>(
    limiter: &Cow<'a, Limiter>,
    charge: &Charge<'_>,
    usage: Usage,
    receipt: impl FnOnce() -> Option<Receipt>,
) -> Result<K, Rejected> {
    telemetry::decision(charge, Outcome::Passed);
    Ok(K::of(
        #[inline(always)]
        || {
            // `clone` would read both words at once, and stall on their separate writes.
            let limiter = match limiter {
                Cow::Borrowed(limiter) => Cow::Borrowed(*limiter),
                Cow::Owned(limiter) => Cow::Owned(limiter.clone()),
            };
            Permit::new(limiter, Some(usage), receipt())
        },
    ))
}
