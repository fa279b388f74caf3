//! Looking at or resetting one caller's counter.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json,
    extract::{State, rejection::JsonRejection},
};
use http::StatusCode;
use ratelimit_runtime::{By, Key, KeyPart, Limit, Missing, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Error;
use crate::{
    gateway::Gateway,
    overrides,
    rules::{Source, parse_period},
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

pub(super) async fn peek(
    State(gateway): State<Arc<Gateway>>,
    body: Result<Json<Counter>, JsonRejection>,
) -> Result<Json<Value>, Error> {
    let (limit, readings, is_quota_known) = body?.resolve(&gateway).await?;
    let (key, usage) = in_use(&gateway, &limit, readings).await?;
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
    let (limit, readings, _) = counter.resolve(&gateway).await?;
    let (key, before) = in_use(&gateway, &limit, readings).await?;
    gateway.limiter.reset(limit.key(&key)).await.map_err(anyhow::Error::from)?;
    let id = format!("{} {} {key}", limit.service_name(), limit.name());
    // The reset has happened, and an incident may well include the database.
    let noted = async { gateway.database.connect().await?.note_reset(&id, before.limit() - before.remaining()).await };
    if let Err(error) = noted.await {
        tracing::warn!(counter = id, "a counter was reset, but that is not recorded: {}", crate::describe(&error));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// What is typed like an address may have been counted as one, or as text.
struct Readings {
    with_addresses: Key,
    as_text: Key,
}

/// The first reading, unless only the second has been used.
async fn in_use(gateway: &Gateway, limit: &Limit, readings: Readings) -> anyhow::Result<(Key, Usage)> {
    let look = async |key: Key| gateway.limiter.peek(limit.key(&key)).await.map(|usage| (key, usage));
    let is_used = |usage: Usage| usage.remaining() < usage.limit();
    let first = look(readings.with_addresses).await?;
    if is_used(first.1) || first.0 == readings.as_text {
        return Ok(first);
    }
    let second = look(readings.as_text).await?;
    Ok(if is_used(second.1) { second } else { first })
}

impl Counter {
    /// The limit, the caller, and whether the limit has its real quota.
    async fn resolve(&self, gateway: &Gateway) -> Result<(Limit, Readings, bool), Error> {
        let rules = gateway.rules()?;
        if let Some(name) = &self.rule {
            let found = rules
                .rules
                .iter()
                .find(|rule| *rule.name == **name)
                .and_then(|rule| Some((rule, rule.limits.as_ref()?)));
            let (rule, limits) =
                found.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "No rule of that name has a limit."))?;
            return Ok((limits.requests.clone(), self.readings(&limits.requests, 0, &rule.by)?, true));
        }
        let (Some(service), Some(name)) = (&self.service, &self.name) else {
            return Err(Error::unprocessable("Give `rule`, or `service` and `name`."));
        };
        let announced = gateway.limiter.announcements().await.map_err(anyhow::Error::from)?;
        let found = overrides::find(&announced, service, name, self.variant.as_deref())
            .map_err(|problem| Error::unprocessable(format!("`name` {problem}")))?;
        let given = self.lock_time.as_deref().filter(|text| !text.trim().is_empty()).map(parse_period).transpose();
        let given = given.map_err(|problem| Error::unprocessable(format!("`lock_time` {problem}")))?;
        let period = given.or(found.lock_time).ok_or_else(|| {
            Error::unprocessable("The code computes this limit's period: give `lock_time`, such as \"1m\".")
        })?;
        let lock_num = rules.overrides.iter().find_map(|entry| entry.lock_num_for(found)).or(found.lock_num);
        let limit = found.limit.clone().lock_time(period).lock_num(lock_num.unwrap_or(1 << 49));
        Ok((limit, self.readings(&found.limit, found.key_parts, &[])?, lock_num.is_some()))
    }

    fn readings(&self, limit: &Limit, key_parts: usize, sources: &[Source]) -> Result<Readings, Error> {
        let wanted: Vec<_> =
            limit.sources().iter().map(By::to_string).chain((0..key_parts).map(|_| "key".into())).collect();
        if self.values.len() != wanted.len() {
            return Err(Error::unprocessable(format!(
                "This counter takes {} values: {}",
                wanted.len(),
                wanted.join(", ")
            )));
        }
        // The console shows an IPv6 caller as its /64.
        let address = |text: &str| text.trim_end_matches("/64").parse::<IpAddr>().ok();
        let (mut with_addresses, mut as_text) = (Key::default(), Key::default());
        for (index, value) in self.values.iter().enumerate() {
            let (source, typed) = (limit.sources().get(index), value.trim());
            if source == Some(&By::Ip) {
                let address =
                    address(typed).ok_or_else(|| Error::unprocessable(format!("{value:?} is not an address.")))?;
                address.append_to(&mut with_addresses);
                address.append_to(&mut as_text);
                continue;
            }
            let text = sources.get(index).map_or_else(|| value.clone(), |source| source.normalise(value));
            text.append_to(&mut as_text);
            match (source, address(typed), typed.strip_prefix('~').and_then(address)) {
                (None, Some(address), _) => address.append_to(&mut with_addresses),
                (Some(_), _, Some(address)) => Missing(address).append_to(&mut with_addresses),
                _ => text.append_to(&mut with_addresses),
            }
        }
        Ok(Readings { with_addresses, as_text })
    }
}
