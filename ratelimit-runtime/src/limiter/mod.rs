//! The one way in for attributes, middleware, the gateway and your own code.

pub(crate) mod current;
mod decide;
#[cfg(feature = "redis")]
mod lease;
pub(crate) mod lone;
#[cfg(feature = "redis")]
mod remote;
mod wait;

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use crate::{
    Algorithm, Charge, Config, ConfigError, Permit, Rejected, Usage, background,
    charge::Charges,
    clock::Clock,
    config::REDIS_URL,
    store::{Receipt, memory::MemoryStore},
};
#[cfg(feature = "redis")]
use remote::Remote;
use wait::Lines;

/// Each shard is swept of expired keys once in `SWEEP_PARTS` intervals.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_PARTS: usize = 64;

/// Decides calls against limits. Clones share their counters and connections.
///
/// Most programs never name it: attributes and [`Charge::check`] use the [current](Self::current) one.
///
/// ```
/// use ratelimit_runtime::{Config, Limit, Limiter};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter = Limiter::new(Config::default())?;
/// let (everyone, each) = (Limit::new("sms").lock_num(10), Limit::new("sms per phone").lock_num(3));
///
/// let permit = limiter.check_all([everyone.charge(), each.key("+15550100")]).await?;
/// assert_eq!(limiter.peek(everyone.charge()).await?.remaining(), 9);
/// permit.refund();
/// assert_eq!(limiter.peek(everyone.charge()).await?.remaining(), 10);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) config: Config,
    clock: Clock,
    /// With Redis, these are the counters for an outage.
    local: Arc<MemoryStore>,
    store: Store,
    lines: Lines,
}

enum Store {
    Memory,
    #[cfg(feature = "redis")]
    Redis(Remote),
    /// The environment could not be understood, so every call is rejected.
    Broken(ConfigError),
}

/// Whether counting works as configured.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// No Redis is configured: counters live in the process.
    InProcess,
    /// The first connection is under way.
    Connecting,
    /// Every Redis server answers.
    Shared,
    /// A Redis server is out of reach, for this reason. Its limits follow their `on_outage`.
    Outage(String),
    /// A setting cannot be used, for this reason. Limited calls are rejected.
    Misconfigured(String),
}

impl Health {
    /// True for [`InProcess`](Self::InProcess) and [`Shared`](Self::Shared).
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::InProcess | Self::Shared)
    }
}

