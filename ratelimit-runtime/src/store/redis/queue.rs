//! Jobs that wait for one connection.

use std::{
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::sync::Notify;

use super::job::{Action, Job};
use crate::{clock::Micros, sync::lock};

/// About what one Redis core decides within the default timeout.
const MAX_WAITING: usize = 65_536;
/// Keys in one round trip: enough to spread its cost, few enough that Redis is never held long.
const BATCH_KEYS: usize = 128;

#[derive(Default)]
pub(super) struct Queue {
    /// `None` while no connection serves it.
    jobs: Mutex<Option<VecDeque<Job>>>,
    /// Signalled by the first job, and by the one that fills a batch.
    pub(super) arrived: Notify,
    served: AtomicBool,
}

pub(super) enum Unqueued {
    Closed,
    Full,
}

impl Queue {
    pub(super) fn open(&self) {
        lock(&self.jobs).get_or_insert_default();
    }

    pub(super) fn close(&self) -> VecDeque<Job> {
        lock(&self.jobs).take().unwrap_or_default()
    }

    pub(super) fn push(&self, job: Job) -> Result<(), (Job, Unqueued)> {
        let mut guard = lock(&self.jobs);
        let Some(jobs) = guard.as_mut() else { return Err((job, Unqueued::Closed)) };
        // Other jobs follow from a charge that got through, so they are bounded with it.
        if job.action == Action::Charge && jobs.len() >= MAX_WAITING {
            return Err((job, Unqueued::Full));
        }
        jobs.push_back(job);
        let signal = matches!(jobs.len(), 1 | BATCH_KEYS);
        drop(guard);
        if signal {
            self.arrived.notify_one();
        }
        Ok(())
    }

    /// Whether its connection has looked for work since this was last asked.
    pub(super) fn was_served(&self) -> bool {
        self.served.swap(false, Relaxed)
    }

    /// The next batch, unless there is none or it would not be `full`.
    pub(super) fn take(&self, full: bool) -> Option<Vec<Job>> {
        self.served.store(true, Relaxed);
        let mut guard = lock(&self.jobs);
        let jobs = guard.as_mut().filter(|jobs| jobs.len() >= if full { BATCH_KEYS } else { 1 })?;
        let mut keys = 0;
        let fits = |job: &&Job| {
            keys += job.items.len();
            keys - job.items.len() < BATCH_KEYS
        };
        let count = jobs.iter().take_while(fits).count();
        Some(jobs.drain(..count).collect())
    }

    /// Time spent connecting is not Redis's slowness.
    pub(super) fn restart_deadlines(&self, now: Micros) {
        lock(&self.jobs).iter_mut().flatten().for_each(|job| job.made = now);
    }

    /// Removes the `wanted` jobs that were made before `time`.
    pub(super) fn take_older(&self, time: Micros, wanted: fn(&Job) -> bool) -> Vec<Job> {
        let mut guard = lock(&self.jobs);
        let Some(jobs) = guard.as_mut() else { return Vec::new() };
        let count = jobs.iter().take_while(|job| job.made < time).count();
        let (late, others): (Vec<_>, Vec<_>) = jobs.drain(..count).partition(wanted);
        for job in others.into_iter().rev() {
            jobs.push_front(job);
        }
        late
    }
}
