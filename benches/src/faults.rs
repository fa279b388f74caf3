//! What failures of Redis cost, under the default timeout of 250 ms.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use ratelimit_runtime::Limiter;
use test_support::{Redis, wait_until};

use crate::{
    contenders::{limit, limiter},
    load::{pin, runtime},
};

type Step = fn(&mut Redis);

const FAULTS: [(&str, Step, Step); 2] = [
    ("killed", |redis| redis.process.kill(), Redis::restart),
    ("frozen", |redis| redis.process.signal("STOP"), |redis| redis.process.signal("CONT")),
];

#[derive(Default)]
struct Waits {
    longest: Duration,
    breaker_open: Vec<Duration>,
    calls: u64,
}

/// Runs `during` while 64 callers each call on a new key every millisecond.
fn under_load(limiter: &Limiter, record: bool, during: impl FnOnce()) -> Waits {
    let stop = Arc::new(AtomicBool::new(false));
    let caller = async |limiter: Limiter, stop: Arc<AtomicBool>, record: bool| {
        let (limit, mut waits) = (limit(10).lock_time(Duration::from_secs(10)), Waits::default());
        while !stop.load(Relaxed) {
            let (is_open, start) = (record && !limiter.health().is_ready(), Instant::now());
            drop(limiter.check(limit.key(fastrand::u64(..))).await);
            waits.longest = waits.longest.max(start.elapsed());
            waits.breaker_open.extend(is_open.then(|| start.elapsed()));
            waits.calls += 1;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        waits
    };
    thread::scope(|scope| {
        let callers = scope.spawn(|| {
            let runtime = runtime();
            let tasks: Vec<_> = (0..64).map(|_| runtime.spawn(caller(limiter.clone(), stop.clone(), record))).collect();
            tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).fold(Waits::default(), |mut all, one| {
                all.breaker_open.extend(one.breaker_open);
                Waits { longest: all.longest.max(one.longest), calls: all.calls + one.calls, ..all }
            })
        });
        during();
        stop.store(true, Relaxed);
        callers.join().unwrap()
    })
}

/// Returns how long after Redis's return counting was shared again.
fn strike(redis: &mut Redis, limiter: &Limiter, fault: Step, cure: Step) -> Duration {
    thread::sleep(Duration::from_secs(1));
    fault(redis);
    thread::sleep(Duration::from_millis(1500 + fastrand::u64(..1000)));
    cure(redis);
    let back = Instant::now();
    wait_until("counting is shared", || limiter.health().is_ready());
    back.elapsed()
}

pub fn run() {
    pin(std::process::id(), "0,1");
    println!(
        "\n| Redis is, five times | longest wait | breaker open: p99.9 | longest | slowest recovery |\n|---|--:|--:|--:|--:|"
    );
    for (name, fault, cure) in FAULTS {
        let mut redis = Redis::start();
        let (limiter, mut recovery) = (limiter(&redis.url()), Duration::ZERO);
        runtime().block_on(limiter.ready()).unwrap();
        let mut waits = under_load(&limiter, true, || {
            recovery = (0..5).map(|_| strike(&mut redis, &limiter, fault, cure)).max().unwrap()
        });
        waits.breaker_open.sort_unstable();
        let open = |per_mille: usize| waits.breaker_open[(waits.breaker_open.len() - 1) * per_mille / 1000];
        println!("| {name} | {:.1?} | {:.1?} | {:.1?} | {recovery:.0?} |", waits.longest, open(999), open(1000));
    }
}

pub fn soak() {
    let mut redis = Redis::start();
    let (limiter, start) = (limiter(&redis.url()), Instant::now());
    println!("\n| minute | resident memory | open files |\n|--:|--:|--:|");
    let waits = under_load(&limiter, false, || {
        for minute in 1..=10 {
            while start.elapsed().as_secs() < minute * 60 {
                FAULTS.iter().for_each(|(_, fault, cure)| _ = strike(&mut redis, &limiter, *fault, *cure));
            }
            let files = fs::read_dir("/proc/self/fd").unwrap().count();
            println!("| {minute} | {} MB | {files} |", memory_kb(std::process::id(), "VmRSS") / 1000);
        }
    });
    println!("\n{} calls, each on a new key", waits.calls);
}

/// A field of a process's status.
pub fn memory_kb(process: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.lines().find(|line| line.starts_with(field)).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
}
