//! Explaining a request, and looking at or resetting one caller's counter.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json,
    extract::{State, rejection::JsonRejection},
};
use http::StatusCode;
use ratelimit_runtime::{By, Key, KeyPart, Limit};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Error;
use crate::{
    explain::{Explanation, Question},
    gateway::Gateway,
    overrides,
    rules::{RuleSet, Source},
};

/// A rule's counter, or an annotated limit's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Counter {
    rule: Option<String>,
    service: Option<String>,
    name: Option<String>,
    variant: Option<String>,
    /// For a limit whose code computes its period.
    lock_time: Option<String>,
    /// One for each source in `by`, and then for each part of `key`.
    #[serde(default)]
    values: Vec<String>,
}

fn rules(gateway: &Gateway) -> Result<Arc<RuleSet>, Error> {
    gateway
        .rules
        .load_full()
        .ok_or_else(|| Error::new(StatusCode::SERVICE_UNAVAILABLE, "The rules are not loaded yet."))
}

pub(super) async fn explain(
    State(gateway): State<Arc<Gateway>>,
    body: Result<Json<Question>, JsonRejection>,
) -> Result<Json<Explanation>, Error> {
    let explained = crate::explain::explain(&*rules(&gateway)?, gateway.limiter, &body?.0).await;
    explained.map(Json).map_err(|error| Error::bad_request(error.to_string()))
}

pub(super) async fn peek(
    State(gateway): State<Arc<Gateway>>,
    body: Result<Json<Counter>, JsonRejection>,
) -> Result<Json<Value>, Error> {
    let (limit, key, is_quota_known) = body?.resolve(&gateway).await?;
    let usage = gateway.limiter.peek(limit.key(&key)).await.map_err(anyhow::Error::from)?;
    let known = |calls: u64| is_quota_known.then_some(calls);
    Ok(Json(json!({
        "caller": key.to_string(),
        "used": usage.limit() - usage.remaining(),
        "limit": known(usage.limit()),
        "remaining": known(usage.remaining()),
        "reset_seconds": usage.reset_after().as_secs_f64().ceil(),
    })))
}

pub(super) async fn reset(
    State(gateway): State<Arc<Gateway>>,
    body: Result<Json<Counter>, JsonRejection>,
) -> Result<StatusCode, Error> {
    let Json(counter) = body?;
    let (limit, key, _) = counter.resolve(&gateway).await?;
    let before = gateway.limiter.peek(limit.key(&key)).await.map_err(anyhow::Error::from)?;
    gateway.limiter.reset(limit.key(&key)).await.map_err(anyhow::Error::from)?;
    let id = format!("{} {} {key}", limit.service_name(), limit.name());
    // The reset has happened, and an incident may well include the database.
    let noted = async { gateway.database.connect().await?.note_reset(&id, before.limit() - before.remaining()).await };
    if let Err(error) = noted.await {
        tracing::warn!(counter = id, "a counter was reset, but that is not recorded: {}", crate::describe(&error));
    }
    Ok(StatusCode::NO_CONTENT)
}

impl Counter {
    /// The limit, the caller, and whether the limit has its real quota.
    async fn resolve(&self, gateway: &Gateway) -> Result<(Limit, Key, bool), Error> {
        let rules = rules(gateway)?;
        if let Some(name) = &self.rule {
            let found = rules
                .rules
                .iter()
                .find(|rule| *rule.name == **name)
                .and_then(|rule| Some((rule, rule.limits.as_ref()?)));
            let (rule, limits) =
                found.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "No rule of that name has a limit."))?;
            return Ok((limits.requests.clone(), self.key(&limits.requests, 0, &rule.by)?, true));
        }
        let (Some(service), Some(name)) = (&self.service, &self.name) else {
            return Err(Error::bad_request("Give `rule`, or `service` and `name`."));
        };
        let announced = gateway.limiter.announcements().await.map_err(anyhow::Error::from)?;
        let found = overrides::find(&announced, service, name, self.variant.as_deref())
            .map_err(|problem| Error::bad_request(format!("`name` {problem}")))?;
        let given = self.lock_time.as_deref().and_then(|text| humantime::parse_duration(text).ok());
        let period = given.or(found.lock_time).ok_or_else(|| {
            Error::bad_request("The code computes this limit's period: give `lock_time`, such as \"1m\".")
        })?;
        let lock_num = rules.overrides.iter().find_map(|entry| entry.lock_num_for(found)).or(found.lock_num);
        let limit = found.limit.clone().lock_time(period).lock_num(lock_num.unwrap_or(1 << 49));
        Ok((limit, self.key(&found.limit, found.key_parts, &[])?, lock_num.is_some()))
    }

    fn key(&self, limit: &Limit, key_parts: usize, sources: &[Source]) -> Result<Key, Error> {
        let wanted: Vec<_> =
            limit.sources().iter().map(By::to_string).chain((0..key_parts).map(|_| "key".into())).collect();
        if self.values.len() != wanted.len() {
            return Err(Error::bad_request(format!(
                "This counter takes {} values: {}",
                wanted.len(),
                wanted.join(", ")
            )));
        }
        let mut key = Key::default();
        for (index, value) in self.values.iter().enumerate() {
            // The console shows an IPv6 caller as its /64.
            let address = value.trim().trim_end_matches("/64").parse::<IpAddr>();
            match (limit.sources().get(index), address) {
                (Some(By::Ip) | None, Ok(address)) => address.append_to(&mut key),
                (Some(By::Ip), Err(_)) => return Err(Error::bad_request(format!("{value:?} is not an address."))),
                _ => sources
                    .get(index)
                    .map_or_else(|| value.clone(), |source| source.normalise(value))
                    .append_to(&mut key),
            }
        }
        Ok(key)
    }
}
