//! One route, read from its record.

use super::tree::Pattern;
use crate::{
    proxy::{Balancer, Upstream},
    records::{Fields, Kind, Mistake, Record},
};

/// The service of `--upstream`.
pub(super) const LAST_RESORT: &str = "default";

pub(crate) struct Route {
    /// In lower case.
    pub(crate) service: String,
    /// [Normalised](host_name), or empty for any.
    pub(super) host: String,
    pub(super) path: Pattern,
    pub(crate) upstreams: Balancer,
}

impl Route {
    pub(crate) fn read(record: &Record) -> Result<Self, Vec<Mistake>> {
        let mut fields = Fields::new(Kind::Route, record);
        let host = fields.parsed("host", |host| {
            let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
            let is_ipv6 = host.starts_with('[') && host.ends_with(']');
            (is_name || is_ipv6)
                .then(|| host_name(host))
                .ok_or(format!("must be one name in ASCII, with no port or wildcard, not {host:?}"))
        });
        let route = Self {
            service: fields.required("service").to_lowercase(),
            host: host.unwrap_or_default(),
            path: fields.parsed("path", Pattern::parse).unwrap_or_default(),
            upstreams: Balancer::new(fields.list("upstreams", str::parse)),
        };
        if !fields.has("upstreams") {
            fields.mistake("upstreams", "is missing");
        }
        fields.finish(route)
    }

    /// The route of `--upstream`.
    pub(crate) fn last_resort(upstream: Upstream) -> Self {
        Self {
            service: LAST_RESORT.into(),
            host: String::new(),
            path: Pattern::default(),
            upstreams: Balancer::new(vec![upstream]),
        }
    }
}

/// In lower case, without a port or a trailing dot.
pub(super) fn host_name(host: &str) -> String {
    let name = if host.starts_with('[') { host.split_inclusive(']').next() } else { host.split(':').next() };
    name.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
}
