//! The state of things: for the console, for probes and for Prometheus.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{Json, extract::State};
use http::StatusCode;
use metrics_exporter_prometheus::PrometheusHandle;
use ratelimit_runtime::Health;
use serde_json::{Value, json};

use crate::gateway::Gateway;

const SHOWN_CALLERS: usize = 10;

/// An outage of Redis or of the database leaves a gateway ready: it would hit every gateway at once.
pub(super) async fn readiness(State(gateway): State<Arc<Gateway>>) -> (StatusCode, &'static str) {
    if gateway.is_draining.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if gateway.rules.load().is_none() {
        (StatusCode::SERVICE_UNAVAILABLE, "no rules yet\n")
    } else if matches!(gateway.limiter.health(), Health::Misconfigured(_)) {
        (StatusCode::SERVICE_UNAVAILABLE, "Redis refuses the settings\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

pub(super) async fn status(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let (state, problem) = match gateway.limiter.health() {
        Health::InProcess => ("not used", None),
        Health::Shared => ("connected", None),
        Health::Outage(cause) | Health::Misconfigured(cause) => ("down", Some(cause)),
        _ => ("connecting", None),
    };
    let rules: Vec<_> = tallies(&gateway)
        .into_iter()
        .map(|(name, [passed, denied, shadowed])| json!({"name": &*name, "passed": passed, "denied": denied, "shadowed": shadowed}))
        .collect();
    let handler = |found: ratelimit_runtime::control::Announced| {
        json!({
            "service": found.limit.service_name(), "name": found.limit.name(), "variant": found.variant, "lock_num": found.lock_num,
            "processes": found.processes, "passed": found.passed, "denied": found.denied, "shadowed": found.shadowed,
        })
    };
    let handlers: Vec<_> = gateway.limiter.announcements().await.unwrap_or_default().into_iter().map(handler).collect();
    Json(json!({
        "redis": {"state": state, "problem": problem},
        "database": {"problem": gateway.database_problem.load().as_deref(), "loads": gateway.loads.load(Relaxed)},
        "rules": rules,
        "handlers": handlers,
        "most_denied": gateway.most_denied.top(SHOWN_CALLERS),
    }))
}

pub(super) fn metrics(gateway: &Gateway, recorder: &PrometheusHandle) -> String {
    for (rule, counts) in tallies(gateway) {
        for (outcome, count) in ["passed", "denied", "shadowed"].into_iter().zip(counts) {
            metrics::counter!("ratelimit_gateway_requests_total", "rule" => rule.to_string(), "outcome" => outcome)
                .absolute(count);
        }
    }
    metrics::gauge!("ratelimit_gateway_rules_current").set(u8::from(gateway.database_problem.load().is_none()));
    metrics::gauge!("ratelimit_gateway_store_ready").set(u8::from(gateway.limiter.health().is_ready()));
    recorder.render()
}

/// Of the rules that have seen a request.
fn tallies(gateway: &Gateway) -> Vec<(Arc<str>, [u64; 3])> {
    let rules = gateway.rules.load_full().unwrap_or_default();
    let used = rules.rules.iter().map(|rule| (rule, rule.tally.counts())).filter(|(_, counts)| *counts != [0; 3]);
    used.map(|(rule, counts)| (rule.name.clone(), counts)).collect()
}
