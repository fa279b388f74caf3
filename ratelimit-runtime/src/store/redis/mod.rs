//! Counters in Redis.
//!
//! A call becomes a [`job`], is routed ([`routes`]) to a [`node`], waits in a [`queue`], and goes
//! over a [`link`] in a [`batch`], which is one call of the script in `lua/`.

mod address;
mod batch;
mod board;
mod connect;
mod denials;
mod dispatch;
mod health;
mod job;
mod keys;
mod link;
mod node;
mod queue;
mod routes;
mod slots;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use arc_swap::ArcSwap;
use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot, watch};

pub(crate) use address::Address;
use address::{Endpoint, Topology};
use connect::Connector;
use denials::Denials;
pub(crate) use job::Fault;
use job::{Action, Answer, Item, Items};
use keys::Layout;
use node::{Node, State};
use routes::Routes;
use slots::{SlotIds, Slots};

use super::{
    Decision, Receipt,
    memory::{CounterId, MemoryStore},
};
use crate::{
    Charge, Health, Usage,
    algorithm::Verdict,
    background,
    clock::{Clock, Micros},
};

/// How often held slots are looked at.
const RENEWAL_TICK: Duration = Duration::from_millis(20);

pub(crate) struct Settings<'a> {
    pub(crate) address: Address,
    pub(crate) timeout: Duration,
    pub(crate) prefix: &'a str,
    pub(crate) max_denials: usize,
    /// Lua that runs before the script. The conformance suite sets the time with it.
    pub(crate) prelude: &'a str,
}

/// Dropping it closes its connections.
pub(crate) struct RedisStore(Arc<Shared>);

/// What callers and the store's tasks have in common.
struct Shared {
    address: Address,
    connector: Connector,
    timeout: Duration,
    layout: Layout,
    script: String,
    /// As the first probe was told it, before any batch.
    script_hash: OnceLock<String>,
    clock: Clock,
    /// Keeps the usage last seen, for an outage.
    local: Arc<MemoryStore>,
    denials: Denials,
    slot_ids: SlotIds,
    slots: Slots,
    routes: ArcSwap<Routes>,
    nodes: Mutex<HashMap<Endpoint, Arc<Node>>>,
    /// Whether there are routes yet; `Retired` once the store is dropped.
    discovery: watch::Sender<State>,
    /// Asks discovery not to wait for its next poll.
    look_again: Notify,
    /// Whether any server has accepted these settings.
    has_worked: AtomicBool,
    /// Opened at first use, so that none of its traffic delays a decision.
    board: tokio::sync::Mutex<Option<(Endpoint, connect::Connection)>>,
}

impl RedisStore {
    /// Starts to connect in the background.
    pub(crate) fn new(settings: Settings<'_>, local: Arc<MemoryStore>, clock: Clock) -> Result<Self, String> {
        let shared = Arc::new(Shared {
            connector: Connector::new(&settings.address)?,
            address: settings.address,
            timeout: settings.timeout,
            layout: Layout::new(settings.prefix),
            script_hash: OnceLock::new(),
            script: [settings.prelude, batch::SCRIPT].concat(),
            clock,
            local,
            denials: Denials::new(settings.max_denials),
            slot_ids: SlotIds::new(),
            slots: Slots::default(),
            routes: ArcSwap::default(),
            nodes: Mutex::default(),
            discovery: watch::Sender::new(State::Starting),
            look_again: Notify::new(),
            has_worked: AtomicBool::new(false),
            board: tokio::sync::Mutex::default(),
        });
        if shared.address.topology == Topology::Single {
            shared.follow(vec![(routes::ALL_SLOTS, shared.address.endpoints[0].clone())]);
            shared.discovery.send_replace(State::Up);
        } else {
            background::spawn(shared.clone().discover());
        }
        background::spawn(keep_slots(shared.clone()));
        Ok(Self(shared))
    }

    /// The denial that Redis would give, if it has just given one.
    #[inline(always)]
    pub(crate) fn recall(&self, id: CounterId, charge: &Charge<'_>, now: Micros) -> Option<Verdict> {
        self.0.denials.recall(id, charge, now)
    }

    /// The verdict on one charge, with its receipt if it was taken.
    pub(crate) async fn decide_one(
        &self,
        charge: &Charge<'_>,
        now: Micros,
    ) -> Result<(Verdict, Option<Receipt>), Fault> {
        let item = self.run(Action::Charge, charge, now).await?.pop();
        item.and_then(|item| self.accept(item, now)).ok_or(Fault::Outage)
    }

