//! The rules without the proxy, for nginx's `auth_request` and for forward auth.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use crate::{
    cors::allow_page_to_read,
    gateway::{Gateway, Refusal, refusal},
    request::Request,
};

pub(super) async fn check(State(gateway): State<Arc<Gateway>>, uri: Uri, mut headers: HeaderMap) -> Response {
    let has_parameter = |wanted: &str| {
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).any(|(name, _)| name == wanted)
    };
    if !has_parameter("token") {
        // It held our token, and not anything of the client's.
        headers.remove(header::AUTHORIZATION);
    }
    let origin = headers.get(header::ORIGIN).cloned();
    let mut response = match decide(&gateway, headers).await {
        Ok(response) => return response,
        Err(refusal) => refusal.map(Body::from),
    };
    allow_page_to_read(response.headers_mut(), origin);
    // nginx takes any refusal but 401 and 403 for a failure.
    if has_parameter("nginx") {
        let status = std::mem::replace(response.status_mut(), StatusCode::FORBIDDEN);
        response.headers_mut().insert("x-ratelimit-status", status.as_u16().into());
    }
    response
}

async fn decide(gateway: &Gateway, mut headers: HeaderMap) -> Result<Response, Refusal> {
    let incomplete = || {
        let detail = "The proxy must send X-Forwarded-Method, X-Forwarded-Uri, X-Forwarded-Host and X-Forwarded-For.";
        refusal((StatusCode::BAD_REQUEST, detail))
    };
    let mut take = |name: &str| Some(String::from_utf8_lossy(headers.remove(name)?.as_bytes()).into_owned());
    let [Some(method), Some(target), Some(host)] =
        ["x-forwarded-method", "x-forwarded-uri", "x-forwarded-host"].map(&mut take)
    else {
        return Err(incomplete());
    };
    let method: Method = method.parse().map_err(|_| incomplete())?;
    let peer = take_last_hop(&mut headers).ok_or_else(incomplete)?;

    let rules = gateway.rules()?;
    let target = target.split('#').next().unwrap_or_default();
    let mut request = Request::new(&method, &host, target, &headers, peer).map_err(refusal)?;
    let matched = rules.applying(&request);
    request.body = matched.body_parameters(&HeaderMap::new(), request.query, &bytes::Bytes::new()).map_err(refusal)?;
    let permit = gateway.decide(&matched.rules, &request).await?;
    // How the request will end is not known here, so nothing is refunded.
    let mut response = StatusCode::OK.into_response();
    permit.write_headers(response.headers_mut());
    Ok(response)
}

/// The asking proxy's own peer, which it appended. That leaves the headers as the proxy got them.
fn take_last_hop(headers: &mut HeaderMap) -> Option<std::net::IpAddr> {
    let lines: Vec<_> =
        headers.get_all("x-forwarded-for").iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    let hops = lines.join(",");
    let (earlier, last) = hops.rsplit_once(',').unwrap_or(("", &hops));
    let peer = last.trim().parse().ok()?;
    match HeaderValue::from_str(earlier).ok().filter(|earlier| !earlier.is_empty()) {
        Some(earlier) => headers.insert("x-forwarded-for", earlier),
        None => headers.remove("x-forwarded-for"),
    };
    // Traefik adds this too, with the same address.
    if headers.get("x-real-ip").is_some_and(|real| real == last.trim()) {
        headers.remove("x-real-ip");
    }
    Some(peer)
}
