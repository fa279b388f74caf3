//! The threads that serve the proxy's port. Each has its own runtime and its own upstream connections.

use std::{
    net::{SocketAddr, TcpStream},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::{interval, sleep},
};

use super::{Client, Settings, Worker, connection, headers, pool};
use crate::gateway::Gateway;

type Arrival = (TcpStream, SocketAddr, watch::Receiver<bool>);

/// Starts the workers, and hands them connections in turn until `draining` turns true.
pub(crate) fn serve(
    gateway: &Arc<Gateway>,
    settings: Settings,
    listener: std::net::TcpListener,
    count: NonZeroUsize,
    draining: watch::Receiver<bool>,
) -> Result<()> {
    let settings = Arc::new(settings);
    let mut inboxes = Vec::new();
    for _ in 0..count.get() {
        let (inbox, arrivals) = mpsc::unbounded_channel();
        let worker =
            Arc::new(Worker { gateway: gateway.clone(), settings: settings.clone(), pools: pool::Pools::default() });
        spawn_thread("worker", work(worker, arrivals))?;
        inboxes.push(inbox);
    }
    // Not on the main thread, which a large set of rules keeps busy while it loads.
    spawn_thread("acceptor", async move {
        match TcpListener::from_std(listener) {
            Ok(listener) => accept(listener, &inboxes, draining).await,
            Err(error) => tracing::error!(%error, "cannot listen"),
        }
    })
}

fn spawn_thread(name: &str, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(task))?;
    Ok(())
}

async fn accept(listener: TcpListener, inboxes: &[mpsc::UnboundedSender<Arrival>], draining: watch::Receiver<bool>) {
    let mut signal = draining.clone();
    for inbox in inboxes.iter().cycle() {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted.and_then(|(socket, peer)| Ok((socket.into_std()?, peer))),
            _ = signal.changed() => return,
        };
        match accepted {
            Ok((socket, peer)) => drop(inbox.send((socket, peer, draining.clone()))),
            Err(error) => {
                // Most often there are no file descriptors left, which only time mends.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Runs until the process ends: connections outlive the acceptor.
async fn work(worker: Arc<Worker>, mut arrivals: mpsc::UnboundedReceiver<Arrival>) {
    let mut sweep = interval(pool::SWEEP_INTERVAL);
    loop {
        tokio::select! {
            Some((socket, peer, draining)) = arrivals.recv() => {
                let Ok(socket) = socket.set_nodelay(true).and_then(|()| tokio::net::TcpStream::from_std(socket)) else { continue };
                let peer = peer.ip().to_canonical();
                let client = Client { worker: worker.clone(), peer, peer_text: headers::address_value(peer), draining };
                tokio::spawn(connection::serve(client, socket));
            }
            _ = sweep.tick() => worker.pools.sweep(),
        }
    }
}
