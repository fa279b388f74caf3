//! A request as the rules see it, under every spelling that an upstream might accept.

mod body;
mod parameters;
pub(crate) mod path;

use std::net::IpAddr;

pub(crate) use body::{MAX_BODY, body_parameters};
use http::{HeaderMap, HeaderName, Method, StatusCode, header};
pub(crate) use parameters::{Parameters, canonical_query};
use path::Path;
use ratelimit_runtime::{
    By,
    web::{RequestView, Values},
};

/// Longer request targets are refused, as most servers refuse them.
const MAX_TARGET: usize = 16 * 1024;

/// Headers by which frameworks let a request pose as another method.
static METHOD_OVERRIDES: [HeaderName; 3] = [
    HeaderName::from_static("x-http-method-override"),
    HeaderName::from_static("x-http-method"),
    HeaderName::from_static("x-method-override"),
];

/// Why a request cannot be judged or served: the status and the reason.
pub(crate) type Problem = (StatusCode, &'static str);

pub(crate) struct Request<'a> {
    pub(crate) method: &'a Method,
    /// As it was sent: perhaps with capitals or a port.
    pub(crate) host: &'a str,
    pub(crate) path: Path<'a>,
    pub(crate) query: &'a str,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) peer: IpAddr,
    /// Empty unless a rule reads the body.
    pub(crate) body: Parameters<'static>,
    /// A browser's CORS preflight.
    pub(crate) is_preflight: bool,
}

impl<'a> Request<'a> {
    /// `target` is a path, perhaps with a query.
    pub(crate) fn new(
        method: &'a Method,
        host: &'a str,
        target: &'a str,
        headers: &'a HeaderMap,
        peer: IpAddr,
    ) -> Result<Self, Problem> {
        if target.len() > MAX_TARGET {
            return Err((StatusCode::URI_TOO_LONG, "The URL is longer than 16 KiB."));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if !path.starts_with('/') {
            return Err((StatusCode::BAD_REQUEST, "The request's path must start with a slash."));
        }
        let is_preflight = method == Method::OPTIONS
            && headers.contains_key(header::ORIGIN)
            && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
            && headers.get(header::CONTENT_LENGTH).is_none_or(|length| length == "0")
            && !METHOD_OVERRIDES.iter().any(|name| headers.contains_key(name));
        Ok(Self {
            method,
            host,
            path: Path::new(path),
            query,
            headers,
            peer,
            body: Parameters::default(),
            is_preflight,
        })
    }

    /// Whether an upstream could treat the request as having this method.
    pub(crate) fn may_be(&self, method: &str) -> bool {
        let overrides =
            METHOD_OVERRIDES.iter().flat_map(|name| self.headers.get_all(name)).map(|value| value.as_bytes());
        let in_query = if self.method == Method::POST {
            Parameters::parse(self.query.as_bytes()).values("_method")
        } else {
            Values::new()
        };
        let mut claimed = std::iter::once(self.method.as_str().as_bytes())
            .chain(overrides)
            .chain(in_query.iter().map(|value| &**value));
        claimed.any(|claimed| {
            claimed.eq_ignore_ascii_case(method.as_bytes()) || method == "GET" && claimed.eq_ignore_ascii_case(b"HEAD")
        })
    }
}

impl RequestView for Request<'_> {
    fn peer(&self) -> Option<IpAddr> {
        Some(self.peer)
    }

    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        // Comparing a few names beats parsing one to look it up.
        self.headers.iter().filter(move |(found, _)| found.as_str() == name).map(|(_, value)| value.as_bytes())
    }

    fn query(&self) -> &str {
        self.query
    }

    fn parameter(&self, _: &By) -> Values<'_> {
        Values::new()
    }
}
