//! The keys through which services and gateways talk: overrides one way, reports the other.

use redis::{FromRedisValue, Pipeline, RedisResult, pipe};

use super::{RedisStore, connect, keys};

/// Every running gateway renews it.
const OVERRIDES_SECONDS: u64 = 400 * 86_400;
const WATCHED_SECONDS: u64 = 5;
/// A process that has been silent for this long is taken to be gone.
const REPORT_SECONDS: u64 = 40;

impl RedisStore {
    /// Stores the overrides, and asks the services for fresh reports.
    pub(crate) async fn publish(&self, overrides: String, replace: bool) -> Result<(), String> {
        let mut commands = pipe();
        commands
            .cmd("SET")
            .arg(self.key("overrides"))
            .arg(overrides)
            .arg("EX")
            .arg(OVERRIDES_SECONDS)
            .arg((!replace).then_some("NX"))
            .ignore();
        self.ask(commands.cmd("SET").arg(self.key("watched")).arg(1).arg("EX").arg(WATCHED_SECONDS).ignore()).await
    }

    /// The overrides, and whether a gateway is watching.
    pub(crate) async fn fetch(&self) -> Result<(Option<String>, bool), String> {
        let mut commands = pipe();
        let (overrides, watched): (_, Option<String>) =
            self.ask(commands.get(self.key("overrides")).get(self.key("watched"))).await?;
        Ok((overrides, watched.is_some()))
    }

    pub(crate) async fn report(&self, process: u64, report: String) -> Result<(), String> {
        let (now, key) = (self.server_seconds().await?, self.key("reports"));
        // Each process also clears away those that are gone, as there may be no gateway to do it.
        let seen = self.key("reported");
        let (gone,): (Vec<u64>,) =
            self.ask(pipe().zrangebyscore(&seen, "-inf", now.saturating_sub(REPORT_SECONDS))).await?;
        let mut commands = pipe();
        if !gone.is_empty() {
            commands.hdel(&key, &gone).zrem(&seen, &gone);
        }
        commands.hset(&key, process, report).zadd(&seen, process, now);
        let lifetime = REPORT_SECONDS as i64 * 1000;
        self.ask(commands.pexpire(&key, lifetime).pexpire(&seen, lifetime)).await
    }

    pub(crate) async fn reports(&self) -> Result<Vec<String>, String> {
        self.ask(pipe().hvals(self.key("reports"))).await.map(|(reports,)| reports)
    }

    async fn server_seconds(&self) -> Result<u64, String> {
        self.ask(pipe().cmd("TIME")).await.map(|((seconds, _),): ((u64, u64),)| seconds)
    }

    fn key(&self, name: &str) -> String {
        self.0.layout.internal("control", name).into()
    }

    /// Runs on the background thread, which owns the connection.
    async fn ask<T: FromRedisValue + Send + 'static>(&self, commands: &Pipeline) -> Result<T, String> {
        let (shared, commands, slot) = (self.0.clone(), commands.clone(), keys::slot(&self.key("")));
        let (answer, answered) = tokio::sync::oneshot::channel();
        crate::background::spawn(async move {
            shared.started().await;
            let exchange = async {
                let node =
                    shared.routes.load().node(slot).filter(|node| node.is_up()).cloned().ok_or_else(connect::closed)?;
                let mut board = shared.board.lock().await;
                // Taken out, so that a failure or a timeout drops it.
                let mut connection = match board.take().filter(|(endpoint, _)| *endpoint == node.endpoint) {
                    Some((_, connection)) => connection,
                    None => shared.connector.open(&node.endpoint, &shared.address.login).await?,
                };
                let reply = connect::drive(&mut connection.1, commands.query_async(&mut connection.0)).await?;
                *board = Some((node.endpoint.clone(), connection));
                RedisResult::Ok(reply)
            };
            drop(answer.send(connect::within(shared.connect_timeout(), exchange).await));
        });
        answered.await.unwrap_or_else(|_| Err(connect::closed())).map_err(|error| format!("Redis: {error}"))
    }
}