    /// Decides the charges, those of one slot atomically. Returns the ones that got no decision.
    pub(crate) async fn decide<'c, 'l>(
        &self,
        charges: &'c [Charge<'l>],
        now: Micros,
        decision: &mut Decision,
    ) -> Vec<(&'c Charge<'l>, Fault)> {
        let mut unsent: Items = charges.iter().enumerate().map(|(index, charge)| self.item(index, charge)).collect();
        let mut calls: SmallVec<[Awaited<'_>; 1]> = SmallVec::new();
        while let Some(slot) = unsent.first().map(|item| self.0.slot(item)) {
            let elsewhere = unsent.extract_if(1.., |item| self.0.slot(item) != slot).collect();
            calls.push(self.send(Action::Charge, std::mem::replace(&mut unsent, elsewhere), now));
        }
        for call in &mut calls {
            call.wait().await;
        }

        // No await follows, so a receipt is always either the call's to undo or the decision's.
        let mut undecided = Vec::new();
        for call in &mut calls {
            match call.claim() {
                Ok(items) => items.into_iter().for_each(|item| self.record(&charges[item.index], item, now, decision)),
                Err(fault) => {
                    let its_own = charges.iter().filter(|charge| self.0.slot(&self.item(0, charge)) == call.slot);
                    undecided.extend(its_own.map(|charge| (charge, fault.clone())));
                }
            }
        }
        undecided
    }

    pub(crate) async fn peek(&self, charge: Charge<'_>) -> Result<Usage, Fault> {
        Ok(self.decide_one(&charge.cost(0), self.0.clock.now()).await?.0.usage)
    }

    pub(crate) async fn reset(&self, charge: &Charge<'_>, id: CounterId) -> Result<(), Fault> {
        self.run(Action::Reset, charge, self.0.clock.now()).await?;
        self.0.denials.forget(id);
        Ok(())
    }

    pub(crate) fn refund(&self, receipt: Receipt) {
        self.0.refund(receipt);
    }

    /// How many of a counter's `concurrency` slots this process holds in Redis.
    pub(crate) fn held_slots(&self, id: CounterId) -> u64 {
        self.0.slots.count(id)
    }

    pub(crate) fn health(&self) -> Health {
        self.0.health()
    }

    pub(crate) async fn started(&self) {
        self.0.started().await;
    }

    pub(crate) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        self.0.denials.sweep(part, parts, now);
    }

    fn item(&self, index: usize, charge: &Charge<'_>) -> Item {
        let id = charge.id();
        let receipt = Receipt { redis_key: Some(self.0.layout.counter(charge, id)), ..Receipt::new(charge, id, 0) };
        Item { index, shadow: charge.shadow, ..Item::new(receipt) }
    }

    fn send(&self, action: Action, items: Items, now: Micros) -> Awaited<'_> {
        let (caller, reply) = oneshot::channel();
        let job = self.0.job(action, items, Some(caller), now);
        let call = Awaited { shared: &self.0, slot: job.slot, reply, answer: None };
        self.0.submit(job);
        call
    }

    async fn run(&self, action: Action, charge: &Charge<'_>, now: Micros) -> Answer {
        let mut call = self.send(action, vec![self.item(0, charge)], now);
        call.wait().await;
        call.claim()
    }

    /// From here on, a slot that the item took is renewed.
    #[inline]
    fn accept(&self, item: Item, now: Micros) -> Option<(Verdict, Option<Receipt>)> {
        if item.taken && item.receipt.is_slot() {
            self.0.slots.hold(item.receipt.clone(), now);
        }
        Some((item.verdict?, item.taken.then_some(item.receipt)))
    }

    fn record(&self, charge: &Charge<'_>, item: Item, now: Micros, decision: &mut Decision) {
        match self.accept(item, now) {
            Some((verdict, Some(receipt))) => decision.take(charge, verdict.usage, receipt),
            Some((verdict, None)) => decision.note(charge, charge.id(), verdict),
            None => {}
        }
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        let shared = self.0.clone();
        background::spawn(async move {
            // Refunds and releases that are on their way get their time.
            background::sleep(shared.timeout).await;
            shared.discovery.send_replace(State::Retired);
            shared.follow(Vec::new());
        });
    }
}

/// A job that a caller waits for. If the caller leaves, what Redis took for it is refunded.
struct Awaited<'a> {
    shared: &'a Arc<Shared>,
    slot: u16,
    reply: oneshot::Receiver<Answer>,
    answer: Option<Answer>,
}

impl Awaited<'_> {
    async fn wait(&mut self) {
        self.answer = (&mut self.reply).await.ok();
    }

    fn claim(&mut self) -> Answer {
        self.answer.take().unwrap_or(Err(Fault::Outage))
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if self.reply.is_terminated() && self.answer.is_none() {
            return;
        }
        // Once closed, a late answer stays with its sender, who undoes it.
        self.reply.close();
        if let Some(Ok(items)) = self.answer.take().or_else(|| self.reply.try_recv().ok()) {
            self.shared.undo(items);
        }
    }
}

/// Renews held slots and repeats failed releases until the store is dropped.
async fn keep_slots(shared: Arc<Shared>) {
    let keep = async {
        loop {
            shared.slots.work.notified().await;
            while let Some(due) = shared.slots.due(shared.clock.now()) {
                due.into_iter().for_each(|(action, receipt)| shared.post(action, receipt));
                background::sleep(RENEWAL_TICK).await;
            }
        }
    };
    let mut discovery = shared.discovery.subscribe();
    tokio::select! {
        () = keep => {}
        _ = discovery.wait_for(|state| matches!(state, State::Retired)) => {}
    }
}
