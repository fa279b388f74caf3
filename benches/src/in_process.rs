//! Counters in the process, against governor.

use std::{
    num::NonZeroU32,
    pin::pin,
    task::{Context, Poll, Waker},
    thread,
    time::Instant,
};

use ratelimit_runtime::{Algorithm, Config, Limiter, Rejected, repeat_limit};

use crate::{
    contenders::limit,
    load::{self, keys},
    report::{Contender, Sample, compare, round_length},
};

const QUOTA: u32 = 1_000_000_000;

/// Calls on random keys, laid out in the order of use. A server has just parsed its key, so fetching
/// one must not cost a cache miss.
struct Work {
    threads: usize,
    keys: &'static [String],
    calls: Vec<String>,
}

impl Work {
    fn new(threads: usize, count: usize) -> Self {
        let (keys, mut rng) = (keys(count), fastrand::Rng::new());
        Self { threads, keys, calls: (0..4_000_000).map(|_| keys[rng.usize(..count)].clone()).collect() }
    }
}

fn contender<'a, C: Fn(&String) -> bool + Sync>(
    name: &'a str,
    work: &'a Work,
    build: impl Fn() -> C + 'a,
) -> Contender<'a> {
    let round = move || {
        let call = build();
        work.keys.iter().for_each(|key| _ = call(key));
        let (start, length) = (Instant::now(), round_length());
        let run = |calls: &[String]| {
            let pieces = calls.chunks(4096).cycle().take_while(|_| start.elapsed() < length);
            pieces
                .fold((0, 0), |sum, piece| (sum.0 + piece.len(), sum.1 + piece.iter().filter(|key| call(key)).count()))
        };
        let (calls, passed) = thread::scope(|scope| {
            let shares = work.calls.chunks(work.calls.len() / work.threads);
            let threads: Vec<_> = shares.map(|share| scope.spawn(|| run(share))).collect();
            let counts = threads.into_iter().map(|thread| thread.join().unwrap());
            counts.fold((0.0, 0.0), |sum, count| (sum.0 + count.0 as f64, sum.1 + count.1 as f64))
        });
        Sample {
            per_second: calls / start.elapsed().as_secs_f64(),
            passed_percent: 100.0 * passed / calls,
            ..Sample::default()
        }
    };
    (name, Box::new(round))
}

#[inline(always)]
fn passes_at_once<T>(check: impl Future<Output = Result<T, Rejected>>) -> bool {
    matches!(pin!(check).poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(_)))
}

/// With room for every key, as governor has.
fn config() -> Config {
    let mut config = Config::default();
    config.max_keys = 2_000_000;
    config
}

fn by_check<'a>(name: &'a str, work: &'a Work, algorithm: Algorithm) -> Contender<'a> {
    contender(name, work, move || {
        let (limiter, limit) = (Limiter::new(config()).unwrap(), limit(QUOTA.into()).algorithm(algorithm));
        move |key| passes_at_once(limiter.check(limit.key(key)))
    })
}

#[repeat_limit(plain, lock_time = "1m", lock_num = 1_000_000_000, key = user)]
async fn annotated(user: &str) -> Result<(), Rejected> {
    Ok(())
}

pub fn run() {
    load::pin(std::process::id(), "0,1");
    config().install().unwrap();
    let mut ratios = Vec::new();
    for (count, threads) in [1, 10_000, 1_000_000].into_iter().flat_map(|count| [(count, 1), (count, 2)]) {
        let work = Work::new(threads, count);
        let quota = governor::Quota::per_minute(NonZeroU32::new(QUOTA).unwrap());
        let contenders = vec![
            contender("the attribute", &work, || |key| passes_at_once(annotated(key))),
            by_check("Limiter::check", &work, Algorithm::FixedWindow),
            contender("governor", &work, move || {
                let limiter = governor::RateLimiter::keyed(quota);
                move |key| limiter.check_key(key).is_ok()
            }),
            contender("governor with aHash", &work, move || {
                let limiter = governor::RateLimiter::dashmap_with_hasher(quota, ahash::RandomState::new());
                move |key| limiter.check_key(key).is_ok()
            }),
        ];
        ratios.extend(compare(&format!("{count} keys, {threads} threads"), contenders));
    }
    let mean = |index: usize| (ratios.iter().map(|ratios| ratios[index].ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("\nGeometric means: the first row is {:.2}x, {:.2}x and {:.2}x the others", mean(1), mean(2), mean(3));

    let work = Work::new(1, 10_000);
    let algorithms = Algorithm::ALL.map(|algorithm| by_check(algorithm.name(), &work, algorithm));
    compare("Algorithms in the process", algorithms.into());
}
