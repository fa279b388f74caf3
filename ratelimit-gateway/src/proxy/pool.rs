//! One worker's connections to the upstreams.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::Either;
use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::{
    body::Passing,
    sockets::UpstreamSocket,
    tls::Connectors,
    upstream::{Scheme, Upstream},
};
use crate::sync::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that is not used from one sweep to the next is closed.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
/// gRPC servers close a connection that is pinged more often.
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Pools(Mutex<HashMap<Arc<str>, Arc<Pool>>>);

#[derive(Default)]
pub(super) struct Pool {
    /// The most recently used last, each with whether it has been since the last sweep.
    idle: Mutex<Vec<(http1::SendRequest<Passing>, bool)>>,
    multiplexed: Mutex<Option<http2::SendRequest<Passing>>>,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Passing>, Arc<Pool>),
    Http2(http2::SendRequest<Passing>),
}

impl Sender {
    pub(super) fn send(
        &mut self,
        request: Request<Passing>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Passing>>>> + use<> {
        match self {
            Self::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Self::Http2(sender) => Either::Right(sender.try_send_request(request)),
        }
    }

    /// For the body of its response to hold. A connection that gave no response is not used again.
    pub(super) fn into_loan(self) -> Option<Loan> {
        if let Self::Http1(sender, pool) = self { Some(Loan { sender: Some(sender), pool }) } else { None }
    }
}

/// An HTTP/1 connection in use. Dropping it gives it back.
pub(super) struct Loan {
    sender: Option<http1::SendRequest<Passing>>,
    pool: Arc<Pool>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&self.pool.idle)
            .extend(self.sender.take().filter(|sender| !sender.is_closed()).map(|sender| (sender, true)));
    }
}

impl Pools {
    pub(super) fn of(&self, upstream: &Upstream) -> Arc<Pool> {
        let mut pools = lock(&self.0);
        match pools.get(&upstream.url) {
            Some(pool) => pool.clone(),
            None => pools.entry(upstream.url.clone()).or_default().clone(),
        }
    }

    pub(super) fn sweep(&self) {
        lock(&self.0).retain(|_, pool| {
            let mut idle = lock(&pool.idle);
            idle.retain_mut(|(_, was_used)| std::mem::take(was_used));
            !idle.is_empty()
                || Arc::strong_count(pool) > 1
                || lock(&pool.multiplexed).as_ref().is_some_and(|sender| !sender.is_closed())
        });
    }
}

impl Pool {
    pub(super) fn reuse(self: &Arc<Self>, is_http2: bool) -> Option<Sender> {
        if is_http2 {
            return lock(&self.multiplexed).clone().filter(http2::SendRequest::is_ready).map(Sender::Http2);
        }
        let mut idle = lock(&self.idle);
        // One that is not ready is closed, or is still finishing its last exchange.
        let Some(index) = idle.iter().rposition(|(sender, _)| sender.is_ready()) else {
            idle.retain(|(sender, _)| !sender.is_closed());
            return None;
        };
        Some(Sender::Http1(idle.remove(index).0, self.clone()))
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        upstream: &Upstream,
        is_http2: bool,
        connectors: &Connectors,
    ) -> Result<Sender> {
        let connect = async {
            let socket = TcpStream::connect((upstream.host(), upstream.port())).await?;
            socket.set_nodelay(true)?;
            let socket = UpstreamSocket(socket);
            if upstream.scheme != Scheme::Https {
                return self.handshake(socket, is_http2).await;
            }
            let connector = if is_http2 { &connectors.http2 } else { &connectors.http1 };
            self.handshake(connector.connect(upstream.host().to_owned().try_into()?, socket).await?, is_http2).await
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await.context("cannot connect in time")?
    }

    async fn handshake(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
    ) -> Result<Sender> {
        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).keep_alive_interval(HTTP2_PING_INTERVAL);
            let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            *lock(&self.multiplexed) = Some(sender.clone());
            return Ok(Sender::Http2(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1(sender, self.clone()))
    }
}
