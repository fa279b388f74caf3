//! Calls that wait for room.
//!
//! They stand in one line per counter, and only the first of a line asks the store.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
};

use super::Limiter;
use crate::{
    Charge, Rejected,
    algorithm::Room,
    clock::{Micros, micros},
    store::{Decision, memory::CounterId},
    sync::lock,
};

/// In the whole process. A call beyond these is denied as if it had no `wait`.
const MAX_WAITERS: usize = 10_000;

#[derive(Default)]
pub(super) struct Lines(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    lines: HashMap<CounterId, Line>,
    waiters: usize,
}

#[derive(Default)]
struct Line {
    /// Held by the first in line. Tokio hands it on in order of arrival.
    front: Arc<tokio::sync::Mutex<()>>,
    /// What all in line want. Each wants something, so the line is empty at zero.
    cost: u64,
}

/// A waiter's place, given up when it is dropped.
struct Place<'a> {
    lines: &'a Lines,
    id: CounterId,
    cost: u64,
    cost_ahead: u64,
    front: Arc<tokio::sync::Mutex<()>>,
}

impl Lines {
    fn join(&self, id: CounterId, cost: u64) -> Option<Place<'_>> {
        let mut waiting = lock(&self.0);
        if waiting.waiters == MAX_WAITERS {
            return None;
        }
        waiting.waiters += 1;
        let line = waiting.lines.entry(id).or_default();
        line.cost += cost;
        Some(Place { lines: self, id, cost, cost_ahead: line.cost - cost, front: line.front.clone() })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiting = lock(&self.lines.0);
        waiting.waiters -= 1;
        if let Some(line) = waiting.lines.get_mut(&self.id) {
            line.cost -= self.cost;
            if line.cost == 0 {
                waiting.lines.remove(&self.id);
            }
        }
    }
}

impl Limiter {
    /// Tries again until `decision` is no denial, or no try can come in time.
    pub(super) async fn wait_for_room(&self, charges: &[Charge<'_>], decision: &mut Decision) -> Result<(), Rejected> {
        let clock = &self.0.clock;
        let start = clock.now();
        let Some((mut retry_at, deadline)) = next_try(decision, start, start) else { return Ok(()) };
        let Some(denial) = &decision.denial else { return Ok(()) };
        let Some(place) = self.0.lines.join(denial.id, denial.cost) else { return Ok(()) };
        if retry_at.saturating_add(denial.quota.least_time_for(place.cost_ahead)) > deadline {
            return Ok(());
        }

        // Past the deadline a waiter gets one last try out of turn, which also renews its figures.
        let (mut turn, mut too_late) = (pin!(place.front.lock()), pin!(clock.sleep_until(deadline)));
        let _front = std::future::poll_fn(|context| match turn.as_mut().poll(context) {
            Poll::Pending => too_late.as_mut().poll(context).map(|()| None),
            front => front.map(Some),
        })
        .await;
        loop {
            if retry_at > clock.now() {
                clock.sleep_until(retry_at).await;
            }
            *decision = Decision::default();
            self.attempt(charges, decision).await?;
            match next_try(decision, start, clock.now()) {
                Some((at, _)) => retry_at = at,
                None => return Ok(()),
            }
        }
    }
}

/// When a denied call that began at `start` can try again, and its deadline, if that is in time.
fn next_try(decision: &Decision, start: Micros, now: Micros) -> Option<(Micros, Micros)> {
    let denial = decision.denial.as_ref()?;
    let Room::After(retry) = denial.room else { return None };
    let (at, deadline) = (now.saturating_add(retry), start.saturating_add(micros(denial.patience)));
    (at <= deadline).then_some((at, deadline))
}
