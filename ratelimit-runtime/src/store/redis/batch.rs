//! One call of the Lua script: jobs into its arguments, and its reply into verdicts.

use hashbrown::HashTable;
use redis::Cmd;
use smallvec::{SmallVec, smallvec};

use super::{
    job::{Action, Item, Job},
    slots::SlotIds,
};
use crate::{
    Algorithm,
    algorithm::{Bucket, Counter, FixedWindow, Quota, Room, SlidingWindow, Verdict},
    clock::Micros,
};

pub(super) const SCRIPT: &str = concat!(
    include_str!("lua/start.lua"),
    include_str!("lua/lone_window.lua"),
    include_str!("lua/common.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/sliding_window.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/concurrency.lua"),
    include_str!("lua/batch.lua"),
);

/// Jobs in one slot, as the operations of one script call.
pub(super) struct Batch {
    pub(super) jobs: Vec<Job>,
    /// Each lists the jobs that it serves, in order of arrival; equal charges share one.
    operations: Vec<SmallVec<[usize; 2]>>,
}

/// A counter as an operation left it, on the server's clock.
pub(super) struct Sighting<'a> {
    pub(super) action: Action,
    pub(super) item: &'a Item,
    pub(super) counter: Counter,
    pub(super) server_time: Micros,
}

impl Batch {
    /// Gives each `concurrency` charge the ids of its slots.
    pub(super) fn new(mut jobs: Vec<Job>, slot_ids: &SlotIds) -> Self {
        let mut operations: Vec<SmallVec<[usize; 2]>> = Vec::with_capacity(jobs.len());
        let mut by_counter = HashTable::with_capacity(jobs.len());
        for (index, job) in jobs.iter().enumerate() {
            let hash = job.items[0].receipt.id.hash;
            let repeated = |&(_, operation): &(u64, usize)| job.repeats(&jobs[operations[operation][0]]);
            if let Some(&(_, operation)) = by_counter.find(hash, repeated) {
                operations[operation].push(index);
            } else {
                by_counter.insert_unique(hash, (hash, operations.len()), |entry| entry.0);
                operations.push(smallvec![index]);
            }
        }
        for operation in &operations {
            let first = &jobs[operation[0]];
            let takes_slots = |item: &Item| item.receipt.is_slot() && item.receipt.quota.can_hold(item.receipt.cost);
            let widest = first.items.iter().filter(|item| takes_slots(item)).map(|item| item.receipt.cost).max();
            let Some(widest) = widest.filter(|_| first.action == Action::Charge) else { continue };
            let first_id = slot_ids.reserve(widest * operation.len() as u64);
            for (turn, &job) in (0..).zip(operation) {
                for item in jobs[job].items.iter_mut().filter(|item| takes_slots(item)) {
                    item.receipt.stamp = first_id + turn * item.receipt.cost;
                }
            }
        }
        Self { jobs, operations }
    }

    pub(super) fn command(&self, script_hash: &str) -> Cmd {
        let leader = |operation: &[usize]| &self.jobs[operation[0]];
        let keys = || self.operations.iter().flat_map(|operation| &leader(operation).items).map(Item::key);
        let (count, bytes) = keys().fold((0, 0), |(count, bytes), key| (count + 1, bytes + key.len()));

        let mut runs = Vec::with_capacity(128);
        let mut write = |numbers: &[u64]| runs.extend(numbers.iter().flat_map(|number| (*number as f64).to_le_bytes()));
        for run in self.operations.chunk_by(|a, b| a.len() == b.len() && leader(a).is_like(leader(b))) {
            let job = leader(&run[0]);
            write(&[job.action as u64, run.len() as u64, run[0].len() as u64, job.items.len() as u64]);
            for Item { receipt, shadow, .. } in &job.items {
                let quota = &receipt.quota;
                // Every cost above the capacity means the same, and this one is exact as a double.
                let cost = receipt.cost.min(quota.capacity() + 1);
                write(&[quota.algorithm as u64, quota.period, quota.lock_num, quota.capacity()]);
                write(&[cost, u64::from(*shadow), receipt.stamp]);
            }
        }

        let mut command = Cmd::with_capacity(count + 4, bytes + runs.len() + 64);
        command.arg("EVALSHA").arg(script_hash).arg(count);
        for key in keys() {
            command.arg(key);
        }
        command.arg(runs);
        command
    }

    /// Writes the verdicts into the jobs, and returns how many damaged keys the script replaced.
    ///
    /// Redis says what a counter was before an operation, and for stacked limits how many calls
    /// passed. Replaying the calls gives each its own verdict.
    pub(super) fn read(&mut self, reply: &[u8], mut saw: impl FnMut(Sighting<'_>)) -> Option<u64> {
        let mut numbers = reply.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes) as u64);
        let (now, repaired) = (numbers.next()?, numbers.next()?);
        for operation in &self.operations {
            let first = &self.jobs[operation[0]];
            let (action, item_count) = (first.action, first.items.len());
            if !matches!(action, Action::Charge | Action::Refund) {
                continue;
            }
            for index in 0..item_count {
                let quota = self.jobs[operation[0]].items[index].receipt.quota;
                let most = match action {
                    Action::Charge if item_count == 1 => u64::MAX,
                    Action::Charge => numbers.next()?,
                    _ => 0,
                };
                let mut counter = read_counter(&mut numbers, &quota, now)?;
                for (turn, &job) in (0..).zip(operation) {
                    replay(&mut self.jobs[job].items[index], &mut counter, turn < most, now);
                }
                let item = &self.jobs[*operation.last()?].items[index];
                saw(Sighting { action, item, counter, server_time: now });
            }
        }
        Some(repaired)
    }
}

fn replay(item: &mut Item, counter: &mut Counter, may_take: bool, now: Micros) {
    let receipt = &mut item.receipt;
    let room = counter.room(&receipt.quota, receipt.cost, now);
    item.taken = may_take && room == Room::Now && receipt.cost > 0;
    if item.taken {
        let stamp = counter.charge(receipt.cost);
        if !receipt.is_slot() {
            receipt.stamp = stamp;
        }
    }
    item.verdict = Some(Verdict { usage: counter.usage(&receipt.quota, now), room });
}

fn read_counter(numbers: &mut impl Iterator<Item = u64>, quota: &Quota, now: Micros) -> Option<Counter> {
    // A key that someone else wrote can hold any number; the algorithms count on 53 bits.
    let mut next = || numbers.next().map(|number| number.min(1 << 53));
    Some(match quota.algorithm {
        Algorithm::FixedWindow => Counter::Fixed(FixedWindow { used: next()?, ends: now + next()?.max(1) * 1000 }),
        Algorithm::SlidingWindow => {
            let mut window = SlidingWindow::new(quota, now);
            for number in window.slices.iter_mut().chain([&mut window.newest_start]) {
                *number = next()?;
            }
            Counter::Sliding(window)
        }
        Algorithm::TokenBucket | Algorithm::ResettingBucket => {
            let mut bucket = Bucket::new(quota, now);
            (bucket.used, bucket.refilled, bucket.at, bucket.opened) = (next()?, next()?, next()?, next()?);
            Counter::Bucket(bucket)
        }
        Algorithm::Concurrency => Counter::InProgress(next()?),
    })
}
