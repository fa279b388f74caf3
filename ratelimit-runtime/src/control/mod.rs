//! Seeing and changing the annotated limits of running services, through Redis.
//!
//! Each process announces its limits and fetches the overrides in the background. The gateway is
//! the other end, and this is what it calls.

mod wire;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;

use crate::{
    Charge, ConfigError, Limit, Limiter, background, declaration::DECLARED, limiter::Inner, random::random, sync::lock,
};

/// How often a process with annotated limits fetches the overrides.
const POLL: Duration = Duration::from_secs(1);
/// With no gateway watching, it announces itself once in this many polls.
const QUIET_POLLS: u32 = 15;
/// How often a process with none looks whether that has changed.
const FIRST_LOOK: Duration = Duration::from_millis(100);

/// An operator's change to one annotated limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Override {
    /// The limit's service.
    pub service: String,
    /// The limit's name.
    pub name: String,
    /// Picks one of several limits of that name: see [`Announced::variant`].
    pub variant: Option<String>,
    /// The quota to apply instead.
    pub lock_num: Option<u64>,
    /// Puts the limit in shadow.
    pub shadow: bool,
    /// Lets `lock_num` replace one that the code computes.
    pub replace_computed: bool,
}

/// An annotated limit, over all the processes that have announced it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Announced {
    /// A limit with the same counters, once it has the right `lock_time`.
    pub limit: Limit,
    /// Its algorithm, period and sources, as in `fixed_window/10s/ip`.
    pub variant: String,
    /// `None` if the code computes it.
    pub lock_time: Option<Duration>,
    /// `None` if the code computes it.
    pub lock_num: Option<u64>,
    /// How many parts its `key` has.
    pub key_parts: usize,
    /// How many processes have it.
    pub processes: u64,
    /// Calls that passed since those processes started.
    pub passed: u64,
    /// Calls that it denied.
    pub denied: u64,
    /// Calls that it would have denied, had it not been in shadow.
    pub shadowed: u64,
}

impl Override {
    /// The quota that this gives `limit`, if it addresses it.
    pub fn lock_num_for(&self, limit: &Announced) -> Option<u64> {
        self.quota(limit.lock_num.is_none()).filter(|_| self.addresses(&limit.limit, &limit.variant))
    }

    fn addresses(&self, limit: &Limit, variant: &str) -> bool {
        self.name == limit.name()
            && self.service == limit.service_name()
            && self.variant.as_ref().is_none_or(|own| own == variant)
    }

    fn quota(&self, is_computed: bool) -> Option<u64> {
        self.lock_num.filter(|_| self.replace_computed || !is_computed)
    }
}

/// The overrides in force in this process. There are few, or none.
#[derive(Default)]
pub(crate) struct Overrides {
    list: ArcSwap<Vec<Override>>,
    /// Cheaper to read than `list`.
    exist: AtomicBool,
}

impl Overrides {
    #[inline(always)]
    pub(crate) fn apply(&self, charge: &mut Charge<'_>) {
        if self.exist.load(Relaxed) {
            self.apply_each(charge);
        }
    }

    fn apply_each(&self, charge: &mut Charge<'_>) {
        let Some(declaration) = &charge.limit.0.declaration else { return };
        for entry in self.list.load().iter().filter(|entry| entry.addresses(charge.limit, &declaration.variant)) {
            charge.quota.lock_num = entry.quota(declaration.source.computes_lock_num).unwrap_or(charge.quota.lock_num);
            charge.shadow |= entry.shadow;
        }
    }

    fn replace(&self, list: Vec<Override>) {
        if list != **self.list.load() {
            tracing::info!(count = list.len(), "the overrides of limits have changed");
            self.exist.store(!list.is_empty(), Relaxed);
            self.list.store(Arc::new(list));
        }
    }
}

impl Limiter {
    /// Hands the overrides to every service on this Redis and prefix: in place of those that are
    /// there if `replace`, or else only if Redis has lost them. Without Redis it does nothing.
    pub async fn publish_overrides(&self, overrides: &[Override], replace: bool) -> Result<(), ConfigError> {
        let Some(remote) = self.remote() else { return Ok(()) };
        remote.redis.publish(wire::write_overrides(overrides), replace).await.map_err(ConfigError)
    }

    /// The annotated limits of the running services, by service and name.
    pub async fn announcements(&self) -> Result<Vec<Announced>, ConfigError> {
        let Some(remote) = self.remote() else { return Ok(Vec::new()) };
        Ok(wire::read_reports(&remote.redis.reports().await.map_err(ConfigError)?))
    }
}

/// Announces and fetches for as long as the limiter lives. Failures are the store's to report.
pub(crate) async fn follow(inner: Weak<Inner>) {
    let (process, mut announced, mut quiet_polls) = (random(), 0, 0);
    while let Some(limiter) = inner.upgrade().map(Limiter) {
        let declared = lock(&DECLARED).clone();
        if let Some(remote) = limiter.remote().filter(|_| !declared.is_empty())
            && let Ok((overrides, is_watched)) = remote.redis.fetch().await
        {
            // Nothing there means a flush, not a decision: the last overrides stay.
            if let Some(overrides) = overrides {
                remote.overrides.replace(wire::read_overrides(&overrides));
            }
            quiet_polls += 1;
            let is_due = is_watched || declared.len() > announced || quiet_polls >= QUIET_POLLS;
            if is_due && remote.redis.report(process, wire::write_report(&declared)).await.is_ok() {
                (announced, quiet_polls) = (declared.len(), 0);
            }
        }
        drop(limiter);
        background::sleep(if declared.is_empty() { FIRST_LOOK } else { POLL }).await;
    }
}
