//! One Redis server: its circuit breaker and its connections.
//!
//! The main connection lives on the background thread and alone decides when the server is back.
//! A busy single-threaded runtime, such as an actix worker, also gets a lane: a connection of its
//! own, which spares each call two hops between threads. Without one it uses the main connection.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use redis::{RedisError, RedisResult};
use tokio::{
    runtime::{self, Handle, RuntimeFlavor},
    sync::watch,
};

use super::{
    Shared,
    address::Endpoint,
    connect::{self, Connection},
    job::{Fault, Job},
    link,
    queue::{Queue, Unqueued},
};
use crate::{background, clock::micros};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// Calls on the main connection before a lane is opened, so short-lived runtimes open none.
const CALLS_PER_LANE: u32 = 64;
/// Jobs that a lane has not sent in this long move to the main connection: its runtime may be idle.
const LANE_PATIENCE: Duration = Duration::from_millis(50);
const LANE_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) enum State {
    /// Jobs wait for the first connection.
    Starting,
    Up,
    /// The breaker is open: jobs fail at once.
    Down {
        fault: Fault,
        cause: Arc<str>,
        refused: bool,
    },
    /// It serves no slot any more.
    Retired,
}

pub(super) struct Node {
    pub(super) endpoint: Endpoint,
    pub(super) state: watch::Sender<State>,
    /// Until then it is kept though it has no slot: one is migrating to it.
    pub(super) wanted_until: AtomicU64,
    main: Queue,
    lanes: ArcSwap<Vec<(runtime::Id, Arc<Queue>)>>,
    calls_without_lane: AtomicU32,
}

impl Node {
    pub(super) fn start(shared: &Arc<Shared>, endpoint: Endpoint) -> Arc<Self> {
        let node = Arc::new(Self {
            endpoint,
            state: watch::Sender::new(State::Starting),
            wanted_until: AtomicU64::new(0),
            main: Queue::default(),
            lanes: ArcSwap::default(),
            calls_without_lane: AtomicU32::new(0),
        });
        node.main.open();
        background::spawn(node.clone().run(shared.clone()));
        node
    }

    pub(super) fn submit(self: &Arc<Self>, shared: &Arc<Shared>, mut job: Job) {
        // Tokio tells that a runtime has no I/O only by a panic, which must not end the process.
        if cfg!(panic = "unwind")
            && let Ok(runtime) = Handle::try_current()
            && runtime.runtime_flavor() == RuntimeFlavor::CurrentThread
            && !background::runs_on(&runtime)
        {
            match self.lanes.load().iter().find(|(id, _)| *id == runtime.id()) {
                Some((_, lane)) => match lane.push(job) {
                    Ok(()) => return,
                    Err((refused, Unqueued::Closed)) => job = refused,
                    Err((refused, Unqueued::Full)) => return shared.refuse(refused, &Fault::Overloaded),
                },
                None => self.consider_lane(shared, &runtime),
            }
        }
        self.submit_to_main(shared, job);
    }

