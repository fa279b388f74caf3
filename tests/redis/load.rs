//! Steady concurrent calls for a fault to strike.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use ratelimit_runtime::OnOutage;
use test_support::wait_until;

use super::*;

pub const CAPACITY: u64 = 200;
pub const PROCESSES: u64 = 2;
const KEYS: usize = 8;

/// Two limiters, standing for two processes: one on a multi-threaded runtime, one on a single thread.
pub struct Load {
    pub limiters: Vec<Limiter>,
    state: Arc<State>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    stop: AtomicBool,
    passes: [AtomicU64; KEYS],
    /// Of a limit that is never reached, so that some calls always go to Redis.
    answers: AtomicU64,
}

impl Load {
    pub fn start(url: &str, timeout: Duration) -> Self {
        let limiters: Vec<_> = (0..PROCESSES).map(|_| limiter_with_timeout(url, timeout)).collect();
        let state = Arc::<State>::default();
        let runtimes = [tokio::runtime::Builder::new_multi_thread(), tokio::runtime::Builder::new_current_thread()];
        let threads = limiters.iter().cloned().zip(runtimes).map(|(limiter, mut runtime)| {
            let state = state.clone();
            let callers = async move {
                let callers =
                    (0..2 * KEYS).map(|caller| tokio::spawn(call(limiter.clone(), state.clone(), caller % KEYS)));
                join_all(callers).await.into_iter().for_each(Result::unwrap);
            };
            thread::spawn(move || runtime.worker_threads(2).enable_all().build().unwrap().block_on(callers))
        });
        let load = Self { threads: threads.collect(), limiters, state };
        load.goes_on();
        load
    }

    /// Waits for a few hundred more answers.
    pub fn goes_on(&self) {
        let start = self.state.answers.load(SeqCst);
        wait_until("calls are answered", || self.state.answers.load(SeqCst) > start + 400);
    }

    pub fn sees_an_outage(&self) {
        wait_until("the outage is seen", || self.limiters.iter().all(|limiter| !limiter.health().is_ready()));
        self.goes_on();
    }

    /// Checks that counting is shared again, that every call was answered, and that no key got
    /// more than `capacities` times its capacity.
    pub fn finish(self, capacities: u64) {
        wait_until("counting is shared again", || self.limiters.iter().all(|limiter| limiter.health().is_ready()));
        wait_until("every key is spent", || self.state.passes.iter().all(|passes| passes.load(SeqCst) >= CAPACITY / 2));
        (0..10).for_each(|_| self.goes_on());
        self.state.stop.store(true, SeqCst);
        wait_until("every call is answered", || self.threads.iter().all(JoinHandle::is_finished));
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
        for passes in &self.state.passes {
            assert!(passes.load(SeqCst) <= capacities * CAPACITY, "{passes:?} passed");
        }

        let runtime = tokio::runtime::Runtime::new().unwrap();
        let after = hourly("afterwards", 3).on_outage(OnOutage::Deny);
        for key in 0..30 {
            let calls = self.limiters.iter().cycle().take(8).map(|limiter| limiter.check(after.key(key)));
            assert_eq!(runtime.block_on(join_all(calls)).iter().flatten().count(), 3);
        }
    }
}

async fn call(limiter: Limiter, state: Arc<State>, key: usize) {
    let (limit, roomy) = (hourly("load", CAPACITY), hourly("roomy", 1 << 40));
    while !state.stop.load(SeqCst) {
        if limiter.check(limit.key(key)).await.is_ok() {
            state.passes[key].fetch_add(1, SeqCst);
        }
        drop(limiter.check(roomy.key(key)).await);
        state.answers.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
