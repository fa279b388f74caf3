//! Logs that could repeat without end, and metrics. A caller's key is never a label.

use std::{
    collections::HashSet,
    sync::{Mutex, Once},
};

use once_cell::sync::Lazy;

use crate::{Charge, Limit, sync::lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Passed,
    Denied,
    /// A shadow limit would have denied. The call itself is also counted, as passed or denied.
    Shadowed,
    /// Rejected for a reason that is not the caller's usage.
    Failed,
}

impl Outcome {
    fn label(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Denied => "denied",
            Self::Shadowed => "shadowed",
            Self::Failed => "failed",
        }
    }
}

/// A limit's metric keys, made once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    #[cfg(feature = "metrics")]
    decisions: [std::sync::OnceLock<metrics::Key>; 4],
}

#[inline(always)]
pub(crate) fn decision(charge: &Charge<'_>, outcome: Outcome) {
    let spec = &*charge.limit.0;
    if let Some(declaration) = &spec.declaration {
        declaration.count(outcome);
    }
    if outcome != Outcome::Passed {
        log_stopped(charge, outcome);
    }
    #[cfg(feature = "metrics")]
    {
        static ORIGIN: metrics::Metadata<'_> = metrics::Metadata::new(module_path!(), metrics::Level::INFO, None);
        let key = spec.labels.decisions[outcome as usize].get_or_init(|| {
            let labels = [("service", &*spec.service), ("name", &*spec.name), ("outcome", outcome.label())];
            let labels = labels.map(|(label, value)| metrics::Label::new(label, value.to_owned()));
            metrics::Key::from_parts("ratelimit_decisions_total", labels.to_vec())
        });
        metrics::with_recorder(|recorder| recorder.register_counter(key, &ORIGIN)).increment(1);
    }
}

fn log_stopped(charge: &Charge<'_>, outcome: Outcome) {
    let (service, name) = (charge.limit.service_name(), charge.limit.name());
    tracing::debug!(service, name, key = %charge.key, outcome = outcome.label(), "a call is over its limit or unchecked");
}

#[cfg(feature = "redis")]
pub(crate) use store::*;

#[cfg(feature = "redis")]
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
mod store {
    pub(crate) fn batch(jobs: usize) {
        #[cfg(feature = "metrics")]
        metrics::histogram!("ratelimit_store_batch_size").record(jobs as f64);
    }

    pub(crate) fn round_trip(time: crate::clock::Micros) {
        #[cfg(feature = "metrics")]
        metrics::histogram!("ratelimit_store_latency_seconds").record(time as f64 / 1e6);
    }

    pub(crate) fn fallback(policy: &'static str) {
        #[cfg(feature = "metrics")]
        metrics::counter!("ratelimit_fallbacks_total", "policy" => policy).increment(1);
    }
}

#[cold]
pub(crate) fn table_is_full() {
    static SAID: Once = Once::new();
    SAID.call_once(|| {
        tracing::warn!("RATELIMIT_MAX_KEYS counters are all at their limit: new callers are denied until some expire");
    });
}

/// Logs each distinct problem once.
pub(crate) fn misconfigured(limit: &Limit, problem: &str) {
    const MAX_REMEMBERED: usize = 1000;
    static SAID: Lazy<Mutex<HashSet<(u128, String)>>> = Lazy::new(Mutex::default);
    let mut said = lock(&SAID);
    if said.len() < MAX_REMEMBERED && said.insert((limit.0.fingerprint, problem.to_owned())) {
        drop(said);
        tracing::error!(service = limit.service_name(), name = limit.name(), "a limit cannot be checked: {problem}");
    }
}