    fn submit_to_main(&self, shared: &Shared, job: Job) {
        match self.main.push(job) {
            Ok(()) => {}
            Err((job, Unqueued::Full)) => shared.refuse(job, &Fault::Overloaded),
            Err((job, Unqueued::Closed)) => shared.refuse(job, &self.fault()),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(*self.state.borrow(), State::Up)
    }

    fn fault(&self) -> Fault {
        match &*self.state.borrow() {
            State::Down { fault, .. } => fault.clone(),
            _ => Fault::Outage,
        }
    }

    /// Keeps the main connection until the node is retired.
    async fn run(self: Arc<Self>, shared: Arc<Shared>) {
        let stay_connected = async {
            loop {
                // Counted from this attempt, so a connection that lasted is replaced at once.
                let pause = background::sleep(RECONNECT_PAUSE);
                match self.connect(&shared).await {
                    Ok(connection) => {
                        self.main.open();
                        self.main.restart_deadlines(shared.clock.now());
                        self.come_up(&shared);
                        self.serve(&shared, &self.main, connection).await;
                    }
                    Err(error) => self.trip(&shared, &error),
                }
                let fault = self.fault();
                self.main.close().into_iter().for_each(|job| shared.refuse(job, &fault));
                pause.await;
            }
        };
        tokio::select! {
            () = self.until(|state| matches!(state, State::Retired)) => {}
            () = stay_connected => {}
        }
        self.main.close().into_iter().for_each(|job| shared.submit(job));
    }

    async fn connect(&self, shared: &Shared) -> RedisResult<Connection> {
        connect::within(shared.connect_timeout(), async {
            let mut connection = shared.connector.open(&self.endpoint, &shared.address.login).await?;
            shared.probe(&mut connection, self).await?;
            Ok(connection)
        })
        .await
    }

    /// A failure on one connection ends them all: the others may be half open.
    async fn serve(&self, shared: &Arc<Shared>, queue: &Queue, connection: Connection) {
        let mut state = self.state.subscribe();
        if matches!(*state.borrow_and_update(), State::Up) {
            tokio::select! {
                biased;
                error = link::serve(shared, self, queue, connection) => self.trip(shared, &error),
                _ = state.changed() => {}
            }
        }
    }

    pub(super) async fn until(&self, reached: impl FnMut(&State) -> bool) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.state.subscribe().wait_for(reached).await;
    }

    fn come_up(&self, shared: &Shared) {
        shared.has_worked.store(true, Ordering::Relaxed);
        self.state.send_modify(|state| match state {
            State::Retired => {}
            State::Down { .. } => {
                tracing::info!(server = %self.endpoint, "Redis is back: counting is shared again");
                *state = State::Up;
            }
            _ => *state = State::Up,
        });
    }

    fn trip(&self, shared: &Shared, error: &RedisError) {
        self.state.send_if_modified(|state| {
            let next = shared.diagnose(state, &self.endpoint, error);
            next.map(|next| *state = next).is_some()
        });
        shared.look_again.notify_one();
    }

    fn consider_lane(self: &Arc<Self>, shared: &Arc<Shared>, runtime: &Handle) {
        let calls = self.calls_without_lane.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        if !calls.is_multiple_of(CALLS_PER_LANE) || !self.is_up() {
            return;
        }
        let lane = Lane { node: self.clone(), shared: shared.clone(), queue: Arc::default() };
        self.lanes.rcu(|lanes| lanes.iter().cloned().chain([(runtime.id(), lane.queue.clone())]).collect::<Vec<_>>());
        let (node, store) = (self.clone(), shared.clone());
        background::every(LANE_PATIENCE, Arc::downgrade(&lane.queue), move |queue| {
            let now = store.clock.now();
            // A lane that is at work sees to its own deadlines.
            if !queue.was_served() {
                for job in queue.take_older(now.saturating_sub(micros(LANE_PATIENCE)), |_| true) {
                    node.submit_to_main(&store, Job { made: now, ..job });
                }
            }
        });
        runtime.spawn(async move {
            let Lane { node, shared, queue } = &lane;
            match node.connect(shared).await {
                Ok(connection) => {
                    queue.open();
                    node.serve(shared, queue, connection).await;
                }
                Err(_) => background::sleep(LANE_RETRY).await,
            }
        });
    }
}

/// Hands its jobs to the main connection when its task or its runtime ends.
struct Lane {
    node: Arc<Node>,
    shared: Arc<Shared>,
    queue: Arc<Queue>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.queue.close().into_iter().for_each(|job| self.node.submit_to_main(&self.shared, job));
        // A runtime without I/O cannot host a lane; its closed queue stays, so that it gets no other.
        if !std::thread::panicking() {
            let is_other = |(_, queue): &&(runtime::Id, Arc<Queue>)| !Arc::ptr_eq(queue, &self.queue);
            self.node.lanes.rcu(|lanes| lanes.iter().filter(is_other).cloned().collect::<Vec<_>>());
        }
    }
}
