//! A response body that keeps `concurrency` slots until its last byte.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use http_body::{Body, Frame, SizeHint};

use crate::Permit;

/// A body that frees its request's `concurrency` slots when it ends or is dropped.
#[derive(Debug)]
pub struct HeldBody<B> {
    pub(super) body: B,
    permit: Option<Box<Permit<'static>>>,
}

impl<B> HeldBody<B> {
    pub(super) fn new(body: B, permit: &mut Permit<'_>) -> Self {
        Self { body, permit: permit.holds_slot().then(|| Box::new(permit.take())) }
    }

    /// The body inside.
    pub fn get_ref(&self) -> &B {
        &self.body
    }

    pub(super) fn watch<T, E>(&mut self, polled: Poll<Option<Result<T, E>>>) -> Poll<Option<Result<T, E>>> {
        if matches!(polled, Poll::Ready(None | Some(Err(_)))) {
            self.permit = None;
        }
        polled
    }
}

/// A body that holds nothing.
impl<B> From<B> for HeldBody<B> {
    fn from(body: B) -> Self {
        Self { body, permit: None }
    }
}

impl<B: Body + Unpin> Body for HeldBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        self.watch(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