impl Limiter {
    /// A limiter of its own. It connects in the background: see [`ready`](Self::ready).
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        Self::build(config, Clock::system(), None)
    }

    /// `lua_clock` runs before the script and gives it another time, by which no denial is remembered.
    pub(crate) fn build(config: Config, clock: Clock, lua_clock: Option<&str>) -> Result<Self, ConfigError> {
        let config = config.validated()?;
        background::start().map_err(|error| ConfigError::new("cannot start the limiter's thread", error))?;
        // With Redis, remembered denials and leases each get a part of the cap.
        let part = if config.redis_url.is_some() && lua_clock.is_none() { config.max_keys / 16 } else { 0 };
        let local = Arc::new(MemoryStore::new(config.max_keys - 2 * part));
        let store = match &config.redis_url {
            None => Ok(Store::Memory),
            #[cfg(feature = "redis")]
            Some(url) => Remote::new(url, &config, part, lua_clock, local.clone(), clock.clone()).map(Store::Redis),
            #[cfg(not(feature = "redis"))]
            Some(_) => Err("ratelimit-runtime was built without its `redis` feature"),
        };
        let store = store.map_err(|problem| ConfigError::new(REDIS_URL, problem))?;
        let inner = Arc::new(Inner { config, clock, local, store, lines: Lines::default() });

        let mut part = 0;
        background::every(SWEEP_INTERVAL, Arc::downgrade(&inner), move |inner| {
            part = (part + 1) % SWEEP_PARTS;
            inner.local.sweep(part, SWEEP_PARTS, inner.clock.now());
            #[cfg(feature = "redis")]
            if let Store::Redis(remote) = &inner.store {
                remote.sweep(part, SWEEP_PARTS, inner.clock.now());
            }
        });
        #[cfg(feature = "redis")]
        if matches!(inner.store, Store::Redis(_)) {
            crate::declaration::ARE_REPORTED.store(true, std::sync::atomic::Ordering::Relaxed);
            background::spawn(crate::control::follow(Arc::downgrade(&inner)));
        }
        Ok(Self(inner))
    }

    pub(crate) fn broken(error: ConfigError) -> Self {
        let (local, store) = (Arc::new(MemoryStore::new(0)), Store::Broken(error));
        Self(Arc::new(Inner {
            config: Config::default(),
            clock: Clock::system(),
            local,
            store,
            lines: Lines::default(),
        }))
    }

    /// Takes the charge, or says why not.
    #[inline(always)]
    pub fn check(&self, charge: Charge<'_>) -> impl Future<Output = Result<Permit<'_>, Rejected>> {
        lone::check(Cow::Borrowed(self), charge)
    }

    /// Takes all the charges or none. Charges on one counter add up.
    pub async fn check_all<'l>(&self, charges: impl IntoIterator<Item = Charge<'l>>) -> Result<Permit<'_>, Rejected> {
        Self::decide(Cow::Borrowed(self), &mut Charges::from_iter(charges)).await
    }

    /// What the caller has left. It charges nothing, and fails while Redis is out of reach.
    pub async fn peek(&self, charge: Charge<'_>) -> Result<Usage, Rejected> {
        self.validate(&charge)?;
        #[cfg(feature = "redis")]
        if let Store::Redis(Remote { redis, .. }) = &self.0.store {
            let limit = charge.limit;
            return redis.peek(charge).await.map_err(|fault| fault.rejection(limit));
        }
        Ok(self.0.local.peek(&charge, self.0.clock.now()))
    }

    /// Forgets what the caller has used. Calls in progress keep their `concurrency` slots.
    pub async fn reset(&self, charge: Charge<'_>) -> Result<(), Rejected> {
        self.validate(&charge)?;
        if charge.quota.algorithm != Algorithm::Concurrency {
            let id = charge.id();
            #[cfg(feature = "redis")]
            if let Store::Redis(Remote { redis, leases, .. }) = &self.0.store {
                leases.forget(id);
                redis.reset(&charge, id).await.map_err(|fault| fault.rejection(charge.limit))?;
            }
            self.0.local.reset(id);
        }
        Ok(())
    }

    /// The state right now, for a readiness probe. It costs no round trip.
    pub fn health(&self) -> Health {
        match &self.0.store {
            Store::Memory => Health::InProcess,
            #[cfg(feature = "redis")]
            Store::Redis(Remote { redis, .. }) => redis.health(),
            Store::Broken(error) => Health::Misconfigured(error.to_string()),
        }
    }

    /// Waits for the first connection to Redis, and fails if that did. Call it at start-up.
    pub async fn ready(&self) -> Result<(), ConfigError> {
        #[cfg(feature = "redis")]
        if let Store::Redis(Remote { redis, .. }) = &self.0.store {
            redis.started().await;
        }
        match self.health() {
            Health::Outage(cause) | Health::Misconfigured(cause) => Err(ConfigError(cause)),
            _ => Ok(()),
        }
    }

    /// The settings that it was built with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    #[cfg(feature = "redis")]
    pub(crate) fn remote(&self) -> Option<&Remote> {
        if let Store::Redis(remote) = &self.0.store { Some(remote) } else { None }
    }

    pub(crate) fn refund(&self, receipt: Receipt) {
        #[cfg(feature = "redis")]
        if let (Store::Redis(Remote { redis, .. }), Some(_)) = (&self.0.store, &receipt.redis_key) {
            return redis.refund(receipt);
        }
        self.0.local.refund(&receipt, self.0.clock.now());
    }

    #[inline]
    fn validate(&self, charge: &Charge<'_>) -> Result<(), Rejected> {
        if let Store::Broken(error) = &self.0.store {
            return Err(Rejected::misconfigured(charge.limit, error.to_string()));
        }
        charge.validate().map_err(|problem| Rejected::misconfigured(charge.limit, problem))
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("config", &self.0.config).field("health", &self.health()).finish()
    }
}
