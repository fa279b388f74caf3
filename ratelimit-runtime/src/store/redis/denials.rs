//! Counters that Redis has just found spent, so that a flood on them stays in the process.

use crate::{
    Charge,
    algorithm::{Counter, Quota, Room, Verdict},
    clock::Micros,
    store::memory::{
        CounterId,
        table::{Entry, Table},
    },
};

/// After this long Redis is asked again, so that another process's refund or reset is seen.
const MEMORY: Micros = 1_000_000;

pub(super) struct Denials(Table<Remembered>);

struct Remembered {
    id: CounterId,
    quota: Quota,
    counter: Counter,
    until: Micros,
}

impl Entry for Remembered {
    fn id(&self) -> CounterId {
        self.id
    }

    fn worth(&self, now: Micros) -> Option<f32> {
        (now < self.until).then_some(0.0)
    }
}

impl Denials {
    pub(super) fn new(max_keys: usize) -> Self {
        Self(Table::new(max_keys))
    }

    pub(super) fn remember(&self, id: CounterId, quota: Quota, counter: Counter, now: Micros) {
        self.0.lock(id).put(Remembered { id, quota, counter, until: now + MEMORY }, now);
    }

    pub(super) fn forget(&self, id: CounterId) {
        self.0.lock(id).remove(id);
    }

    /// The denial that Redis would give. Other callers can only have added to the counter.
    #[inline]
    pub(super) fn recall(&self, id: CounterId, charge: &Charge<'_>, now: Micros) -> Option<Verdict> {
        let mut shard = self.0.lock(id);
        let denial = shard.get(id).filter(|denial| now < denial.until && denial.quota == charge.quota)?;
        let verdict =
            Counter::current(Some(denial.counter), &charge.quota, now).verdict(&charge.quota, charge.cost, now);
        (verdict.room != Room::Now).then_some(verdict)
    }

    pub(super) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        self.0.sweep(part, parts, now);
    }
}
