//! What a client's connection is doing. One slow timer watches it, instead of one for each request.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use hyper::body::{Body, Frame, SizeHint};
use tokio::time::sleep;

/// Longer than the 60 s for which balancers keep a connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);

#[derive(Default)]
pub(super) struct Activity {
    /// Requests so far.
    begun: AtomicU64,
    ended: AtomicU64,
    /// Responses that wait for the client to take more.
    untaken: AtomicU64,
    writes: AtomicU64,
    /// No byte has come since the last response.
    is_resting: AtomicBool,
    is_tunnel: AtomicBool,
}

pub(super) enum Stop {
    Idle,
    /// An HTTP/2 client can stop taking a response without any write being held up.
    Stuck,
}

impl Activity {
    pub(super) fn has_read(&self) {
        self.is_resting.store(false, Relaxed);
    }

    pub(super) fn has_written(&self) {
        self.writes.fetch_add(1, Relaxed);
    }

    pub(super) fn lingers(&self) -> bool {
        !self.is_tunnel.load(Relaxed)
    }

    pub(super) fn begin(self: &Arc<Self>) -> Exchange {
        self.begun.fetch_add(1, Relaxed);
        Exchange { activity: self.clone(), is_untaken: false }
    }

    pub(super) async fn watch(&self, patience: Duration) -> Stop {
        let (step, mut idle, mut stuck, mut seen) = (patience / 4, Duration::ZERO, Duration::ZERO, (0, 0));
        loop {
            sleep(step).await;
            let (begun, writes) = (self.begun.load(Relaxed), self.writes.load(Relaxed));
            idle = if begun == seen.0 && begun == self.ended.load(Relaxed) { idle + step } else { Duration::ZERO };
            stuck = if writes == seen.1 && self.untaken.load(Relaxed) > 0 { stuck + step } else { Duration::ZERO };
            seen = (begun, writes);
            if stuck > patience {
                return Stop::Stuck;
            } else if idle >= if self.is_resting.load(Relaxed) { patience.max(KEEP_ALIVE) } else { patience } {
                return Stop::Idle;
            }
        }
    }

    /// Returns once the requests under way have ended, and their last bytes have had time to leave.
    pub(super) async fn until_done(&self, patience: Duration) {
        while self.begun.load(Relaxed) != self.ended.load(Relaxed) {
            sleep(Duration::from_millis(100)).await;
        }
        sleep(if self.is_resting.load(Relaxed) { patience } else { patience.min(Duration::from_secs(1)) }).await;
    }
}

/// Lives from a request's head to its response's last byte.
pub(super) struct Exchange {
    activity: Arc<Activity>,
    is_untaken: bool,
}

impl Exchange {
    pub(super) fn answer<B>(mut self, response: http::Response<B>) -> http::Response<Answer<B>> {
        self.activity.is_tunnel.store(response.status() == http::StatusCode::SWITCHING_PROTOCOLS, Relaxed);
        // A gRPC client may read as slowly as it likes.
        let is_watched = !super::headers::is_grpc(response.headers());
        self.set_untaken(is_watched);
        response.map(|body| Answer { body, exchange: self, is_watched })
    }

    fn set_untaken(&mut self, is_untaken: bool) {
        match (std::mem::replace(&mut self.is_untaken, is_untaken), is_untaken) {
            (false, true) => _ = self.activity.untaken.fetch_add(1, Relaxed),
            (true, false) => _ = self.activity.untaken.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.set_untaken(false);
        self.activity.ended.fetch_add(1, Relaxed);
        self.activity.is_resting.store(true, Relaxed);
    }
}

pub(super) struct Answer<B> {
    body: B,
    exchange: Exchange,
    is_watched: bool,
}

impl<B: Body + Unpin> Body for Answer<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let is_untaken = self.is_watched && polled.is_ready();
        self.exchange.set_untaken(is_untaken);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
