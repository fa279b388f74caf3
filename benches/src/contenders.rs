//! Each limiter on Redis, as a function from a key's index to whether the call passes.

use std::{rc::Rc, sync::Arc, time::Duration};

use actix_extensible_rate_limit::backend::{Backend, SimpleInput, redis::RedisBackend};
use ratelimit_runtime::{Config, Limit, Limiter};
use redis::{IntoConnectionInfo, aio::ConnectionManager, io::tcp::TcpSettings};
use trypema::{RateLimit, RateLimitDecision, RateLimiterBuilder, WindowSize, redis::RedisKey};

pub const PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub url: &'a str,
    pub keys: &'static [String],
    pub quota: u64,
}

pub fn config(url: &str) -> Config {
    let mut config = Config::default();
    config.redis_url = Some(url.into());
    config
}

pub fn limiter(url: &str) -> Limiter {
    Limiter::new(config(url)).unwrap()
}

pub fn limit(quota: u64) -> Limit {
    Limit::new("bench").lock_time(PERIOD).lock_num(quota)
}

pub async fn ours(work: Work<'_>, limit: Limit) -> impl AsyncFn(usize) -> bool + Clone + use<> {
    let (limiter, keys) = (limiter(work.url), work.keys);
    limiter.ready().await.unwrap();
    async move |key| limiter.check(limit.key(&keys[key])).await.is_ok()
}

async fn manager(url: &str) -> ConnectionManager {
    let address = url.into_connection_info().unwrap().set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = redis::aio::ConnectionManagerConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1024);
    redis::Client::open(address).unwrap().get_connection_manager_with_config(config).await.unwrap()
}

/// Both return the calls left (negative when denied) and the milliseconds to the reset, as headers need.
pub const WINDOW_SCRIPT: &str = "
local count = redis.call('INCR', KEYS[1])
if count == 1 then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
  return { ARGV[1] - 1, tonumber(ARGV[2]) }
end
return { ARGV[1] - count, redis.call('PTTL', KEYS[1]) }";

pub const GCRA_SCRIPT: &str = "
local time = redis.call('TIME')
local now, period = time[1] * 1000 + time[2] / 1000, tonumber(ARGV[2])
local interval = period / ARGV[1]
local ahead = math.max((tonumber(redis.call('GET', KEYS[1])) or now) - now, 0) + interval
if ahead > period then
  return { -1, ahead }
end
redis.call('SET', KEYS[1], now + ahead, 'PX', math.ceil(ahead) + 1000)
return { (period - ahead) / interval, ahead }";

/// One script call for each request, on a `ConnectionManager`.
#[derive(Clone)]
pub struct Script {
    connection: ConnectionManager,
    hash: Arc<str>,
}

impl Script {
    pub async fn load(url: &str, source: &str) -> Self {
        let mut connection = manager(url).await;
        Self { hash: redis::Script::new(source).load_async(&mut connection).await.unwrap().into(), connection }
    }

    pub async fn passes(&self, key: &str, quota: u64) -> bool {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&*self.hash).arg(1).arg(format!("limit:{key}")).arg(quota).arg(PERIOD.as_millis() as u64);
        command.query_async::<(i64, i64)>(&mut self.connection.clone()).await.unwrap().0 >= 0
    }
}

pub async fn by_hand(work: Work<'_>, source: &str) -> impl AsyncFn(usize) -> bool + Clone + use<> {
    let (script, Work { keys, quota, .. }) = (Script::load(work.url, source).await, work);
    async move |key: usize| script.passes(&keys[key], quota).await
}

pub async fn extensible_backend(url: &str) -> RedisBackend {
    RedisBackend::builder(redis_026::Client::open(url).unwrap().get_connection_manager().await.unwrap()).build()
}

pub async fn extensible(work: Work<'_>) -> impl AsyncFn(usize) -> bool + Clone + use<> {
    let (backend, Work { keys, quota, .. }) = (extensible_backend(work.url).await, work);
    async move |key: usize| {
        let input = SimpleInput { interval: PERIOD, max_requests: quota, key: keys[key].clone() };
        backend.request(input).await.unwrap().0.is_allowed()
    }
}

pub async fn limitation(work: Work<'_>) -> impl AsyncFn(usize) -> bool + Clone + use<> {
    let limiter =
        actix_limitation::Limiter::builder(work.url).limit(work.quota as usize).period(PERIOD).build().unwrap();
    let keys = work.keys;
    async move |key: usize| limiter.count(&keys[key]).await.is_ok()
}

fn trypema_work(work: Work<'_>) -> (Rc<[RedisKey]>, RateLimit) {
    let keys = work.keys.iter().map(|key| RedisKey::try_from(key.as_str()).unwrap()).collect();
    (keys, RateLimit::per_minute_or_panic(work.quota as f64))
}

pub async fn trypema(work: Work<'_>) -> impl AsyncFn(usize) -> bool + Clone + use<> {
    let builder = trypema::redis::RedisRateLimiterProvider::builder(manager(work.url).await);
    let (provider, (keys, rate)) =
        (builder.window_size(WindowSize::minutes_or_panic(1)).build().unwrap(), trypema_work(work));
    async move |key: usize| {
        matches!(provider.absolute().inc(&keys[key], &rate, 1).await.unwrap(), RateLimitDecision::Allowed)
    }
}

/// With its synchronous fast path.
pub async fn trypema_hybrid(work: Work<'_>) -> impl AsyncFn(usize) -> bool + Clone + use<> {
    let builder = trypema::hybrid::HybridRateLimiterProvider::builder(manager(work.url).await);
    let (provider, (keys, rate)) =
        (builder.window_size(WindowSize::minutes_or_panic(1)).build().unwrap(), trypema_work(work));
    async move |key: usize| {
        let decision = match provider.absolute().try_inc(keys[key].as_key_ref(), 1).unwrap() {
            Some(decision) => decision,
            None => provider.absolute().inc(&keys[key], &rate, 1).await.unwrap(),
        };
        matches!(decision, RateLimitDecision::Allowed)
    }
}
