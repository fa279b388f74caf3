//! The life of a job: routed to a node, and then settled, rerouted, refused or lost.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use redis::{RedisError, RedisResult, ServerErrorKind};
use tokio::sync::oneshot;

use super::{
    Shared,
    address::Topology,
    batch::{Batch, Sighting},
    connect,
    job::{Action, Answer, Fault, Item, Items, Job},
    keys,
    node::{Node, State},
    routes,
};
use crate::{
    algorithm::Room,
    background,
    clock::{Micros, micros},
    store::Receipt,
};

/// Keeps a job from spinning while a slot migrates.
const REDIRECT_PAUSE: Duration = Duration::from_millis(1);

/// How long a node without slots is kept after a call was last sent there.
const MIGRATION_TARGET_LIFE: Micros = 10_000_000;

impl Shared {
    /// Everything is in slot 0 outside a cluster.
    pub(super) fn slot(&self, item: &Item) -> u16 {
        if self.address.topology == Topology::Cluster { keys::slot(item.key()) } else { 0 }
    }

    pub(super) fn job(
        &self,
        action: Action,
        items: Items,
        caller: Option<oneshot::Sender<Answer>>,
        now: Micros,
    ) -> Job {
        Job { action, slot: self.slot(&items[0]), items, made: now, caller, asking: false, alone: false }
    }

    pub(super) fn submit(self: &Arc<Self>, job: Job) {
        match self.routes.load().node(job.slot) {
            Some(node) => node.submit(self, job),
            None => self.submit_unrouted(job),
        }
    }

    /// Only the very first calls wait for a map of the servers.
    #[cold]
    fn submit_unrouted(self: &Arc<Self>, job: Job) {
        let state = self.discovery.borrow().clone();
        match state {
            State::Starting => {
                let shared = self.clone();
                background::spawn(async move {
                    let _ = shared.discovery.subscribe().wait_for(|state| !matches!(state, State::Starting)).await;
                    shared.submit(job);
                });
            }
            State::Down { fault, .. } => self.refuse(job, &fault),
            // The map may have come since `submit` looked.
            State::Up | State::Retired => match self.routes.load().node(job.slot) {
                Some(node) => node.submit(self, job),
                None => self.refuse(job, &Fault::Outage),
            },
        }
    }

    /// Sends a job that nobody waits for.
    pub(super) fn post(self: &Arc<Self>, action: Action, receipt: Receipt) {
        self.submit(self.job(action, vec![Item::new(receipt)], None, self.clock.now()));
    }

    pub(super) fn refund(self: &Arc<Self>, receipt: Receipt) {
        if receipt.is_slot() {
            self.slots.let_go(&receipt);
            self.post(Action::Release, receipt);
        } else {
            self.denials.forget(receipt.id);
            self.post(Action::Refund, receipt);
        }
    }

    /// Refunds what Redis took for a caller who is no longer there to use it.
    pub(super) fn undo(self: &Arc<Self>, items: Items) {
        items.into_iter().filter(|item| item.taken).for_each(|item| self.refund(item.receipt));
    }

    /// Answers the jobs of a batch that ran. It was `sent` at that time of our own clock.
    pub(super) fn settle(self: &Arc<Self>, mut batch: Batch, reply: &[u8], sent: Micros) -> RedisResult<()> {
        let Some(repaired) = batch.read(reply, |sighting| self.observe(&sighting, sent)) else {
            self.lose(batch.jobs);
            return Err(connect::unexpected("the script's reply is too short"));
        };
        if repaired > 0 {
            tracing::warn!(keys = repaired, "replaced Redis keys that held something other than a counter");
        }
        for job in batch.jobs {
            // A renewal restores a slot that an outage let lapse, and so also one whose release overtook it.
            if job.action == Action::Renew && !self.slots.is_held(&job.items[0].receipt) {
                self.post(Action::Release, job.items[0].receipt.clone());
            }
            let unclaimed = match job.caller {
                Some(caller) => caller.send(Ok(job.items)).err().and_then(Result::ok),
                None => Some(job.items),
            };
            unclaimed.into_iter().for_each(|items| self.undo(items));
        }
        Ok(())
    }

    fn observe(&self, &Sighting { action, item, counter, server_time }: &Sighting<'_>, sent: Micros) {
        let receipt = &item.receipt;
        if receipt.is_slot() {
            return;
        }
        // Redis read its clock after `sent`, so no denial is remembered past its end.
        let counter = counter.on_clock(server_time, sent);
        let refunded = if action == Action::Refund { receipt.cost } else { 0 };
        self.local.seed(receipt.id, counter, &receipt.quota, refunded, sent);
        if action == Action::Refund {
            self.denials.forget(receipt.id);
        } else if !item.shadow && item.verdict.is_some_and(|verdict| verdict.room != Room::Now) {
            self.denials.remember(receipt.id, receipt.quota, counter, sent);
        }
    }

    /// Ends a job that was not sent.
    pub(super) fn refuse(&self, mut job: Job, fault: &Fault) {
        job.fail(fault);
        if job.action == Action::Release {
            self.release_later(job);
        }
    }

    /// Ends jobs that may or may not have run. None is sent again, but for releases, which are safe.
    pub(super) fn lose(&self, jobs: Vec<Job>) {
        for mut job in jobs {
            job.fail(&Fault::Outage);
            if matches!(job.action, Action::Charge | Action::Release) {
                self.release_later(job);
            }
        }
    }

    fn release_later(&self, job: Job) {
        let holds_slot = |receipt: &Receipt| receipt.is_slot() && receipt.stamp > 0;
        for receipt in job.items.into_iter().map(|item| item.receipt).filter(holds_slot) {
            self.slots.release_later(receipt, self.clock.now());
        }
    }

    /// Sends jobs that `from` turned away with `error` to where it said, or else by the routes.
    pub(super) fn reroute(self: &Arc<Self>, jobs: Vec<Job>, error: &RedisError, from: &Node) {
        let target = error.redirect_node().and_then(|(address, _)| {
            let (host, port) = address.rsplit_once(':')?;
            Some(routes::announced(host, port.parse().ok()?, &from.endpoint))
        });
        let script_was_lost = error.kind() == ServerErrorKind::NoScript.into();
        let target = if script_was_lost { Some(from.endpoint.clone()) } else { target };
        if error.kind() == ServerErrorKind::Moved.into() {
            self.look_again.notify_one();
        }

        let shared = self.clone();
        let resend = move || {
            let too_old = shared.clock.now().saturating_sub(micros(shared.timeout));
            for mut job in jobs {
                if job.action == Action::Charge {
                    job.items.iter_mut().for_each(|item| item.receipt.stamp = 0);
                }
                match &target {
                    _ if job.made < too_old => shared.refuse(job, &Fault::Overloaded),
                    Some(endpoint) => {
                        let node = shared.node_at(endpoint);
                        if job.asking {
                            node.wanted_until.store(shared.clock.now() + MIGRATION_TARGET_LIFE, Relaxed);
                        }
                        node.submit(&shared, job);
                    }
                    None => shared.submit(job),
                }
            }
        };
        if script_was_lost {
            resend();
        } else {
            background::spawn(async move {
                background::sleep(REDIRECT_PAUSE).await;
                resend();
            });
        }
    }
}
