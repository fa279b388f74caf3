//! Counters in the process, against governor.

use std::{
    num::NonZeroU32,
    pin::pin,
    task::{Context, Poll, Waker},
    thread,
    time::Instant,
};

use ratelimit_runtime::{Algorithm, Config, Limiter};

use crate::{
    contenders::limit,
    load::{self, keys},
    report::{Contender, Sample, compare, round_length},
};

const QUOTA: u32 = 1_000_000_000;

fn contender<'a, C: Fn(usize) -> bool + Sync>(
    name: &'a str,
    threads: u64,
    keys: usize,
    build: impl Fn() -> C + 'a,
) -> Contender<'a> {
    let round = move || {
        let call = build();
        (0..keys).for_each(|key| _ = call(key));
        let start = Instant::now();
        let work = || {
            let (mut rng, mut calls, mut passed) = (fastrand::Rng::new(), 0u64, 0);
            let length = round_length();
            while start.elapsed() < length {
                passed += (0..4096).filter(|_| call(rng.usize(..keys))).count();
                calls += 4096;
            }
            (calls as f64, passed as f64)
        };
        let counts: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let (calls, passed) = counts.iter().fold((0.0, 0.0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
        Sample {
            per_second: calls / start.elapsed().as_secs_f64(),
            passed_percent: 100.0 * passed / calls,
            ..Sample::default()
        }
    };
    (name, Box::new(round))
}

fn ours<'a>(name: &'a str, threads: u64, keys: &'static [String], algorithm: Algorithm) -> Contender<'a> {
    contender(name, threads, keys.len(), move || {
        let mut config = Config::default();
        config.max_keys = 2_000_000;
        let (limiter, limit) = (Limiter::new(config).unwrap(), limit(QUOTA.into()).algorithm(algorithm));
        move |key| {
            let check = pin!(limiter.check(limit.key(&keys[key])));
            matches!(check.poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(_)))
        }
    })
}

pub fn run() {
    load::pin(std::process::id(), "0,1");
    let mut ratios = Vec::new();
    for count in [1, 10_000, 1_000_000] {
        let keys = keys(count);
        for threads in [1, 2] {
            let governor = contender("governor", threads, count, || {
                let limiter =
                    governor::RateLimiter::keyed(governor::Quota::per_minute(NonZeroU32::new(QUOTA).unwrap()));
                move |key: usize| limiter.check_key(&keys[key]).is_ok()
            });
            let contenders = vec![ours("repeat-limit", threads, keys, Algorithm::FixedWindow), governor];
            ratios.extend(compare(&format!("{count} keys, {threads} threads"), contenders));
        }
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("\nGeometric mean: {mean:.2}x");

    let keys = keys(10_000);
    let algorithms = [
        ("fixed_window", Algorithm::FixedWindow),
        ("sliding_window", Algorithm::SlidingWindow),
        ("token_bucket", Algorithm::TokenBucket),
        ("resetting_bucket", Algorithm::ResettingBucket),
        ("concurrency, with its release", Algorithm::Concurrency),
    ];
    compare("Algorithms in the process", algorithms.map(|(name, algorithm)| ours(name, 1, keys, algorithm)).into());
}
