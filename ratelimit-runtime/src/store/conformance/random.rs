//! Seeded random calls through the Rust code, the real Lua and the naive model.

use fastrand::Rng;
use futures_util::future::join_all;

use super::{model::Model, *};
use crate::{Algorithm::*, Charge, Permit, Rejected, Usage};

const TIMED: [Algorithm; 4] = [FixedWindow, SlidingWindow, TokenBucket, ResettingBucket];

type Seen = Result<Option<Usage>, (Option<Usage>, Option<Duration>)>;

fn seen(result: &Result<Permit<'_>, Rejected>) -> Seen {
    result.as_ref().map(Permit::usage).map_err(|rejected| (rejected.usage(), rejected.retry_after()))
}

fn random_limit(rng: &mut Rng, name: String, algorithm: Algorithm) -> Limit {
    let scale = [1, 1, 1, 1000, 99_999_999_999_999][rng.usize(..5)];
    let period = [7, 1000, 3000, 86_400_000][rng.usize(..4)] * MS;
    let limit = limit(&name, algorithm, rng.u64(scale..=10 * scale), period);
    if matches!(algorithm, TokenBucket | ResettingBucket) { limit.burst(rng.u64(scale..=10 * scale)) } else { limit }
}

fn random_charge<'l>(rng: &mut Rng, limit: &'l Limit) -> Charge<'l> {
    let capacity = limit.0.quota.capacity();
    limit.charge().cost([1, capacity / 3, rng.u64(..=capacity + 1)][rng.usize(..3)])
}

/// Whole milliseconds, as Redis expires keys; mostly forwards.
fn step(rng: &mut Rng, now: Micros, period: Micros, may_go_back: bool) -> Micros {
    let longest = period / MS / [1, 5, 30][rng.usize(..3)];
    let step = rng.u64(..=longest) * MS;
    if may_go_back && rng.u8(..8) == 0 { now.saturating_sub(step) } else { now + step }
}

#[tokio::test]
async fn both_stores_agree_with_the_model_batched_or_not() {
    let (memory, redis) = (Rig::memory(), Rig::redis());
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let limits =
            [0, 1].map(|index| random_limit(rng, format!("{seed}/{index}"), TIMED[(seed >> (2 * index)) as usize % 4]));
        let (mut models, mut now) = ([Model::default(), Model::default()], 0);
        for _ in 0..40 {
            now = step(rng, now, limits[0].0.quota.period, true);
            [&memory, &redis].iter().for_each(|rig| rig.set_time(now));
            let range = [0..1, 0..1, 1..2, 0..2][rng.usize(..4)].clone();
            let charges: Vec<_> = limits[range.clone()].iter().map(|limit| random_charge(rng, limit)).collect();

            let times = [1, 1, rng.usize(2..12)][rng.usize(..3)];
            let batched = join_all((0..times).map(|_| redis.limiter.check_all(charges.clone()))).await;
            for in_lua in &batched {
                let in_rust = memory.limiter.check_all(charges.clone()).await;
                assert_eq!(seen(in_lua), seen(&in_rust), "seed {seed}: {charges:?} at {now}");

                let pairs = || charges.iter().zip(&models[range.clone()]);
                let left =
                    |charge: &Charge<'_>, model: &Model| charge.quota.capacity() - model.used(&charge.quota, now);
                let fits = pairs().all(|(charge, model)| charge.cost <= left(charge, model));
                let remaining =
                    fits.then(|| pairs().map(|(charge, model)| left(charge, model) - charge.cost).min().unwrap());
                assert_eq!(
                    in_rust.ok().map(|permit| permit.usage().unwrap().remaining),
                    remaining,
                    "seed {seed} at {now}"
                );
                for (charge, model) in
                    charges.iter().zip(&mut models[range.clone()]).filter(|(charge, _)| fits && charge.cost > 0)
                {
                    model.charge(&charge.quota, charge.cost, now);
                }
            }
        }
    }
}

