//! The short way for a call with one charge: no allocation unless it must wait.
//!
//! Copying a charge or a permit costs as much as deciding. So the charge stays where it is, and each
//! outcome builds its result in the place that it is returned in.

use std::{
    borrow::{BorrowMut, Cow},
    future::poll_fn,
    task::Poll,
};

use super::{Limiter, Store};
use crate::{
    Charge, Permit, Rejected, Usage,
    algorithm::{Room, Verdict},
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
        at_once(&limiter, charge.borrow_mut(), waiting.is_some(), |charge| {
            let in_full = || {
                let (limiter, mut charges) = (limiter.clone(), [charge.clone()]);
                Box::pin(async move { Limiter::decide_in_full(limiter, &mut charges).await })
            };
            waiting.get_or_insert_with(in_full).as_mut().poll(context).map_ok(|permit| K::of(|| permit))
        })
    })
}

/// Decides an enforced charge if that takes no waiting, and leaves all else to `in_full`.
#[inline(always)]
fn at_once<'a, 'l, K: Kept<'a>>(
    limiter: &Cow<'a, Limiter>,
    charge: &mut Charge<'l>,
    is_waiting: bool,
    in_full: impl FnOnce(&Charge<'l>) -> Poll<Result<K, Rejected>>,
) -> Poll<Result<K, Rejected>> {
    let inner = &*limiter.0;
    if !is_waiting {
        inner.apply_overrides(charge);
    }
    if is_waiting || charge.shadow || charge.validate().is_err() {
        cold_path();
        return in_full(charge);
    }
    let (charge, now, id) = (&*charge, inner.clock.now(), charge.id());
    let verdict = match &inner.store {
        Store::Memory => {
            if let Some((usage, stamp)) = inner.local.take_from_open_window(id, charge, now) {
                return pass(limiter, charge, usage, || Some(Receipt::new(charge, id, stamp)));
            }
            match inner.local.decide_one(id, charge, now) {
                Ruling::Taken(usage, stamp) => {
                    return pass(limiter, charge, usage, || Some(Receipt::new(charge, id, stamp)));
                }
                Ruling::Left(verdict) => Some(verdict),
            }
        }
        #[cfg(feature = "redis")]
        Store::Redis(shared) => match shared.leases.spend(id, charge, now) {
            Some(usage) => return pass(limiter, charge, usage, || None),
            None => shared.redis.recall(id, charge, now),
        },
        Store::Broken(_) => None,
    };
    match verdict {
        Some(Verdict { usage, room: Room::Now }) => pass(limiter, charge, usage, || None),
        Some(Verdict { usage, room }) if charge.limit.0.wait.is_zero() => {
            telemetry::decision(charge, Outcome::Denied);
            Poll::Ready(Err(Rejected::over_limit(charge, usage, room)))
        }
        _ => in_full(charge),
    }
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
) -> Poll<Result<K, Rejected>> {
    telemetry::decision(charge, Outcome::Passed);
    Poll::Ready(Ok(K::of(
        #[inline(always)]
        || {
            let limiter = match limiter {
                Cow::Borrowed(limiter) => Cow::Borrowed(*limiter),
                Cow::Owned(limiter) => Cow::Owned(limiter.clone()),
            };
            Permit::new(limiter, Some(usage), receipt())
        },
    )))
}
