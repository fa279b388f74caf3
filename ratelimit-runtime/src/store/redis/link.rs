//! One connection at work: batches out, answers back, and the deadlines.
//!
//! A lone job goes out at once. Jobs that arrive during a round trip go together in the next.

use std::{collections::VecDeque, pin::Pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesOrdered};
use redis::{Pipeline, RedisError, RedisResult, ServerErrorKind, Value, aio::MultiplexedConnection};

use super::{
    Shared,
    batch::Batch,
    connect::{self, Connection},
    job::{Action, Fault, Job},
    node::Node,
    queue::Queue,
};
use crate::{
    background,
    clock::{Micros, micros},
    telemetry,
};

/// Further round trips start only for full batches, so these are all under heavy load.
const MAX_TRIPS: usize = 16;
/// How often deadlines are looked at while there is work.
const TICK: Micros = 10_000;
/// How often an idle connection proves that it is alive.
const HEARTBEAT: Micros = 1_000_000;
/// Calls wait this much past the timeout, so that silence is found out before it looks like load.
const GRACE: Micros = 20_000;

type Reply = Pin<Box<dyn Future<Output = RedisResult<Vec<Value>>> + Send>>;

/// Commands sent together.
struct Trip {
    /// For each command, the batch that it runs, if it runs one.
    commands: Vec<Option<Batch>>,
    sent: Micros,
}

struct Link<'a> {
    shared: &'a Arc<Shared>,
    node: &'a Node,
    queue: &'a Queue,
    handle: MultiplexedConnection,
    /// In step with `replies`.
    trips: VecDeque<Trip>,
    replies: FuturesOrdered<Reply>,
    /// Since when Redis has owed a reply and given none.
    quiet_since: Micros,
    script_is_lost: bool,
}

/// Serves `queue` until the connection fails. Dropping the future fails the jobs under way.
pub(super) async fn serve(shared: &Arc<Shared>, node: &Node, queue: &Queue, connection: Connection) -> RedisError {
    let (handle, mut driver) = connection;
    let mut link = Link {
        shared,
        node,
        queue,
        handle,
        trips: VecDeque::new(),
        replies: FuturesOrdered::new(),
        quiet_since: shared.clock.now(),
        script_is_lost: false,
    };
    let mut tick_due = link.quiet_since + TICK;
    let mut tick = Box::pin(background::sleep(Duration::from_micros(TICK)));
    let (mut pause, mut has_ticked) = (TICK, false);
    loop {
        while link.trips.len() < MAX_TRIPS
            && let Some(jobs) = queue.take(!link.trips.is_empty())
        {
            link.send(jobs);
        }
        let mut next_pause = (pause == HEARTBEAT && !link.trips.is_empty()).then_some(TICK);
        if next_pause.is_none() {
            // In this order, silence is judged only after the socket has been read: a thread that
            // was blocked may have a reply waiting.
            let step = tokio::select! {
                biased;
                () = &mut driver => Err(connect::closed()),
                () = &mut tick, if !has_ticked => {
                    has_ticked = true;
                    tokio::task::yield_now().await;
                    Ok(None)
                }
                Some(reply) = link.replies.next() => {
                    let result = link.receive(reply);
                    let result = result.and_then(|()| has_ticked.then(|| link.look_at_deadlines(tick_due, pause)).transpose());
                    if result.is_ok() && !link.trips.is_empty() {
                        // The callers just answered send their next batch before another reply is
                        // read, so that this process and Redis work at once and not in turns.
                        tokio::task::yield_now().await;
                    }
                    result
                }
                () = std::future::ready(()), if has_ticked => link.look_at_deadlines(tick_due, pause).map(Some),
                () = queue.arrived.notified() => Ok(None),
            };
            match step {
                Ok(pause) => next_pause = pause,
                Err(error) => return error,
            }
        }
        if let Some(next) = next_pause {
            (pause, tick_due, has_ticked) = (next, shared.clock.now() + next, false);
            tick.set(background::sleep(Duration::from_micros(pause)));
        }
    }
}

