//! Callers that keep a limiter busy, and where everything runs.

use std::{
    cell::Cell,
    process::{Command, Stdio},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use test_support::Redis;
use tokio::runtime::{Builder, Runtime};

use crate::report::{Sample, round_length};

/// One call in this many is timed, which keeps the clock out of the figures.
const TIMED: u64 = 64;

/// Confines every thread of a process to `cores`.
pub fn pin(process: u32, cores: &str) {
    let status = Command::new("taskset").args(["-apc", cores, &process.to_string()]).stdout(Stdio::null()).status();
    assert!(status.unwrap().success());
}

/// Redis on one core, and this process on the other.
pub fn pinned_redis() -> Redis {
    let redis = Redis::start();
    pin(redis.process.id(), "1");
    pin(std::process::id(), "0");
    redis
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn redis_cpu_seconds(redis: &Redis) -> f64 {
    ["used_cpu_sys", "used_cpu_user"].iter().map(|field| redis.info(field).parse::<f64>().unwrap()).sum()
}

/// What all threads of a process have used.
pub fn cpu_micros(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let statistics = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    statistics.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1000.0).sum()
}

/// Keys like user names, of 8 to 24 characters.
pub fn keys(count: usize) -> &'static [String] {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    let key = |_| (0..rng.usize(8..=24)).map(|_| rng.alphanumeric()).collect();
    (0..count).map(key).collect::<Vec<_>>().leak()
}

/// Runs `callers` tasks on one thread, each making one call after another on random keys.
pub fn drive(
    runtime: &Runtime,
    servers: &[Redis],
    callers: u64,
    keys: usize,
    call: impl AsyncFn(usize) -> bool + Clone + 'static,
) -> Sample {
    let tasks = tokio::task::LocalSet::new();
    let (stop, passed) = (Arc::new(AtomicBool::new(false)), Rc::new(Cell::new(0u64)));
    let callers: Vec<_> = (0..callers)
        .map(|caller| {
            let (call, stop, passed) = (call.clone(), stop.clone(), passed.clone());
            tasks.spawn_local(async move {
                let (mut rng, mut calls, mut times) = (fastrand::Rng::new(), 0, Vec::new());
                while !stop.load(Relaxed) {
                    let start = ((calls + caller) % TIMED == 0).then(Instant::now);
                    let passes = call(rng.usize(..keys)).await;
                    passed.set(passed.get() + u64::from(passes));
                    calls += 1;
                    if let Some(start) = start {
                        times.push(start.elapsed());
                        // A contender that never waits must still let the others and the I/O run.
                        if calls > TIMED && times[times.len() - 1] < Duration::from_micros(5) {
                            tokio::task::yield_now().await;
                        }
                    }
                }
                (calls, times)
            })
        })
        .collect();

    let cpu = || servers.iter().map(redis_cpu_seconds).sum::<f64>();
    let (cpu_before, start) = (cpu(), Instant::now());
    std::thread::spawn(move || {
        std::thread::sleep(round_length());
        stop.store(true, Relaxed);
    });
    let (mut calls, mut times) = (0, Vec::new());
    for caller in callers {
        let (count, timed) = tasks.block_on(runtime, caller).unwrap();
        calls += count;
        times.extend(timed);
    }
    let elapsed = start.elapsed();
    times.sort_unstable();
    Sample {
        per_second: calls as f64 / elapsed.as_secs_f64(),
        passed_percent: 100.0 * passed.get() as f64 / calls as f64,
        p99_micros: times.get(times.len() * 99 / 100).map(|time| time.as_secs_f64() * 1e6),
        redis_micros: Some((cpu() - cpu_before) * 1e6 / calls as f64),
        server_micros: None,
    }
}
