//! `serve`.

use std::{
    net::TcpListener,
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::Args;
use ratelimit_runtime::Health;
use tokio::{sync::watch, time::timeout};

use crate::{
    admin,
    database::Location,
    gateway::Gateway,
    proxy::{self, Settings, Upstream, tls},
    reload::{Reloader, publish_overrides},
    rules::Route,
};

/// Connections that the system may hold until they are accepted.
const BACKLOG: u32 = 4096;

#[derive(Args)]
pub(super) struct Serve {
    /// Where the proxy listens; 0.0.0.0:8080 for every interface.
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: String,
    /// Where the console, the admin API, the metrics and the check endpoint are.
    #[arg(long, default_value = "127.0.0.1:8081", value_name = "ADDRESS")]
    admin_listen: String,
    /// Where requests go that no route matches. Rules can name it as the service "default".
    #[arg(long, value_name = "URL")]
    upstream: Option<Upstream>,
    /// Threads that serve requests [default: one for each core].
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// Serve HTTPS with this PEM certificate chain.
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key.
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Also trust this PEM certificate authority for https:// upstreams.
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// How long a client may take over a request's head, over a body that a rule reads, or between two pieces of another.
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "TIME")]
    client_timeout: Duration,
    /// How long an upstream may take to answer, or between two pieces of its answer.
    #[arg(long, default_value = "60s", value_parser = duration, value_name = "TIME")]
    upstream_timeout: Duration,
    /// How long requests under way may go on after SIGTERM.
    #[arg(long, default_value = "25s", value_parser = duration, value_name = "TIME")]
    drain_timeout: Duration,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(10)..=Duration::from_secs(30 * 86_400);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| range.contains(time))
        .ok_or("give a time from 10ms to 30d, such as 30s")
}

impl Serve {
    pub(super) async fn run(self, database: Location) -> Result<()> {
        let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
        let limiter = super::limiter()?;
        let settings = Settings {
            client_timeout: self.client_timeout,
            upstream_timeout: self.upstream_timeout,
            acceptor: self
                .tls_cert
                .zip(self.tls_key)
                .map(|(certificate, key)| tls::acceptor(&certificate, &key))
                .transpose()?,
            connectors: tls::connectors(self.upstream_ca.as_deref())?,
        };
        // An outage is not a reason to stay down, but settings that Redis refuses are.
        if let (Err(_), Health::Misconfigured(cause)) = (limiter.ready().await, limiter.health()) {
            bail!(cause);
        }
        let last_resort = self.upstream.map(|upstream| Arc::new(Route::last_resort(upstream)));
        let gateway = Arc::new(Gateway::new(limiter, database, last_resort));
        let mut reloader = Reloader::default();
        reloader.refresh(&gateway).await;

        let stop = stop_signal()?;
        let (admin_listener, listener) =
            (listen(&self.admin_listen, "--admin-listen").await?, listen(&self.listen, "--listen").await?);
        let (address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);
        admin::serve(&gateway, admin_listener, metrics.clone())?;
        let draining = watch::Sender::new(false);
        let workers = self.workers.or(std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
        proxy::serve(&gateway, settings, listener, workers, draining.subscribe())?;
        tracing::info!("the proxy is on {address}, and the console at http://{admin_address}/");

        tokio::select! {
            () = reloader.run(gateway.clone()) => {}
            () = publish_overrides(gateway.clone()) => {}
            () = crate::statistics::upkeep(metrics, &gateway.most_denied) => {}
            () = stop => tracing::info!("stopping: requests under way may finish"),
        }
        gateway.is_draining.store(true, Relaxed);
        draining.send_replace(true);
        if timeout(self.drain_timeout, draining.closed()).await.is_err() {
            tracing::warn!("--drain-timeout has passed: closing the connections that are left");
        }
        // The last releases of `concurrency` slots are still on their way to Redis.
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }
}

async fn listen(address: &str, option: &str) -> Result<TcpListener> {
    let bind = async {
        let address = tokio::net::lookup_host(address).await?.next().context("the name has no address")?;
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit it, so that a WebSocket whose client vanished comes to an end.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        anyhow::Ok(socket.listen(BACKLOG)?.into_std()?)
    };
    bind.await.with_context(|| format!("cannot listen on {address} ({option})"))
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
