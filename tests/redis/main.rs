//! The Redis store against real servers, through the programmatic API.

mod counting;
mod faults;
mod lease;
mod load;
mod outage;
mod topologies;

use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_runtime::{Config, Limit, Limiter};

const HOUR: Duration = Duration::from_secs(3600);

/// With a timeout that a busy test machine does not reach.
fn limiter(url: &str) -> Limiter {
    limiter_with_timeout(url, Duration::from_secs(20))
}

fn limiter_with_timeout(url: &str, timeout: Duration) -> Limiter {
    let mut config = Config::default();
    (config.redis_url, config.redis_timeout) = (Some(url.into()), timeout);
    Limiter::new(config).unwrap()
}

fn hourly(name: &str, lock_num: u64) -> Limit {
    Limit::new(name.to_owned()).lock_time(HOUR).lock_num(lock_num)
}

/// How many of `calls` concurrent calls on the key `k` pass.
async fn passes(limiter: &Limiter, limit: &Limit, calls: usize) -> usize {
    join_all((0..calls).map(|_| limiter.check(limit.key("k")))).await.iter().filter(|result| result.is_ok()).count()
}

/// Calls until this thread's runtime has a connection of its own.
async fn open_a_lane(limiter: &Limiter, redis: &test_support::Redis) {
    let warm = hourly("warm", 1 << 40);
    test_support::eventually!(
        "it has a lane",
        passes(limiter, &warm, 10).await == 10 && redis.info("connected_clients") == "3"
    );
    tokio::time::sleep(Duration::from_millis(100)).await;
}
