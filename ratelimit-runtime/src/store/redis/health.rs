//! Telling whether a server works, and saying so once.

use std::{sync::atomic::Ordering, time::Duration};

use redis::{Cmd, RedisError, RedisResult, ServerErrorKind};

use super::{
    Shared,
    address::{Endpoint, Topology},
    connect::{self, Connection},
    job::Fault,
    keys::{self, SLOTS},
    node::{Node, State},
};
use crate::Health;

/// A connection takes several round trips, and perhaps a DNS lookup.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

impl Shared {
    pub(super) fn connect_timeout(&self) -> Duration {
        (self.timeout * 4).max(MIN_CONNECT_TIMEOUT)
    }

    pub(super) fn load_script(&self) -> Cmd {
        redis::cmd("SCRIPT").arg("LOAD").arg(&self.script).clone()
    }

    /// Loads the script and makes real writes: a replica or a full server still answers `PING`.
    pub(super) async fn probe(&self, connection: &mut Connection, node: &Node) -> RedisResult<()> {
        let hash = connect::query(connection, &self.load_script()).await?;
        self.script_hash.get_or_init(|| hash);
        let hash: String =
            connect::query(connection, redis::cmd("SCRIPT").arg("LOAD").arg(include_str!("lua/probe.lua"))).await?;
        // Keys of two slots make a server that is part of a cluster give itself away.
        let tags = if self.address.topology == Topology::Cluster { [self.tag_on(node); 2] } else { [0, 1] };
        let keys = [self.layout.internal(tags[0], "probe"), self.layout.internal(tags[1], "probe-slots")];
        match connect::query::<()>(connection, redis::cmd("EVALSHA").arg(hash).arg(2).arg(&*keys[0]).arg(&*keys[1]))
            .await
        {
            Err(error) if error.kind() == ServerErrorKind::CrossSlot.into() => {
                Err(connect::unexpected(connect::IS_CLUSTER))
            }
            Err(error) if error.redirect_node().is_some() || error.kind() == ServerErrorKind::TryAgain.into() => Ok(()),
            result => result,
        }
    }

    /// A hash tag in a slot that `node` serves, if it serves any.
    fn tag_on(&self, node: &Node) -> u16 {
        let routes = self.routes.load();
        let is_there =
            |tag: &u16| routes.node(keys::slot(&tag.to_string())).is_some_and(|other| other.endpoint == node.endpoint);
        (0..SLOTS).find(is_there).unwrap_or(0)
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