impl Link<'_> {
    fn send(&mut self, mut jobs: Vec<Job>) {
        jobs.retain(|job| !job.is_abandoned());
        // Refunds go first, so that no charge that came after one misses it.
        let order = |job: &Job| (job.slot, job.asking, job.alone, job.action == Action::Charge);
        if !jobs.is_sorted_by_key(order) {
            jobs.sort_by_cached_key(order);
        }

        let (mut pipeline, mut commands) = (Pipeline::new(), Vec::new());
        if !jobs.is_empty() && std::mem::take(&mut self.script_is_lost) {
            pipeline.add_command(self.shared.load_script());
            commands.push(None);
        }
        while let Some(last) = jobs.last() {
            let together = |job: &&Job| !job.alone && (job.slot, job.asking) == (last.slot, last.asking);
            let start = jobs.len() - jobs.iter().rev().take_while(together).count().max(1);
            let jobs = if start == 0 { std::mem::take(&mut jobs) } else { jobs.split_off(start) };
            if jobs[0].asking {
                pipeline.cmd("ASKING");
                commands.push(None);
            }
            telemetry::batch(jobs.len());
            let batch = Batch::new(jobs, &self.shared.slot_ids);
            pipeline.add_command(batch.command(self.shared.script_hash.get().map_or("", String::as_str)));
            commands.push(Some(batch));
        }
        if !commands.is_empty() {
            self.start_trip(pipeline, commands);
        }
    }

    fn start_trip(&mut self, pipeline: Pipeline, commands: Vec<Option<Batch>>) {
        let (mut handle, count, sent) = (self.handle.clone(), commands.len(), self.shared.clock.now());
        if self.trips.is_empty() {
            self.quiet_since = sent;
        }
        let mut reply: Reply = Box::pin(async move { handle.send_packed_commands(&pipeline, 0, count).await });
        // The first poll hands the commands to the driver.
        if let Some(failure) = (&mut reply).now_or_never() {
            reply = Box::pin(std::future::ready(failure));
        }
        self.replies.push_back(reply);
        self.trips.push_back(Trip { commands, sent });
    }

    fn receive(&mut self, reply: RedisResult<Vec<Value>>) -> RedisResult<()> {
        let values = reply?;
        let Some(Trip { commands, sent }) = self.trips.pop_front() else { return Ok(()) };
        self.quiet_since = self.shared.clock.now();
        telemetry::round_trip(self.quiet_since.saturating_sub(sent));

        // Every batch is settled before a failure ends the link: the others did run.
        let mut result = Ok(());
        for (batch, value) in commands.into_iter().zip(values) {
            let settled = match (batch, value) {
                (Some(batch), Value::BulkString(reply)) => self.shared.settle(batch, &reply, sent),
                (Some(batch), other) => self.retry(batch.jobs, failure(other)),
                (None, other) => other.extract_error().map(drop),
            };
            result = result.and(settled);
        }
        result
    }

    /// Sends jobs again if `error` proves that their script did not run.
    fn retry(&mut self, mut jobs: Vec<Job>, error: RedisError) -> RedisResult<()> {
        use ServerErrorKind::{Ask, Moved, NoScript, TryAgain};
        let redis::ErrorKind::Server(kind @ (NoScript | Moved | Ask | TryAgain)) = error.kind() else {
            self.shared.lose(jobs);
            return Err(error);
        };
        self.script_is_lost |= kind == NoScript;
        for job in &mut jobs {
            job.asking = kind == Ask || (job.asking && kind == NoScript);
            job.alone |= kind == TryAgain;
        }
        self.shared.reroute(jobs, &error, self.node);
        Ok(())
    }

    /// Returns how long to wait before the next look.
    fn look_at_deadlines(&mut self, due: Micros, pause: Micros) -> RedisResult<Micros> {
        let (now, timeout) = (self.shared.clock.now(), micros(self.shared.timeout));
        if self.trips.is_empty() {
            if pause == HEARTBEAT {
                self.start_trip(redis::pipe().cmd("PING").clone(), vec![None]);
            }
            return Ok(if self.trips.is_empty() && now > self.quiet_since + TICK { HEARTBEAT } else { TICK });
        }
        if now.saturating_sub(self.quiet_since) >= timeout {
            return Err(connect::silent());
        }
        if now.saturating_sub(due) > GRACE {
            // It is this thread that is late, which says nothing about the load on Redis.
            return Ok(TICK);
        }

        let too_old = now.saturating_sub(timeout + GRACE);
        let mut waiting = self.queue.take_older(too_old, |job| job.caller.is_some());
        let sent =
            self.trips.iter_mut().flat_map(|trip| &mut trip.commands).flatten().flat_map(|batch| &mut batch.jobs);
        sent.chain(&mut waiting).filter(|job| job.made < too_old).for_each(|job| job.fail(&Fault::Overloaded));
        Ok(TICK)
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        for batch in self.trips.drain(..).flat_map(|trip| trip.commands).flatten() {
            self.shared.lose(batch.jobs);
        }
    }
}

pub(super) fn failure(reply: Value) -> RedisError {
    reply.extract_error().err().unwrap_or_else(|| connect::unexpected("the script's reply is not a string"))
}
