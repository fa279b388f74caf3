//! A piece of work for one Redis server, and its answer.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::{algorithm::Verdict, clock::Micros, store::Receipt};

/// Numbered as in `batch.lua` and `lone_window.lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Charge = 0,
    Refund = 1,
    Release = 2,
    Renew = 3,
    Reset = 4,
}

/// Why Redis gave no decision.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The server is out of reach.
    Outage,
    /// The server works, but there are more calls than it can take.
    Overloaded,
    /// The server has refused these settings from the start.
    Refused(Arc<str>),
}

/// One counter of a job.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) receipt: Receipt,
    /// Among the charges of its call.
    pub(super) index: usize,
    pub(super) shadow: bool,
    /// Filled in by the reply, with `taken`.
    pub(super) verdict: Option<Verdict>,
    pub(super) taken: bool,
}

impl Item {
    pub(super) fn new(receipt: Receipt) -> Self {
        Self { receipt, index: 0, shadow: false, verdict: None, taken: false }
    }

    pub(super) fn key(&self) -> &str {
        self.receipt.redis_key.as_deref().unwrap_or_default()
    }
}

pub(super) type Items = Vec<Item>;
pub(super) type Answer = Result<Items, Fault>;

pub(super) struct Job {
    pub(super) action: Action,
    /// In one slot, and never empty. Only a charge has several.
    pub(super) items: Items,
    pub(super) slot: u16,
    pub(super) made: Micros,
    /// Gone once the caller has an answer; refunds never have one.
    pub(super) caller: Option<oneshot::Sender<Answer>>,
    /// Its slot is migrating, and the cluster sent it to the new owner.
    pub(super) asking: bool,
    /// Its slot is migrating, so it shares its script call with no other keys.
    pub(super) alone: bool,
}

impl Job {
    /// A charge that nobody waits for need not be sent.
    pub(super) fn is_abandoned(&self) -> bool {
        self.action == Action::Charge && self.caller.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    pub(super) fn fail(&mut self, fault: &Fault) {
        if let Some(caller) = self.caller.take() {
            // The caller may have left.
            let _ = caller.send(Err(fault.clone()));
        }
    }

    /// Whether the two can run as one operation, done twice.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        self.action == Action::Charge
            && self.is_like(other)
            && self.items.iter().zip(&other.items).all(|(a, b)| a.receipt.id == b.receipt.id)
    }

    /// Whether the two differ in their keys at most.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let numbers = |item: &Item| (item.receipt.quota, item.receipt.cost, item.receipt.stamp, item.shadow);
        self.action == other.action && self.items.iter().map(numbers).eq(other.items.iter().map(numbers))
    }
}
