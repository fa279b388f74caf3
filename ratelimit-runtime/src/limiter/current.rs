//! The limiter that a call uses when it names none.

use std::{borrow::Cow, cell::RefCell};

use once_cell::sync::OnceCell;

use crate::{Config, ConfigError, Limiter};

static PROCESS: OnceCell<Limiter> = OnceCell::new();

thread_local! {
    /// Set by a [`TestLimiter`](crate::testing::TestLimiter).
    pub(crate) static THREAD: RefCell<Option<Limiter>> = const { RefCell::new(None) };
}

impl Limiter {
    /// This thread's [test limiter](crate::testing::TestLimiter), or else the process's.
    ///
    /// Unless one was [installed](Config::install), the process's is built from the environment at
    /// first use. If that cannot be understood, it logs why and rejects every call.
    #[inline(always)]
    pub fn current() -> Cow<'static, Self> {
        match THREAD.try_with(|limiter| limiter.borrow().clone()) {
            Ok(Some(limiter)) => Cow::Owned(limiter),
            _ => Cow::Borrowed(PROCESS.get_or_init(|| {
                Config::from_env().and_then(for_process).unwrap_or_else(|error| {
                    tracing::error!("limited calls are rejected: {error}");
                    Self::broken(error)
                })
            })),
        }
    }
}

impl Config {
    /// Builds the process's limiter. Call it once, before the first limited call.
    pub fn install(self) -> Result<&'static Limiter, ConfigError> {
        let mut config = Some(self);
        let limiter = PROCESS.get_or_try_init(|| for_process(config.take().unwrap_or_default()))?;
        match config {
            None => Ok(limiter),
            Some(_) => Err(ConfigError::new("Config::install", "call it once, before the first limited call")),
        }
    }
}

fn for_process(config: Config) -> Result<Limiter, ConfigError> {
    if config.redis_url.is_none() {
        tracing::warn!("RATELIMIT_REDIS_URL is not set: counters live in this process, and replicas do not share them");
    }
    Limiter::new(config)
}
