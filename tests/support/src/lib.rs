//! Real servers and small clients for the tests and benchmarks. Everything panics on failure.

mod certificates;
mod database;
mod fuzz;
mod http;
mod nginx;
mod process;
mod redis_group;
mod redis_server;
mod relay;

use std::{
    net::TcpListener,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

pub use certificates::Certificates;
pub use database::SqlServer;
pub use fuzz::mutations;
pub use http::{Request, Response, count_statuses};
pub use nginx::Nginx;
pub use process::{Process, example};
pub use redis_group::{Cluster, SentinelGroup};
pub use redis_server::Redis;
pub use relay::Relay;

/// A free loopback port, whose cluster bus port (10,000 above) is free too.
///
/// Both lie below the range of outgoing connections, which could otherwise take one meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 10_000 + (std::process::id().wrapping_mul(331) + TAKEN.fetch_add(1, Ordering::Relaxed)) % 10_000;
        if [port, port + 10_000].iter().all(|port| TcpListener::bind(("127.0.0.1", *port as u16)).is_ok()) {
            return port as u16;
        }
    }
}

/// Polls until `condition` holds, for a minute at most.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// [`wait_until`] for a condition that awaits.
#[macro_export]
macro_rules! eventually {
    ($what:expr, $condition:expr) => {{
        let start = std::time::Instant::now();
        while !$condition {
            assert!(start.elapsed().as_secs() < 60, "gave up waiting until {}", $what);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }};
}
