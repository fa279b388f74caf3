//! Keeps the rules in force equal to the database's, and Redis's overrides too.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{database::Database, gateway::Gateway, rules::RuleSet};

const POLL: Duration = Duration::from_millis(500);
/// A connection that has gone silent is given up after this long.
const VERSION_TIMEOUT: Duration = Duration::from_secs(5);
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Reloader {
    /// With the version that was last loaded through it.
    database: Option<(Database, Vec<Value>)>,
    has_connected: bool,
    /// Why the last version could not be put in force.
    bad_rows: Option<String>,
}

impl Reloader {
    pub(crate) async fn run(mut self, gateway: Arc<Gateway>) {
        loop {
            let _ = timeout(POLL, gateway.edited.notified()).await;
            self.refresh(&gateway).await;
        }
    }

    /// Logs a problem when it begins and when it ends.
    pub(crate) async fn refresh(&mut self, gateway: &Gateway) {
        let problem =
            self.load_if_changed(gateway).await.err().map(|error| crate::describe(&error)).or(self.bad_rows.clone());
        let previous = gateway.database_problem.swap(problem.clone().map(Arc::new));
        match problem {
            Some(problem) if previous.as_deref() == Some(&problem) => {}
            Some(problem) if gateway.rules.load().is_some() => {
                tracing::error!("the last good rules stay in force: {problem}")
            }
            Some(problem) => tracing::error!("every request gets a 503 until the rules can be loaded: {problem}"),
            None if previous.is_some() => tracing::info!("the rules follow the database again"),
            None => {}
        }
    }

    async fn load_if_changed(&mut self, gateway: &Gateway) -> Result<()> {
        let (mut database, loaded) = match self.database.take() {
            Some(connected) => connected,
            None if self.has_connected => (gateway.database.connect().await?, Vec::new()),
            None => (gateway.database.open().await?, Vec::new()),
        };
        self.has_connected = true;
        // Read first: a change that slips in before the load is then loaded once more.
        let version = timeout(VERSION_TIMEOUT, database.version()).await.context("the database does not answer")??;
        if version != loaded {
            let records = timeout(LOAD_TIMEOUT, database.load()).await.context("the database does not answer")??;
            self.bad_rows = match RuleSet::compile(&records, gateway.last_resort.clone()) {
                Ok(rules) => {
                    tracing::info!(rules = rules.rules.len(), "loaded the rules");
                    for service in crate::rules::services_without_route(&records) {
                        tracing::warn!(service, "rules name a service that no route has, so they apply to nothing");
                    }
                    gateway.install(rules);
                    None
                }
                Err(error) => Some(error.to_string()),
            };
        }
        self.database = Some((database, version));
        Ok(())
    }
}

/// Writes the overrides again and again, so that they outlive a flush of Redis.
pub(crate) async fn publish_overrides(gateway: Arc<Gateway>) {
    loop {
        if let Some(rules) = gateway.rules.load_full() {
            // A gateway whose rules may be old only fills a gap: it must not undo what others know.
            let is_current = gateway.database_problem.load().is_none();
            // The limiter reports trouble with Redis itself.
            let _ = gateway.limiter.publish_overrides(&rules.overrides, is_current).await;
        }
        sleep(POLL).await;
    }
}
