//! From a request to the keys that it is charged under.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::{Charges, RequestView};
use crate::{By, Charge, Key, KeyPart, Limit, Limiter, Missing, Reason, Rejected};

/// The values that a request gives for one source, in order.
pub type Values<'a> = SmallVec<[Cow<'a, [u8]>; 2]>;

pub(super) type Keys = SmallVec<[Key; 1]>;

/// Distinct values of one source, and combinations of them over a tuple of sources.
const MAX_VALUES: usize = 4;
const MAX_KEYS: usize = 64;

/// Every value that `request` gives for `source`, decoded. [`By::Ip`] has none.
pub fn values<'a>(request: &'a impl RequestView, source: &By) -> Values<'a> {
    match source {
        By::Ip => Values::new(),
        By::Header(name) => request.header(name).map(|value| value.trim_ascii().into()).collect(),
        By::Query(name) => form_urlencoded::parse(request.query().as_bytes())
            .filter(|(found, _)| found == name)
            .map(|(_, value)| match value {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            })
            .collect(),
        By::Cookie(name) => request
            .header("cookie")
            .flat_map(|line| line.split(|byte| *byte == b';'))
            .filter_map(|cookie| cookie_value(cookie, name))
            .collect(),
        By::Path(_) | By::Custom(_) => request.parameter(source),
    }
}

fn cookie_value<'a>(cookie: &'a [u8], name: &str) -> Option<Cow<'a, [u8]>> {
    let (found, value) = cookie.split_at(cookie.iter().position(|byte| *byte == b'=')?);
    let value = match value[1..].trim_ascii() {
        [b'"', quoted @ .., b'"'] => quoted,
        bare => bare,
    };
    percent_decode(found.trim_ascii()).eq(name.bytes()).then(|| percent_decode(value).into())
}

impl Limiter {
    /// What `request` owes `limit`: one charge for each distinct caller that the limit's `by` finds.
    ///
    /// A limit in shadow lets a request through whose callers it cannot tell.
    pub fn charges<'l>(&self, limit: &'l Limit, request: &impl RequestView) -> Result<Charges<'l>, Rejected> {
        match self.keys(limit, request) {
            Err(_) if limit.0.shadow => Ok(Charges::new()),
            keys => Ok(keys?.into_iter().map(|key| Charge::new(limit, key)).collect()),
        }
    }

    pub(super) fn keys(&self, limit: &Limit, request: &impl RequestView) -> Result<Keys, Rejected> {
        let (first, others) = match limit.sources() {
            [] => return Ok(Keys::from_buf([Key::default()])),
            [only] => return self.parts(limit, only, request),
            [first, others @ ..] => (first, others),
        };
        others.iter().try_fold(self.parts(limit, first, request)?, |keys, source| {
            let parts = self.parts(limit, source, request)?;
            if keys.len() * parts.len() > MAX_KEYS {
                return Err(Rejected::because(Reason::TooManyValues, limit));
            }
            Ok(keys.iter().flat_map(|start| parts.iter().map(move |part| (start, part).to_key())).collect())
        })
    }

    /// The distinct callers that one source names.
    fn parts(&self, limit: &Limit, source: &By, request: &impl RequestView) -> Result<Keys, Rejected> {
        let caller = |value: &[u8]| {
            if !value.is_empty() {
                return Ok(value.to_key());
            }
            let address = self.client_ip(request).ok_or_else(|| Rejected::misconfigured(limit, NO_ADDRESS))?;
            Ok(if *source == By::Ip { address.to_key() } else { Missing(address).to_key() })
        };
        let values = values(request, source);
        let mut parts = Keys::from_buf([caller(values.first().map_or(&[], |value| value))?]);
        for value in values.iter().skip(1) {
            match caller(value)? {
                part if parts.contains(&part) => {}
                part if parts.len() < MAX_VALUES => parts.push(part),
                _ => return Err(Rejected::because(Reason::TooManyValues, limit)),
            }
        }
        Ok(parts)
    }
}

const NO_ADDRESS: &str = "the request has no peer address to count by. With axum, serve \
    `into_make_service_with_connect_info::<SocketAddr>()`. Behind a proxy on a Unix socket, add `unix` to \
    RATELIMIT_TRUSTED_PROXIES and have the proxy send the address. In a test, set `peer_addr` (actix-web) or add \
    `MockConnectInfo` (axum)";
