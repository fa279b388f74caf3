//! Headers that belong to one hop, and those that say who the client is.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Version,
    header::{self, Entry},
    uri::Authority,
};
use smallvec::SmallVec;

use super::Client;
use crate::request::Problem;

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// What a request asked of its connection, in headers that are not passed on as they came.
#[derive(Default)]
pub(super) struct Wishes {
    pub(super) is_websocket: bool,
    pub(super) is_grpc: bool,
    takes_trailers: bool,
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: SmallVec<[_; 2]> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in &names {
        headers.remove(name);
    }
}

/// RFC 9110, section 7.6.1.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "expect"
    )
}

/// `Connection` cannot name away a header that `is_vital`.
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap, is_vital: impl Fn(&str) -> bool) {
    let named = tokens(headers, &header::CONNECTION).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
    let named: SmallVec<[_; 2]> = named.filter_map(|token| HeaderName::from_bytes(token).ok()).collect();
    for name in named.into_iter().filter(|name| !is_vital(name.as_str())) {
        headers.remove(name);
    }
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    remove_where(headers, is_hop_by_hop);
}

/// gRPC-Web is ordinary HTTP.
pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    kind.strip_prefix(b"application/grpc").is_some_and(|suffix| !suffix.starts_with(b"-"))
}

/// Gives a request one `Host` and nothing of its connection, and joins the cookies that HTTP/2 splits.
pub(super) fn normalise<B>(request: &mut Request<B>, client_ip_header: &str) -> Result<Wishes, Problem> {
    const BAD_HOST: Problem = (StatusCode::BAD_REQUEST, "The request must have exactly one valid Host.");
    let (version, authority) = (request.version(), request.uri().authority().map(|host| host.as_str().parse()));
    let headers = request.headers_mut();
    if let Some(authority) = authority {
        headers.insert(header::HOST, authority.map_err(|_| BAD_HOST)?);
    }
    let mut hosts = headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let is_name = |host: &[u8]| {
        let is_allowed =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':' | b'[' | b']');
        !host.is_empty() && host.iter().all(is_allowed)
    };
    if !hosts.next().map_or(version == Version::HTTP_10, is_name) || hosts.next().is_some() {
        return Err(BAD_HOST);
    }

    let mut wishes = Wishes::default();
    if version == Version::HTTP_2 {
        if headers.get_all(header::COOKIE).iter().nth(1).is_some() {
            let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
            let joined = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]));
            headers.extend(joined.map(|joined| HeaderMap::from_iter([(header::COOKIE, joined)])).unwrap_or_default());
        }
        wishes.is_grpc = is_grpc(headers);
    }
    if headers.keys().any(|name| is_hop_by_hop(name.as_str())) {
        if tokens(headers, &header::TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked")) {
            return Err((StatusCode::NOT_IMPLEMENTED, "The only transfer coding that is taken is chunked."));
        }
        // Any other upgrade, such as h2c, would open a tunnel past the rules.
        wishes.is_websocket =
            has_token(headers, &header::UPGRADE, "websocket") && has_token(headers, &header::CONNECTION, "upgrade");
        wishes.takes_trailers = has_token(headers, &header::TE, "trailers");
        remove_hop_by_hop(headers, |name| name == "host" || name == client_ip_header || speaks_for_a_proxy(name));
    }
    Ok(wishes)
}

/// Whether an upstream could take this header for a proxy's word on the client or the URL.
fn speaks_for_a_proxy(name: &str) -> bool {
    if name.contains('_') {
        return speaks_for_a_proxy(&name.replace('_', "-"));
    }
    name.starts_with("x-forwarded")
        || matches!(
            name,
            "forwarded"
                | "x-real-ip"
                | "x-client-ip"
                | "client-ip"
                | "true-client-ip"
                | "cf-connecting-ip"
                | "fastly-client-ip"
                | "x-cluster-client-ip"
                | "x-original-url"
                | "x-rewrite-url"
        )
}

pub(super) fn add_forwarding(headers: &mut HeaderMap, client: &Client, caller: IpAddr, wishes: &Wishes) {
    let config = client.worker.gateway.limiter.config();
    if !config.trusted_proxies.contains(Some(client.peer)) {
        remove_where(headers, |name| speaks_for_a_proxy(name) || name == config.client_ip_header);
    }
    headers.reserve(4);
    let peer = &client.peer_text;
    match headers.entry(&FORWARDED_FOR) {
        Entry::Vacant(entry) => drop(entry.insert(peer.clone())),
        Entry::Occupied(mut entry) => {
            let hops: Vec<_> = entry.iter().chain([peer]).map(HeaderValue::as_bytes).collect();
            entry.insert(HeaderValue::from_bytes(&hops.join(&b", "[..])).unwrap_or_else(|_| peer.clone()));
        }
    }
    headers.insert(&REAL_IP, if caller == client.peer { peer.clone() } else { address_value(caller) });
    let scheme = if client.worker.settings.acceptor.is_some() { "https" } else { "http" };
    headers.entry(&FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    if let Some(host) = headers.get(header::HOST).cloned() {
        headers.entry(&FORWARDED_HOST).or_insert(host);
    }

    if wishes.is_websocket {
        ask_for_websocket(headers);
    } else if wishes.takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
}

pub(super) fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

pub(super) fn address_value(address: IpAddr) -> HeaderValue {
    address.to_string().parse().unwrap_or(HeaderValue::from_static("unknown"))
}

/// HTTP/2 carries the host in the URI.
pub(super) fn take_authority(headers: &mut HeaderMap) -> Option<Authority> {
    Authority::try_from(headers.remove(header::HOST)?.as_bytes()).ok()
}
