//! The `concurrency` slots that this process holds in Redis.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::Notify;

use super::job::Action;
use crate::{
    algorithm::Stamp,
    clock::Micros,
    random::random,
    store::{Receipt, memory::CounterId},
    sync::lock,
};

const RELEASE_RETRY: Micros = 250_000;

/// Ids that no other process is likely to use, and that Lua holds exactly.
pub(super) struct SlotIds(AtomicU64);

impl SlotIds {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(random() >> 12))
    }

    /// The first of `count` consecutive ids.
    pub(super) fn reserve(&self, count: u64) -> Stamp {
        self.0.fetch_add(count, Ordering::Relaxed)
    }
}

/// Slots to renew, and slots whose release Redis has not confirmed.
#[derive(Default)]
pub(super) struct Slots {
    duties: Mutex<BTreeMap<(CounterId, Stamp), Duty>>,
    /// Signalled when the first duty is added.
    pub(super) work: Notify,
}

struct Duty {
    action: Action,
    receipt: Receipt,
    due: Micros,
}

impl Slots {
    pub(super) fn hold(&self, receipt: Receipt, now: Micros) {
        self.add(Duty { action: Action::Renew, due: now + receipt.quota.period / 3, receipt });
    }

    pub(super) fn let_go(&self, receipt: &Receipt) {
        lock(&self.duties).remove(&(receipt.id, receipt.stamp));
    }

    pub(super) fn is_held(&self, receipt: &Receipt) -> bool {
        lock(&self.duties).get(&(receipt.id, receipt.stamp)).is_some_and(|duty| duty.action == Action::Renew)
    }

    /// How many of one counter's slots are held.
    pub(super) fn count(&self, id: CounterId) -> u64 {
        let duties = lock(&self.duties);
        let held = duties.range((id, 0)..=(id, Stamp::MAX)).filter(|(_, duty)| duty.action == Action::Renew);
        held.map(|(_, duty)| duty.receipt.cost).sum()
    }

    pub(super) fn release_later(&self, receipt: Receipt, now: Micros) {
        self.add(Duty { action: Action::Release, due: now + RELEASE_RETRY, receipt });
    }

    /// What to send now, or `None` when there are no duties. A release that fails comes back.
    pub(super) fn due(&self, now: Micros) -> Option<Vec<(Action, Receipt)>> {
        let mut duties = lock(&self.duties);
        let mut due = Vec::new();
        duties.retain(|_, duty| {
            if duty.due > now {
                return true;
            }
            due.push((duty.action, duty.receipt.clone()));
            duty.due = now + duty.receipt.quota.period / 3;
            duty.action == Action::Renew
        });
        (!duties.is_empty() || !due.is_empty()).then_some(due)
    }

    fn add(&self, duty: Duty) {
        let mut duties = lock(&self.duties);
        if duties.is_empty() {
            self.work.notify_one();
        }
        duties.insert((duty.receipt.id, duty.receipt.stamp), duty);
    }
}
