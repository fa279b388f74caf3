//! The rejection response and the `X-RateLimit-*` headers.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::HeldBody;
use crate::{Config, Limiter, Permit, Reason, RefundOn, Rejected, Usage, clock::micros};

/// A rejection as either framework can send it.
pub type Response = http::Response<Vec<u8>>;

pub(crate) type Responder = Arc<dyn Fn(&Rejected, Response) -> Response + Send + Sync>;

pub(super) const HEADER_NAMES: [&str; 3] = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];

/// A response's headers. actix-web and axum have different types for them.
pub(super) trait Headers {
    /// Of the header at this index of [`HEADER_NAMES`].
    fn value(&self, index: usize) -> Option<&[u8]>;
    fn set(&mut self, index: usize, value: u64);
}

/// Implements [`Headers`] for the `HeaderMap` of either major version of `http`.
macro_rules! headers {
    ($map:ty, $name:ty) => {
        const _: () = {
            use $crate::web::response::{HEADER_NAMES, Headers};
            static NAMES: [$name; 3] = [
                <$name>::from_static(HEADER_NAMES[0]),
                <$name>::from_static(HEADER_NAMES[1]),
                <$name>::from_static(HEADER_NAMES[2]),
            ];

            impl Headers for $map {
                fn value(&self, index: usize) -> Option<&[u8]> {
                    // Comparing a response's few names beats hashing one.
                    self.iter().find(|(name, _)| **name == NAMES[index]).map(|(_, value)| value.as_bytes())
                }

                fn set(&mut self, index: usize, value: u64) {
                    self.insert(NAMES[index].clone(), value.into());
                }
            }
        };
    };
}
#[cfg(feature = "actix")]
pub(super) use headers;

headers!(HeaderMap, HeaderName);

impl Config {
    /// Replaces the response to every rejected request. `respond` also gets the usual one to edit.
    ///
    /// ```
    /// let config = ratelimit_runtime::Config::default().on_rejection(|rejected, mut response| {
    ///     response.headers_mut().insert("content-type", "text/plain; charset=utf-8".parse().unwrap());
    ///     response.map(|_| rejected.message().into())
    /// });
    /// ```
    #[must_use]
    pub fn on_rejection(mut self, respond: impl Fn(&Rejected, Response) -> Response + Send + Sync + 'static) -> Self {
        self.responder = Some(Arc::new(respond));
        self
    }
}

impl Rejected {
    /// 429, 503 or 400: see [`Reason`].
    pub fn status(&self) -> StatusCode {
        match self.reason() {
            Reason::OverLimit => StatusCode::TOO_MANY_REQUESTS,
            Reason::TooManyValues => StatusCode::BAD_REQUEST,
            Reason::Outage | Reason::Overloaded | Reason::Misconfigured => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// An `application/problem+json` response (RFC 9457).
pub fn problem(status: StatusCode, detail: &str) -> Response {
    let mut body = Vec::with_capacity(96 + detail.len());
    let title = status.canonical_reason().unwrap_or_default();
    for piece in [r#"{"type":"about:blank","title":""#, title, r#"","status":"#, status.as_str(), r#","detail":"#] {
        body.extend_from_slice(piece.as_bytes());
    }
    // Writing a string to a `Vec` cannot fail.
    let _ = serde_json::to_writer(&mut body, detail);
    body.push(b'}');

    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    response
}

impl Limiter {
    /// The response to a rejected request.
    pub fn response(&self, rejected: &Rejected) -> Response {
        self.response_with(rejected, rejected.status())
    }

    /// The same under another status.
    pub fn response_with(&self, rejected: &Rejected, status: StatusCode) -> Response {
        let mut response = problem(status, rejected.message());
        if let Some(retry) = rejected.retry_after() {
            response.headers_mut().insert(header::RETRY_AFTER, seconds(micros(retry)).max(1).into());
        }
        self.write_usage(rejected.usage(), response.headers_mut());
        match &self.config().responder {
            Some(respond) => respond(rejected, response),
            None => response,
        }
    }

    /// Leaves the headers of a tighter limit as they are.
    fn write_usage(&self, usage: Option<Usage>, headers: &mut impl Headers) {
        let Some(usage) = usage.filter(|_| self.config().headers) else { return };
        let number = |index| str::from_utf8(headers.value(index)?).ok()?.parse::<u64>().ok();
        let written = number(1).map(|remaining| Usage {
            limit: 0,
            remaining,
            reset: number(2).unwrap_or(0).saturating_mul(1_000_000),
        });
        if Usage::tightest(written, Some(usage)) == Some(usage) {
            for (index, value) in [usage.limit, usage.remaining, seconds(usage.reset)].into_iter().enumerate() {
                headers.set(index, value);
            }
        }
    }
}

fn seconds(time: u64) -> u64 {
    time.div_ceil(1_000_000)
}

impl Permit<'_> {
    /// Ends a request that passed: applies `refund_on`, writes the headers, and keeps any
    /// `concurrency` slot until the body has been sent.
    pub fn finish<B>(mut self, mut response: http::Response<B>) -> http::Response<HeldBody<B>> {
        self.conclude(response.status().as_u16(), response.headers_mut());
        response.map(|body| HeldBody::new(body, &mut self))
    }

    /// Only writes the headers, for a response that does not tell how the request ends.
    pub fn write_headers(&self, headers: &mut HeaderMap) {
        self.limiter.write_usage(self.usage, headers);
    }

    pub(super) fn conclude(&mut self, status: u16, headers: &mut impl Headers) {
        match status {
            ..400 => self.settle(RefundOn::Success),
            500.. => self.settle(RefundOn::ServerError),
            _ => {}
        }
        let is_inner_denial = status == StatusCode::TOO_MANY_REQUESTS && headers.value(1).is_some();
        if !is_inner_denial {
            self.limiter.write_usage(self.usage, headers);
        }
    }
}
