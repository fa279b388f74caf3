//! Testing your own limited functions.

use std::{marker::PhantomData, time::Duration};

use tokio::sync::watch;

use crate::{
    Config, Limiter,
    clock::{Clock, Micros, micros},
    limiter::current::THREAD,
};

/// Fresh counters and a clock that stands still, for this thread, until it is dropped.
///
/// ```
/// use ratelimit_runtime::{Rejected, repeat_limit, testing::TestLimiter};
/// use std::time::Duration;
///
/// #[repeat_limit(plain, lock_time = "1h", lock_num = 1)]
/// async fn send_digest() -> Result<(), Rejected> {
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let limits = TestLimiter::install();
/// assert!(send_digest().await.is_ok());
/// assert!(send_digest().await.is_err());
/// limits.advance(Duration::from_secs(3600));
/// assert!(send_digest().await.is_ok());
/// # }
/// ```
#[derive(Debug)]
#[must_use = "it is uninstalled when dropped"]
pub struct TestLimiter {
    limiter: Limiter,
    time: watch::Sender<Micros>,
    previous: Option<Limiter>,
    /// It must be dropped on the thread that it was installed on.
    not_send: PhantomData<*const ()>,
}

impl TestLimiter {
    /// Installs one with the default settings, whatever the environment says.
    pub fn install() -> Self {
        Self::install_with(Config::default())
    }

    /// Installs one with these settings. Its counters are in the process: `redis_url` is not used.
    pub fn install_with(config: Config) -> Self {
        let time = Clock::manual();
        let config = Config { redis_url: None, ..config };
        let limiter = Limiter::build(config, Clock::Manual(time.clone()), None).unwrap_or_else(Limiter::broken);
        let previous = THREAD.replace(Some(limiter.clone()));
        Self { limiter, time, previous, not_send: PhantomData }
    }

    /// Moves the clock on, and wakes the calls that `wait` for that time.
    pub fn advance(&self, by: Duration) {
        // Far enough for any test, and clear of overflow.
        const END_OF_TIME: Micros = 1 << 62;
        self.time.send_modify(|now| *now = now.saturating_add(micros(by)).min(END_OF_TIME));
    }

    /// The limiter, for a server on other threads: give it as `app_data` or as an `Extension`.
    pub fn limiter(&self) -> Limiter {
        self.limiter.clone()
    }
}

impl Drop for TestLimiter {
    fn drop(&mut self) {
        THREAD.set(self.previous.take());
    }
}
