//! Which server has which slots, and keeping that true through failovers.

use std::{
    ops::RangeInclusive,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future;
use redis::{RedisResult, Value};

use super::{
    Shared,
    address::{Endpoint, Topology},
    connect::{self, Connection},
    keys::SLOTS,
    node::{Node, State},
};
use crate::background;

/// After a Sentinel failover the old primary takes writes for seconds, so silence is not waited for.
const POLL: Duration = Duration::from_millis(500);
const MIN_PAUSE: Duration = Duration::from_millis(50);

const MAX_ASKED: usize = 7;

pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=SLOTS - 1;

type Map = Vec<(RangeInclusive<u16>, Endpoint)>;

/// Sorted by slot.
#[derive(Default)]
pub(super) struct Routes(Vec<(RangeInclusive<u16>, Arc<Node>)>);

impl Routes {
    pub(super) fn node(&self, slot: u16) -> Option<&Arc<Node>> {
        let (slots, node) = self.0.get(self.0.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then_some(node)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.iter().map(|(_, node)| node)
    }
}

impl Shared {
    /// The node at `endpoint`, started if it is new.
    pub(super) fn node_at(self: &Arc<Self>, endpoint: &Endpoint) -> Arc<Node> {
        let mut nodes = crate::sync::lock(&self.nodes);
        nodes.entry(endpoint.clone()).or_insert_with(|| Node::start(self, endpoint.clone())).clone()
    }

    /// Sends calls by `map` from now on, and retires the nodes that it leaves out.
    pub(super) fn follow(self: &Arc<Self>, map: Map) {
        let routes = map.iter().map(|(slots, endpoint)| (slots.clone(), self.node_at(endpoint)));
        self.routes.store(Arc::new(Routes(routes.collect())));
        crate::sync::lock(&self.nodes).retain(|endpoint, node| {
            let is_wanted = !map.is_empty() && node.wanted_until.load(Relaxed) > self.clock.now();
            let stays = is_wanted || map.iter().any(|(_, mapped)| mapped == endpoint);
            if !stays && matches!(node.state.send_replace(State::Retired), State::Down { .. }) && !map.is_empty() {
                tracing::info!(server = %endpoint, "another Redis server has taken over: counting is shared again");
            }
            stays
        });
    }

    /// Asks the sentinels or the cluster for the map until the store is dropped.
    pub(super) async fn discover(self: Arc<Self>) {
        let mut informant = None;
        loop {
            let result = self.ask_anyone(&mut informant).await;
            if matches!(*self.discovery.borrow(), State::Retired) {
                return self.follow(Map::new());
            }
            match result {
                Ok(map) => {
                    self.follow(map);
                    self.discovery.send_if_modified(|state| {
                        if matches!(state, State::Down { .. }) {
                            tracing::info!("found the Redis servers: counting is shared again");
                        }
                        !matches!(state, State::Up | State::Retired) && {
                            *state = State::Up;
                            true
                        }
                    });
                }
                // The last map stays in force; its nodes report their own trouble.
                Err((endpoint, error)) => drop(self.discovery.send_if_modified(|state| {
                    let next = (!matches!(state, State::Up)).then(|| self.diagnose(state, &endpoint, &error));
                    next.flatten().map(|next| *state = next).is_some()
                })),
            }
            background::sleep(MIN_PAUSE).await;
            tokio::select! {
                () = self.look_again.notified() => {}
                () = background::sleep(POLL - MIN_PAUSE) => {}
            }
        }
    }

    /// Asks whoever answered last time; failing that, several at once. While a node is down, the
    /// majority decides: one that is cut off from its peers would name the dead primary for good.
    async fn ask_anyone(
        &self,
        informant: &mut Option<(Endpoint, Connection)>,
    ) -> Result<Map, (Endpoint, redis::RedisError)> {
        let has_doubts = self.routes.load().nodes().any(|node| matches!(*node.state.borrow(), State::Down { .. }));
        if let Some((endpoint, connection)) = informant.as_mut().filter(|_| !has_doubts)
            && let Ok(map) = connect::within(self.timeout, self.ask(endpoint, connection)).await
        {
            return Ok(map);
        }
        *informant = None;
        let mut endpoints = self.address.endpoints.clone();
        let mut login = &self.address.sentinel_login;
        if self.address.topology == Topology::Cluster {
            let known = crate::sync::lock(&self.nodes);
            endpoints.extend(known.keys().filter(|known| !self.address.endpoints.contains(known)).cloned());
            login = &self.address.login;
        }
        let start = crate::random::random() as usize % endpoints.len();
        endpoints.rotate_left(start);
        let attempts = endpoints.into_iter().take(MAX_ASKED).map(|endpoint| {
            Box::pin(async move {
                let attempt = async {
                    let mut connection = self.connector.open(&endpoint, login).await?;
                    Ok((self.ask(&endpoint, &mut connection).await?, connection))
                };
                match connect::within(self.connect_timeout(), attempt).await {
                    Ok((map, connection)) => Ok((map, (endpoint, connection))),
                    Err(error) => Err((endpoint, error)),
                }
            })
        });
        let (first, others) = future::select_ok(attempts).await?;
        let mut answers = vec![first];
        if has_doubts {
            let in_time = others.into_iter().map(|other| tokio::time::timeout(self.timeout.min(POLL), other));
            answers.extend(future::join_all(in_time).await.into_iter().flatten().flatten());
        }
        let votes = |index: &usize| answers.iter().filter(|(map, _)| *map == answers[*index].0).count();
        let (map, answered) = answers.swap_remove((0..answers.len()).max_by_key(votes).unwrap_or(0));
        *informant = Some(answered);
        Ok(map)
    }

    async fn ask(&self, asked: &Endpoint, connection: &mut Connection) -> RedisResult<Map> {
        if let Topology::Sentinel { master } = &self.address.topology {
            let command = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master).clone();
            let primary: Option<(String, u16)> = connect::query(connection, &command).await?;
            let (host, port) = primary.ok_or_else(|| connect::unexpected(connect::UNKNOWN_PRIMARY))?;
            return Ok(vec![(ALL_SLOTS, Endpoint::Tcp(host, port))]);
        }
        let ranges: Vec<Vec<Value>> = connect::query(connection, redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let mut map: Option<Map> = ranges.iter().map(|range| slot_range(range, asked)).collect();
        map.iter_mut().for_each(|map| map.sort_by_key(|(slots, _)| *slots.start()));
        map.filter(|map| !map.is_empty()).ok_or_else(|| connect::unexpected("the cluster has no map of its slots"))
    }
}

fn slot_range(range: &[Value], asked: &Endpoint) -> Option<(RangeInclusive<u16>, Endpoint)> {
    let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).ok();
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let host: Option<String> = redis::from_redis_value_ref(primary.first()?).ok()?;
    let endpoint = announced(&host.unwrap_or_default(), number(primary.get(1)?)?, asked);
    Some((number(first)?..=number(last)?, endpoint))
}

/// A cluster leaves the host out to mean "the one that you are talking to".
pub(super) fn announced(host: &str, port: u16, by: &Endpoint) -> Endpoint {
    match by {
        Endpoint::Tcp(own_host, _) if host.is_empty() => Endpoint::Tcp(own_host.clone(), port),
        _ => Endpoint::Tcp(host.into(), port),
    }
}
