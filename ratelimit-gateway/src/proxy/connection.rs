//! One client's connection: its protocol, its deadlines, and its end at shutdown.

use std::{
    convert::Infallible,
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{Client, body::Patience};

/// Longer than the 60 s for which balancers keep a connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// Bounds a request's head, and what is buffered of a body.
const MAX_BUFFER: usize = 128 * 1024;

#[derive(Default)]
struct Activity {
    /// Requests so far.
    begun: AtomicU64,
    ended: AtomicU64,
    /// No byte has come since the last response.
    is_resting: AtomicBool,
}

/// Lives from a request's head to its response's last byte.
struct Exchange(Arc<Activity>);

impl Drop for Exchange {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
        self.0.is_resting.store(true, Relaxed);
    }
}

pub(super) async fn serve(client: Client, socket: TcpStream) {
    let (settings, activity) = (client.worker.settings.clone(), Arc::<Activity>::default());
    let socket = Watched { socket, activity: activity.clone(), writing: Patience::new(Some(settings.client_timeout)) };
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
    let service = service_fn(|request| {
        activity.begun.fetch_add(1, Relaxed);
        let (client, exchange) = (client.clone(), Exchange(activity.clone()));
        Box::pin(async move {
            let keep_to_the_end = move |error| {
                let _ = &exchange;
                error
            };
            Ok::<_, Infallible>(client.respond(request).await.map(|body| body.map_err(keep_to_the_end)))
        })
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // One write of a copied response is cheaper than a vectored one of its pieces.
    builder.http1().max_buf_size(MAX_BUFFER).writev(false);
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));

    // In a task of its own, so that a busy connection's wake-ups do not poll it.
    let mut watchdog = tokio::spawn({
        let activity = activity.clone();
        async move {
            tokio::select! {
                () = until_idle(&activity, patience) => {}
                _ = draining.wait_for(|draining| *draining) => {}
            }
        }
    });
    tokio::select! {
        biased;
        _ = &mut connection => return watchdog.abort(),
        _ = &mut watchdog => connection.as_mut().graceful_shutdown(),
    }
    // A client that never finishes its head would otherwise stay for good.
    tokio::select! {
        _ = connection => {}
        () = until_done(&activity, patience) => {}
    }
}

/// Returns when no request has been under way for too long. One timer serves every request.
async fn until_idle(activity: &Activity, patience: Duration) {
    let (step, mut idle, mut seen) = (patience / 4, Duration::ZERO, 0);
    loop {
        sleep(step).await;
        let begun = activity.begun.load(Relaxed);
        idle = if begun == seen && begun == activity.ended.load(Relaxed) { idle + step } else { Duration::ZERO };
        seen = begun;
        if idle >= if activity.is_resting.load(Relaxed) { patience.max(KEEP_ALIVE) } else { patience } {
            return;
        }
    }
}

/// Returns once the requests under way have ended, and their last bytes have had time to leave.
async fn until_done(activity: &Activity, patience: Duration) {
    while activity.begun.load(Relaxed) != activity.ended.load(Relaxed) {
        sleep(Duration::from_millis(100)).await;
    }
    sleep(if activity.is_resting.load(Relaxed) { patience } else { patience.min(Duration::from_secs(1)) }).await;
}

/// A socket that notes when bytes come, and fails a write that the client does not take in time.
struct Watched {
    socket: TcpStream,
    activity: Arc<Activity>,
    writing: Patience,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket)
            .poll_read(context, buffer)
            .map_ok(|()| self.activity.is_resting.store(false, Relaxed))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.writing
            .watch(polled, context)
            .map(|written| written.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
