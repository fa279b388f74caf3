//! One suite for every store, on a clock that the test sets.

mod cases;
mod model;
mod random;

use std::{cell::RefCell, time::Duration};

use test_support::Redis;
use tokio::sync::watch;

use crate::{
    Algorithm, Config, Limit, Limiter,
    clock::{Clock, Micros},
};

/// As many digits as a real time has, so that a lossy conversion in Lua shows.
const EPOCH: Micros = 1_798_000_000_123_000;
const MS: Micros = 1000;
const SECOND: Micros = 1_000_000;

struct Rig {
    limiter: Limiter,
    time: watch::Sender<Micros>,
    redis: Option<(RefCell<redis::Connection>, Redis)>,
}

impl Rig {
    fn memory() -> Self {
        Self::new(None)
    }

    fn redis() -> Self {
        Self::new(Some(Redis::start()))
    }

    fn new(server: Option<Redis>) -> Self {
        let time = Clock::manual();
        let redis_url = server.as_ref().map(Redis::url);
        let redis = server.map(|server| (RefCell::new(server.connect().unwrap()), server));
        let config = Config { redis_url, redis_timeout: Duration::from_secs(30), ..Config::default() };
        redis.iter().for_each(|(_, server)| server.run(&format!("SET time {EPOCH}")));
        let clock = if redis.is_some() { Clock::system() } else { Clock::Manual(time.clone()) };
        let rig =
            Self { limiter: Limiter::build(config, clock, Some(include_str!("clock.lua"))).unwrap(), time, redis };
        rig.set_time(0);
        rig
    }

    fn set_time(&self, time: Micros) {
        self.time.send_replace(EPOCH + time);
        if let Some((connection, _)) = &self.redis {
            redis::cmd("SET").arg("time").arg(EPOCH + time).exec(&mut *connection.borrow_mut()).unwrap();
        }
    }
}

fn limit(name: &str, algorithm: Algorithm, lock_num: u64, period: Micros) -> Limit {
    Limit::new(name.to_owned()).algorithm(algorithm).lock_num(lock_num).lock_time(Duration::from_micros(period))
}
