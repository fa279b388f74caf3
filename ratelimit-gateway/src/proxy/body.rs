//! Bodies on their way through, in constant memory and under a deadline for each piece.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep};

use super::pool::Loan;
use crate::{request::Problem, sync::lock};

pub(super) const CUT_SHORT: Problem = (StatusCode::BAD_REQUEST, "The request's body was cut short.");

/// Ends a wait that lasts too long. It costs nothing until something has to wait.
pub(super) struct Patience {
    limit: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Patience {
    pub(super) fn new(limit: Option<Duration>) -> Self {
        Self { limit, timer: None }
    }

    /// `polled`, or `None` once it has been pending for the limit.
    pub(super) fn watch<T>(&mut self, polled: Poll<T>, context: &mut Context<'_>) -> Poll<Option<T>> {
        match (polled, self.limit) {
            (Poll::Ready(value), _) => {
                self.timer = None;
                Poll::Ready(Some(value))
            }
            (Poll::Pending, Some(limit)) => self
                .timer
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)))
                .as_mut()
                .poll(context)
                .map(|()| None),
            (Poll::Pending, None) => Poll::Pending,
        }
    }
}

#[derive(Debug)]
pub(super) enum Broken {
    Stalled,
    Failed(hyper::Error),
}

impl Broken {
    /// The answer to a client whose own body this was.
    pub(super) fn of_request(&self) -> Problem {
        match self {
            Self::Stalled => (StatusCode::REQUEST_TIMEOUT, "The request's body came too slowly."),
            Self::Failed(_) => CUT_SHORT,
        }
    }
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stalled => f.write_str("the body stalled"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Broken {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // hyper looks here for an HTTP/2 reset to pass on.
        if let Self::Failed(error) = self { Some(error) } else { None }
    }
}

/// A body that is still arriving.
pub(super) struct Flow {
    incoming: Incoming,
    patience: Patience,
    /// When its last piece came, for whoever wants to know that it moves.
    progress: Option<Arc<Mutex<Instant>>>,
    /// The upstream connection that it comes over, which is free again when this is dropped.
    _loan: Option<Loan>,
}

pub(super) enum Passing {
    Whole(Full<Bytes>),
    /// Boxed, as hyper copies a message with its body many times.
    Flowing(Box<Flow>),
    /// Left out, or moved elsewhere.
    Absent,
}

impl Passing {
    pub(super) fn flowing(incoming: Incoming, timeout: Option<Duration>, loan: Option<Loan>) -> Self {
        Self::Flowing(Box::new(Flow { incoming, patience: Patience::new(timeout), progress: None, _loan: loan }))
    }

    /// A request without a body can then be copied.
    pub(super) fn of_request(incoming: Incoming) -> Self {
        if incoming.is_end_stream() { Bytes::new().into() } else { Self::flowing(incoming, None, None) }
    }

    pub(super) fn be_patient_for(&mut self, timeout: Option<Duration>) {
        if let Self::Flowing(flow) = self {
            flow.patience = Patience::new(timeout);
        }
    }

    pub(super) fn own(text: Vec<u8>) -> Self {
        Bytes::from(text).into()
    }

    /// Of a response: whether the gateway made it.
    pub(super) fn is_own(&self) -> bool {
        matches!(self, Self::Whole(_))
    }

    /// A second copy, unless it can only be sent once.
    pub(super) fn copy(&self) -> Option<Self> {
        match self {
            Self::Whole(whole) => Some(Self::Whole(whole.clone())),
            Self::Flowing(_) | Self::Absent => None,
        }
    }

    pub(super) fn progress(&mut self) -> Option<Arc<Mutex<Instant>>> {
        if let Self::Flowing(flow) = self {
            Some(flow.progress.insert(Arc::new(Instant::now().into())).clone())
        } else {
            None
        }
    }
}

impl From<Bytes> for Passing {
    fn from(bytes: Bytes) -> Self {
        Self::Whole(Full::new(bytes))
    }
}

impl Body for Passing {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let flow = match self.get_mut() {
            Self::Whole(whole) => return Pin::new(whole).poll_frame(context).map_err(|never| match never {}),
            Self::Flowing(flow) => flow,
            Self::Absent => return Poll::Ready(None),
        };
        let polled = Pin::new(&mut flow.incoming).poll_frame(context).map_err(Broken::Failed);
        let frame = ready!(flow.patience.watch(polled, context));
        if let Some(progress) = &flow.progress {
            *lock(progress) = Instant::now();
        }
        Poll::Ready(frame.unwrap_or(Some(Err(Broken::Stalled))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(whole) => whole.is_end_stream(),
            Self::Flowing(flow) => flow.incoming.is_end_stream(),
            Self::Absent => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(whole) => whole.size_hint(),
            Self::Flowing(flow) => flow.incoming.size_hint(),
            Self::Absent => SizeHint::with_exact(0),
        }
    }
}
