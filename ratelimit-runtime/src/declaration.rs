//! The limits that attributes have declared in this process, each with its counts.
#![cfg_attr(not(feature = "redis"), allow(dead_code))]

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use crate::{Limit, sync::lock, telemetry::Outcome};

pub(crate) static DECLARED: Mutex<Vec<Limit>> = Mutex::new(Vec::new());

/// Counts leave the process only through Redis. Without it, threads need not contend for them.
pub(crate) static ARE_REPORTED: AtomicBool = AtomicBool::new(false);

/// What an attribute says that its [`Limit`] cannot.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Source {
    pub computes_lock_time: bool,
    pub computes_lock_num: bool,
    pub key_parts: usize,
}

#[derive(Debug)]
pub(crate) struct Declaration {
    pub(crate) source: Source,
    /// Tells apart limits that have one name and count apart, as in `fixed_window/10s/ip`.
    pub(crate) variant: String,
    /// By [`Outcome`].
    counts: [AtomicU64; 4],
}

impl Source {
    /// Registers `limit`, and warns if another attribute gave its name another meaning.
    pub(crate) fn declare(self, limit: Limit) -> Limit {
        let quota = limit.0.quota;
        let period = humantime::format_duration(std::time::Duration::from_micros(quota.period)).to_string();
        let period = if self.computes_lock_time { "computed".into() } else { period.replace(' ', "") };
        let parts =
            [quota.algorithm.name().into(), period].into_iter().chain(limit.sources().iter().map(ToString::to_string));
        let declaration = Arc::new(Declaration {
            source: self,
            variant: parts.collect::<Vec<_>>().join("/"),
            counts: Default::default(),
        });
        let limit = limit.with(|spec| spec.declaration = Some(declaration));

        let (service, name) = (limit.service_name(), limit.name());
        let mut declared = lock(&DECLARED);
        let first = declared.iter().find(|other| (other.service_name(), other.name()) == (service, name)).cloned();
        declared.push(limit.clone());
        drop(declared);
        match first.map(|first| (first.0.fingerprint, first.0.quota)) {
            Some((fingerprint, first)) if (fingerprint, first.period) != (limit.0.fingerprint, quota.period) => {
                tracing::warn!(
                    service,
                    name,
                    "limits of one name differ in `algorithm`, `lock_time` or `by`: they count apart"
                );
            }
            Some((_, first)) if first != quota => {
                tracing::warn!(
                    service,
                    name,
                    "limits of one name differ in `lock_num` or `burst`: each applies its own to one count"
                );
            }
            _ => {}
        }
        limit
    }
}

impl Declaration {
    #[inline]
    pub(crate) fn count(&self, outcome: Outcome) {
        if ARE_REPORTED.load(Relaxed) {
            self.counts[outcome as usize].fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn counted(&self, outcome: Outcome) -> u64 {
        self.counts[outcome as usize].load(Relaxed)
    }
}
