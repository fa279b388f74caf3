//! Sockets with the manners that a proxy needs.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{activity::Activity, body::Patience};

/// Closing with unread bytes resets the connection, and a client that is still uploading would lose
/// our answer. So they are read and dropped, until a pause or for a few seconds.
const LINGER_PAUSE: Duration = Duration::from_millis(200);
const LINGER: Duration = Duration::from_secs(5);

/// Notes when bytes move, and fails a write that the client does not take in time.
pub(super) struct ClientSocket {
    socket: TcpStream,
    activity: Arc<Activity>,
    patience: Patience,
    closing_since: Option<Instant>,
}

impl ClientSocket {
    pub(super) fn new(socket: TcpStream, activity: Arc<Activity>, timeout: Duration) -> Self {
        Self { socket, activity, patience: Patience::new(Some(timeout)), closing_since: None }
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer).map_ok(|()| self.activity.has_read())
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.socket).poll_write(context, bytes);
        let written = ready!(self.patience.watch(polled, context));
        self.activity.has_written();
        Poll::Ready(written.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.closing_since.is_none() {
            ready!(Pin::new(&mut self.socket).poll_shutdown(context))?;
            (self.closing_since, self.patience) = (Some(Instant::now()), Patience::new(Some(LINGER_PAUSE)));
        }
        let mut space = [0; 16 * 1024];
        // A WebSocket may only be half closed, and what still comes is its upstream's.
        while self.activity.lingers() && self.closing_since.is_some_and(|since| since.elapsed() < LINGER) {
            let mut buffer = ReadBuf::new(&mut space);
            let polled = Pin::new(&mut self.socket).poll_read(context, &mut buffer);
            if !matches!(ready!(self.patience.watch(polled, context)), Some(Ok(()))) || buffer.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Drops what the upstream no longer takes, so that an answer that it sent before closing is still read.
pub(super) struct UpstreamSocket(pub(super) TcpStream);

impl AsyncRead for UpstreamSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for UpstreamSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let is_closed =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset);
        Pin::new(&mut self.0)
            .poll_write(context, bytes)
            .map(|written| written.or_else(|error| if is_closed(&error) { Ok(bytes.len()) } else { Err(error) }))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
