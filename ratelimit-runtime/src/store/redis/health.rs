//! Telling whether a server works, and saying so once.

use std::{sync::atomic::Ordering, time::Duration};

use redis::{Cmd, RedisError, RedisResult, ServerErrorKind};

use super::{
    Shared,
    address::{Endpoint, Topology},
    batch::Batch,
    connect::{self, Connection},
    job::{Action, Fault, Item},
    keys::{self, SLOTS},
    node::{Node, State},
};
use crate::{Health, Limit, store::Receipt};

/// A first connection may need a DNS lookup and a TLS handshake.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

impl Shared {
    pub(super) fn connect_timeout(&self) -> Duration {
        self.timeout.max(MIN_CONNECT_TIMEOUT)
    }

    pub(super) fn load_script(&self) -> Cmd {
        redis::cmd("SCRIPT").arg("LOAD").arg(&self.source).clone()
    }

    /// Loads the script and makes a real charge: a replica or a full server still answers `PING`.
    pub(super) async fn probe(&self, connection: &mut Connection, node: &Node) -> RedisResult<()> {
        connect::query::<()>(connection, &self.load_script()).await?;

        let limit = Limit::new("probe").lock_time(Duration::from_secs(1)).lock_num(1 << 40);
        let charge = limit.charge();
        let item = |key| Item::new(Receipt { redis_key: Some(key), ..Receipt::new(&charge, charge.id(), 0) });
        // Keys of two slots make a server that is part of a cluster give itself away.
        let items = match self.address.topology {
            Topology::Cluster => vec![item(self.key_on(node))],
            _ => (0..2).map(|tag| item(self.layout.internal(tag, "probe"))).collect(),
        };
        let batch = Batch::new(vec![self.job(Action::Charge, items, None, 0)], &self.slot_ids);
        match connect::query::<()>(connection, &batch.command(self.script.get_hash())).await {
            Err(error) if error.kind() == ServerErrorKind::CrossSlot.into() => {
                Err(connect::unexpected(connect::IS_CLUSTER))
            }
            Err(error) if error.redirect_node().is_some() => Ok(()),
            result => result,
        }
    }

    /// A key in a slot that `node` serves, if it serves any.
    fn key_on(&self, node: &Node) -> Box<str> {
        let routes = self.routes.load();
        let is_it = |other: &std::sync::Arc<Node>| other.endpoint == node.endpoint;
        let tries = if routes.nodes().any(is_it) { SLOTS } else { 0 };
        let mut keys = (0..tries).map(|tag| self.layout.internal(tag, "probe"));
        keys.find(|key| routes.node(keys::slot(key)).is_some_and(is_it))
            .unwrap_or_else(|| self.layout.internal(0, "probe"))
    }

    /// The state that `error` leads to from `state`, if that is news. News is logged.
    pub(super) fn diagnose(&self, state: &State, server: &Endpoint, error: &RedisError) -> Option<State> {
        let refused = connect::is_refusal(error);
        match state {
            State::Retired => return None,
            State::Down { refused: already, .. } if *already || !refused => return None,
            _ => {}
        }
        let cause: std::sync::Arc<str> = format!("Redis at {server}: {error}").into();
        let mut fault = Fault::Outage;
        if !refused {
            tracing::warn!(%server, %error, "Redis is out of reach: limits follow `on_outage` until it is back");
        } else if self.has_worked.load(Ordering::Relaxed) {
            tracing::error!(%server, %error, "Redis now refuses us: limits follow `on_outage` until that is mended");
        } else {
            tracing::error!(%server, %error, "Redis refuses RATELIMIT_REDIS_URL: limited calls are rejected");
            fault = Fault::Refused(format!("RATELIMIT_REDIS_URL: {cause}").into());
        }
        Some(State::Down { fault, cause, refused })
    }

    pub(super) fn health(&self) -> Health {
        let routes = self.routes.load();
        let states = routes.nodes().map(|node| node.state.borrow().clone()).chain([self.discovery.borrow().clone()]);
        let mut health = Health::Shared;
        for state in states {
            match state {
                State::Down { fault: Fault::Refused(cause), .. } => return Health::Misconfigured(cause.to_string()),
                State::Down { cause, .. } => return Health::Outage(cause.to_string()),
                State::Starting => health = Health::Connecting,
                State::Up | State::Retired => {}
            }
        }
        health
    }

    /// Waits until every first connection has succeeded or failed.
    pub(super) async fn started(&self) {
        let has_started = |state: &State| !matches!(state, State::Starting);
        let _ = self.discovery.subscribe().wait_for(has_started).await;
        for node in self.routes.load_full().nodes() {
            node.until(has_started).await;
        }
    }
}