#[tokio::test]
async fn both_stores_agree_through_refunds_shadows_and_changed_quotas() {
    let (memory, redis) = (Rig::memory(), Rig::redis());
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let limit = match [FixedWindow, SlidingWindow, TokenBucket, ResettingBucket, Concurrency][seed as usize % 5] {
            Concurrency => super::limit(&seed.to_string(), Concurrency, 20, 3000 * 86_400 * SECOND),
            algorithm => random_limit(rng, seed.to_string(), algorithm),
        };
        let shadow = random_limit(rng, format!("{seed} shadow"), TIMED[seed as usize % 4]).shadow(true);
        let (mut permits, mut now) = (Vec::new(), 0);
        for _ in 0..50 {
            // Not within a few milliseconds, where Redis cannot tell one window from the next.
            let next = step(rng, now, limit.0.quota.period.min(86_400 * SECOND), false);
            now = if next > now { next.max(now + 6 * MS) } else { now };
            [&memory, &redis].iter().for_each(|rig| rig.set_time(now));
            if !permits.is_empty() && rng.u8(..3) == 0 {
                <[Permit<'_>; 2]>::into_iter(permits.swap_remove(rng.usize(..permits.len()))).for_each(Permit::refund);
            }
            let lock_num = [limit.0.quota.lock_num, rng.u64(..=limit.0.quota.lock_num)][rng.usize(..4) / 3];
            let charges = [random_charge(rng, &limit).lock_num(lock_num), random_charge(rng, &shadow)];
            let in_rust = memory.limiter.check_all(charges.clone()).await;
            let in_lua = redis.limiter.check_all(charges.clone()).await;
            assert_eq!(seen(&in_lua), seen(&in_rust), "seed {seed}: {charges:?} at {now}");
            let shadowed = (memory.limiter.peek(shadow.charge()).await, redis.limiter.peek(shadow.charge()).await);
            assert_eq!(shadowed.0.unwrap(), shadowed.1.unwrap(), "seed {seed} at {now}");
            permits.extend(in_rust.ok().zip(in_lua.ok()).map(<[_; 2]>::from));
        }
    }
}

#[tokio::test]
async fn late_refunds_never_lift_a_bucket_above_one_that_was_not_charged() {
    let rig = Rig::memory();
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let limit = random_limit(rng, seed.to_string(), TokenBucket);
        let quota = limit.0.quota;
        let (mut kept, mut now) = (Vec::new(), 0);
        for _ in 0..40 {
            now = step(rng, now, quota.period / 2, false);
            rig.set_time(now);
            let charge = random_charge(rng, &limit);
            let cost = charge.cost;
            kept.extend(rig.limiter.check(charge).await.ok().map(|permit| (now, cost, permit)));
            if !kept.is_empty() && rng.bool() {
                kept.remove(rng.usize(kept.len().saturating_sub(4)..kept.len())).2.refund();
            }
            let mut without_refunded = Model::default();
            kept.iter().for_each(|(time, cost, _)| without_refunded.charge(&quota, *cost, *time));
            let used = quota.capacity() - rig.limiter.peek(limit.charge()).await.unwrap().remaining;
            assert!(used >= without_refunded.used(&quota, now), "seed {seed} at {now}");
        }
    }
}

#[tokio::test]
async fn no_span_of_a_sliding_window_holds_more_than_its_quota() {
    let rig = Rig::memory();
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let limit = limit(&seed.to_string(), SlidingWindow, 10, SECOND);
        let (mut passed, mut now) = (Vec::new(), 0);
        for _ in 0..300 {
            now += rng.u64(..120 * MS);
            rig.set_time(now);
            let within = |span| passed.iter().filter(|time| *time + span > now).count();
            if rig.limiter.check(limit.charge()).await.is_ok() {
                assert!(within(SECOND) < 10, "seed {seed} at {now}");
                passed.push(now);
            } else {
                assert!(within(SECOND + SECOND / 10) >= 10, "seed {seed} at {now}");
            }
        }
    }
}
