//! A counter as the table holds it: 40 bytes, with the larger algorithms behind a pointer.

use super::{CounterId, table::Entry};
use crate::{
    Usage,
    algorithm::{Bucket, Counter, FixedWindow, Quota, SlidingWindow, Stamp},
    clock::Micros,
};

pub(super) struct Record {
    id: CounterId,
    /// The capacity at the last charge. It only ranks records for eviction, so it may be rounded.
    capacity: f32,
    state: State,
}

enum State {
    Fixed(FixedWindow),
    Sliding(Box<SlidingWindow>),
    Bucket(Box<Bucket>),
    InProgress(u64),
}

impl Record {
    pub(super) fn new(id: CounterId, counter: Counter, quota: &Quota) -> Self {
        let state = match counter {
            Counter::Fixed(window) => State::Fixed(window),
            Counter::Sliding(window) => State::Sliding(Box::new(window)),
            Counter::Bucket(bucket) => State::Bucket(Box::new(bucket)),
            Counter::InProgress(calls) => State::InProgress(calls),
        };
        Self { id, capacity: quota.capacity() as f32, state }
    }

    #[inline]
    pub(super) fn counter(&self) -> Counter {
        match &self.state {
            State::Fixed(window) => Counter::Fixed(*window),
            State::Sliding(window) => Counter::Sliding(**window),
            State::Bucket(bucket) => Counter::Bucket(**bucket),
            State::InProgress(calls) => Counter::InProgress(*calls),
        }
    }

    #[inline(always)]
    pub(super) fn take_from_open_window(&mut self, quota: &Quota, cost: u64, now: Micros) -> Option<(Usage, Stamp)> {
        let State::Fixed(window) = &mut self.state else { return None };
        let taken = window.take_if_open(quota, cost, now)?;
        self.capacity = quota.lock_num as f32;
        Some(taken)
    }

    #[inline(always)]
    pub(super) fn set(&mut self, counter: Counter, quota: &Quota) {
        self.capacity = quota.capacity() as f32;
        match (&mut self.state, counter) {
            (State::Fixed(old), Counter::Fixed(new)) => *old = new,
            (State::Sliding(old), Counter::Sliding(new)) => **old = new,
            (State::Bucket(old), Counter::Bucket(new)) => **old = new,
            (_, other) => *self = Self::new(self.id, other, quota),
        }
    }
}

impl Entry for Record {
    #[inline]
    fn id(&self) -> CounterId {
        self.id
    }

    fn worth(&self, now: Micros) -> Option<f32> {
        Some(match self.counter().aged(now)? {
            Counter::InProgress(_) => 1.0,
            counter => counter.used() as f32 / self.capacity,
        })
    }
}
