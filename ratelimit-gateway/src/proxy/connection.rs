//! One client's connection: its protocol, and its end by a deadline or at shutdown.

use std::{convert::Infallible, pin::pin, sync::Arc};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use super::{
    Client,
    activity::{Activity, Stop},
    body::Passing,
    sockets::ClientSocket,
};

/// Bounds a request's head, and what is buffered of a body.
const MAX_BUFFER: usize = 128 * 1024;

pub(super) async fn serve(client: Client, socket: TcpStream) {
    let (settings, activity) = (client.worker.settings.clone(), Arc::<Activity>::default());
    let socket = ClientSocket::new(socket, activity.clone(), settings.client_timeout);
    match &settings.acceptor {
        None => speak(client, socket, activity).await,
        Some(acceptor) => {
            let secure = async {
                if let Ok(Ok(stream)) = timeout(settings.client_timeout, acceptor.accept(socket)).await {
                    speak(client, stream, activity).await;
                }
            };
            Box::pin(secure).await;
        }
    }
}

async fn speak(client: Client, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, activity: Arc<Activity>) {
    let (patience, mut draining, client) =
        (client.worker.settings.client_timeout, client.draining.clone(), Arc::new(client));
    let service = service_fn(|request: http::Request<_>| {
        let (client, exchange, mut request) = (client.clone(), activity.begin(), request.map(Passing::of_request));
        Box::pin(async move { Ok::<_, Infallible>(exchange.answer(client.respond(&mut request).await)) })
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_BUFFER);
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));

    // In a task of its own, so that a busy connection's wake-ups do not poll it.
    let mut watchdog = tokio::spawn({
        let activity = activity.clone();
        async move {
            tokio::select! {
                stop = activity.watch(patience) => stop,
                _ = draining.wait_for(|draining| *draining) => Stop::Idle,
            }
        }
    });
    tokio::select! {
        biased;
        _ = &mut connection => return watchdog.abort(),
        stop = &mut watchdog => match stop {
            Ok(Stop::Idle) => connection.as_mut().graceful_shutdown(),
            _ => return,
        },
    }
    // A client that never finishes its head would otherwise stay for good.
    tokio::select! {
        _ = connection => {}
        () = activity.until_done(patience) => {}
    }
}
