//! What this gateway has passed and denied, for the console.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use metrics_exporter_prometheus::PrometheusHandle;
use ratelimit_runtime::Key;
use serde_json::{Value, json};

use crate::sync::lock;

/// Any caller with more than one in this many denials is sure to be kept.
const TRACKED_CALLERS: usize = 64;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// The counts of the most denied callers halve once in this many intervals.
const UPKEEPS_PER_FADE: u32 = 12;

/// Keeps the histograms bounded and the most denied callers current. It never ends.
pub(crate) async fn upkeep(metrics: PrometheusHandle, most_denied: &MostDenied) {
    for round in (1..=UPKEEPS_PER_FADE).cycle() {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        metrics.run_upkeep();
        if round == UPKEEPS_PER_FADE {
            most_denied.fade();
        }
    }
}

/// One rule's requests. It outlives edits of the rule.
#[derive(Default)]
pub(crate) struct Tally {
    passed: AtomicU64,
    denied: AtomicU64,
    /// Would have been denied, were the rule not in shadow.
    shadowed: AtomicU64,
}

impl Tally {
    pub(crate) fn pass(&self) {
        self.passed.fetch_add(1, Relaxed);
    }

    pub(crate) fn deny(&self) {
        self.denied.fetch_add(1, Relaxed);
    }

    pub(crate) fn shadow(&self) {
        self.shadowed.fetch_add(1, Relaxed);
    }

    /// Passed, denied and shadowed.
    pub(crate) fn counts(&self) -> [u64; 3] {
        [&self.passed, &self.denied, &self.shadowed].map(|count| count.load(Relaxed))
    }
}

/// The most denied callers, in constant memory (the Space-Saving algorithm).
#[derive(Default)]
pub(crate) struct MostDenied(Mutex<Vec<Caller>>);

struct Caller {
    rule: Arc<str>,
    key: Key,
    denials: u64,
    /// How many of them belonged to the caller that it replaced.
    inherited: u64,
}

impl MostDenied {
    pub(crate) fn count(&self, rule: &Arc<str>, key: &Key) {
        let mut callers = lock(&self.0);
        let newcomer = |inherited| Caller { rule: rule.clone(), key: key.clone(), denials: inherited + 1, inherited };
        if let Some(caller) = callers.iter_mut().find(|caller| caller.key == *key && caller.rule == *rule) {
            caller.denials += 1;
        } else if callers.len() < TRACKED_CALLERS {
            callers.push(newcomer(0));
        } else if let Some(least) = callers.iter_mut().min_by_key(|caller| caller.denials) {
            *least = newcomer(least.denials);
        }
    }

    /// Halves every count, so that the list follows what is happening now.
    fn fade(&self) {
        lock(&self.0).retain_mut(|caller| {
            (caller.denials, caller.inherited) = (caller.denials / 2, caller.inherited / 2);
            caller.denials > caller.inherited
        });
    }

    pub(crate) fn top(&self, count: usize) -> Vec<Value> {
        let mut callers = lock(&self.0);
        callers.sort_by_key(|caller| std::cmp::Reverse(caller.denials - caller.inherited));
        let entry = |caller: &Caller| json!({"rule": &*caller.rule, "caller": caller.key.to_string(), "denied": caller.denials - caller.inherited});
        callers.iter().take(count).map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_runtime::Limit;

    use super::*;

    #[test]
    fn a_heavy_caller_stays_on_top_of_a_flood_in_bounded_memory() {
        let (most, rule, limit) = (MostDenied::default(), Arc::from("login"), Limit::new("login"));
        let heavy = std::net::Ipv4Addr::new(203, 0, 113, 7);
        for caller in 0..10_000 {
            most.count(&rule, if caller % 10 == 0 { limit.key(heavy) } else { limit.key(caller) }.caller());
        }
        assert_eq!(most.top(1), [json!({"rule": "login", "caller": "203.0.113.7", "denied": 1000})]);
        assert_eq!(most.top(usize::MAX).len(), TRACKED_CALLERS);
    }
}
