//! The admin port: the console, its JSON API, metrics, health, and the check endpoint.

mod check;
mod counters;
mod editing;
mod error;
mod explain;
mod status;

use std::sync::Arc;

use anyhow::{Result, bail};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodRouter, any, get, post, put},
};
use error::Error;
use http::{HeaderValue, StatusCode, header};
use metrics_exporter_prometheus::PrometheusHandle;
use sha2::{Digest, Sha256};

use crate::gateway::Gateway;

const TOKEN_VARIABLE: &str = "RATELIMIT_ADMIN_TOKEN";
/// Enough for a rule with a list of several hundred thousand entries.
const MAX_BODY: usize = 16 << 20;

/// Serves the port in tasks of the current runtime.
pub(crate) fn serve(gateway: &Arc<Gateway>, listener: std::net::TcpListener, metrics: PrometheusHandle) -> Result<()> {
    let protected = Router::new()
        .route("/api/status", get(status::status))
        .route("/api/changes", get(editing::changes))
        .route("/api/explain", post(explain::explain))
        .route("/api/counter", post(counters::peek))
        .route("/api/counter/reset", post(counters::reset))
        .route("/api/{collection}", get(editing::list).post(editing::create))
        .route("/api/{collection}/{id}", put(editing::replace).get(editing::show).delete(editing::delete))
        .route("/api/openapi.json", file("application/json", include_str!("openapi.json")))
        .route("/metrics", get(async move |State(gateway): State<Arc<Gateway>>| status::metrics(&gateway, &metrics)))
        .route("/check", any(check::check))
        .layer(middleware::from_fn_with_state(Sha256::digest(token()?).into(), require_token));
    let open = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(status::readiness))
        .route("/", file("text/html; charset=utf-8", include_str!("../../console/index.html")))
        .route("/console.css", file("text/css", include_str!("../../console/console.css")))
        .route("/console.js", file("text/javascript", include_str!("../../console/console.js")))
        .route("/dom.js", file("text/javascript", include_str!("../../console/dom.js")))
        .route("/editor.js", file("text/javascript", include_str!("../../console/editor.js")));
    let app = open.merge(protected).layer(DefaultBodyLimit::max(MAX_BODY)).layer(middleware::map_response(harden));

    let listener = tokio::net::TcpListener::from_std(listener)?;
    tokio::spawn(axum::serve(listener, app.with_state(gateway.clone())).into_future());
    Ok(())
}

fn file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Gateway>> {
    get(([(header::CONTENT_TYPE, content_type)], text))
}

fn token() -> Result<String> {
    match std::env::var(TOKEN_VARIABLE).as_deref().map(str::trim) {
        Ok(token) if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.into()),
        Err(std::env::VarError::NotPresent) => {
            let mut bytes = [0; 16];
            getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot make an admin token: {error}"))?;
            let token = hex::encode(bytes);
            // Not through the log, which a filter could silence.
            eprintln!("{TOKEN_VARIABLE} is not set. The admin token of this run: {token}");
            Ok(token)
        }
        _ => bail!("{TOKEN_VARIABLE} must be ASCII text without spaces; unset it to have one made"),
    }
}

/// Digests are compared, so that the time taken tells nothing about the token.
async fn require_token(State(expected): State<[u8; 32]>, request: Request, next: Next) -> Response {
    let authorization =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer =
        authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim().into());
    // A proxy that asks for a check passes on its client's `Authorization`, so it has another way.
    let query = request.uri().query().filter(|_| request.uri().path() == "/check").unwrap_or_default();
    let in_query = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "token").map(|(_, token)| token);
    if [bearer, in_query].into_iter().flatten().any(|token| Sha256::digest(token.as_bytes())[..] == expected) {
        return next.run(request).await;
    }
    let error = Error::new(StatusCode::UNAUTHORIZED, "Send the admin token as `Authorization: Bearer TOKEN`.");
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

async fn harden(mut response: Response) -> Response {
    let policy = "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
