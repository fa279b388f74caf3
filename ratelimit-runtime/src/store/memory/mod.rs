//! Counters in the process.

mod id;
mod record;
pub(crate) mod table;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

pub(crate) use id::CounterId;
use record::Record;
use table::{Shard, Table};

use super::{Decision, Receipt};
use crate::{
    Charge, Usage,
    algorithm::{Algorithm, Counter, Room, Stamp, Verdict},
    clock::Micros,
};

/// The retry time of a newcomer who finds every counter at its limit and no space for another.
const FULL_RETRY: Micros = 1_000_000;

/// What became of one charge.
pub(crate) enum Ruling {
    Taken(Usage, Stamp),
    Left(Verdict),
}

pub(crate) struct MemoryStore {
    records: Table<Record>,
}

impl MemoryStore {
    pub(crate) fn new(max_keys: usize) -> Self {
        Self { records: Table::new(max_keys) }
    }

    /// The commonest case by far, in place: a fixed window that is open and has room.
    #[inline(always)]
    pub(crate) fn take_from_open_window(
        &self,
        id: CounterId,
        charge: &Charge<'_>,
        now: Micros,
    ) -> Option<(Usage, Stamp)> {
        if charge.quota.algorithm != Algorithm::FixedWindow {
            return None;
        }
        self.records.lock(id).get(id)?.take_from_open_window(&charge.quota, charge.cost, now)
    }

    /// Takes one charge if it fits.
    pub(crate) fn decide_one(&self, id: CounterId, charge: &Charge<'_>, now: Micros) -> Ruling {
        apply(&mut self.records.lock(id), id, charge, true, now)
    }

    /// Takes all the charges or none. They name distinct counters.
    pub(crate) fn decide(&self, charges: &[Charge<'_>], now: Micros, decision: &mut Decision) {
        let ids: SmallVec<[_; 4]> = charges.iter().map(|charge| charge.id()).collect();
        let mut indexes: SmallVec<[_; 4]> = ids.iter().map(|id| self.records.shard_index(*id)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        let mut shards: SmallVec<[_; 4]> = indexes.iter().map(|index| self.records.lock_index(*index)).collect();
        let position = |id| indexes.partition_point(|index| *index < self.records.shard_index(id));

        let all_fit = charges.iter().zip(&ids).all(|(charge, &id)| {
            let stored = shards[position(id)].get(id).map(|record| record.counter());
            let counter = Counter::current(stored, &charge.quota, now);
            charge.shadow || counter.room(&charge.quota, charge.cost, now) == Room::Now
        });
        // A full table can still deny one of them; the limiter then refunds the others.
        for (charge, &id) in charges.iter().zip(&ids) {
            match apply(&mut shards[position(id)], id, charge, all_fit, now) {
                Ruling::Taken(usage, stamp) => decision.take(charge, usage, Receipt::new(charge, id, stamp)),
                Ruling::Left(verdict) => decision.note(charge, id, verdict),
            }
        }
    }

    pub(crate) fn peek(&self, charge: &Charge<'_>, now: Micros) -> Usage {
        let id = charge.id();
        let stored = self.records.lock(id).get(id).map(|record| record.counter());
        Counter::current(stored, &charge.quota, now).usage(&charge.quota, now)
    }

    pub(crate) fn refund(&self, receipt: &Receipt, now: Micros) {
        let mut shard = self.records.lock(receipt.id);
        let Some(record) = shard.get(receipt.id) else { return };
        let Some(mut counter) = record.counter().aged(now) else { return };
        counter.refund(&receipt.quota, receipt.cost, receipt.stamp);
        record.set(counter, &receipt.quota);
    }

    pub(crate) fn reset(&self, id: CounterId) {
        self.records.lock(id).remove(id);
    }

    /// Keeps what Redis said of a counter, for an outage to start from.
    ///
    /// A local count that is higher by more than `refunded` stays: it holds calls from an earlier
    /// outage that Redis never saw.
    #[cfg(feature = "redis")]
    pub(crate) fn seed(
        &self,
        id: CounterId,
        seen: Counter,
        quota: &crate::algorithm::Quota,
        refunded: u64,
        now: Micros,
    ) {
        let mut shard = self.records.lock(id);
        if let Some(record) = shard.get(id) {
            let local = record.counter().aged(now).map_or(0, |counter| counter.used());
            if local <= seen.used() + refunded {
                record.set(seen, quota);
            }
        } else if seen.used() > 0 && shard.make_room(now) {
            shard.insert(Record::new(id, seen, quota));
        }
    }

    pub(crate) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        self.records.sweep(part, parts, now);
    }
}

/// Judges one charge, and takes it if it fits and the others of its decision do.
#[inline(never)]
fn apply(shard: &mut Shard<Record>, id: CounterId, charge: &Charge<'_>, others_fit: bool, now: Micros) -> Ruling {
    let (quota, cost) = (&charge.quota, charge.cost);
    let record = shard.get(id);
    let stored = record.as_ref().map(|record| record.counter());
    let mut counter = Counter::current(stored, quota, now);
    let room = counter.room(quota, cost, now);

    if room != Room::Now || !others_fit || cost == 0 {
        if let (Room::After(_), Some(record)) = (room, record)
            && record.counter().has_outdated_rate(quota)
        {
            record.set(counter, quota);
        }
        return Ruling::Left(Verdict { usage: counter.usage(quota, now), room });
    }

    let stamp = counter.charge(cost);
    if let Some(record) = record {
        record.set(counter, quota);
    } else if shard.make_room(now) {
        shard.insert(Record::new(id, counter, quota));
    } else {
        crate::telemetry::table_is_full();
        let usage = Usage { limit: quota.capacity(), remaining: 0, reset: FULL_RETRY };
        return Ruling::Left(Verdict { usage, room: Room::After(FULL_RETRY) });
    }
    Ruling::Taken(counter.usage(quota, now), stamp)
}
