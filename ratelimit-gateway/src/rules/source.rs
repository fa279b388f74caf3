//! A rule's `by`: which part of a request it looks at.

use std::{borrow::Cow, net::IpAddr};

use http::HeaderName;
use ratelimit_runtime::{
    By, Limiter,
    web::{self, RequestView, Values},
};
use smallvec::{SmallVec, smallvec};

use super::tree::Pattern;
use crate::request::{
    Parameters, Request, canonical_query,
    path::{Path, decode, fold, segments},
};

pub(crate) enum Source {
    Ip,
    Url,
    WholeQuery,
    Query(String),
    Body(String),
    /// The segment at this position of the rule's path.
    Path(String, usize),
    Header(HeaderName),
    Cookie(By),
}

/// One thing that a request may be, in the eyes of a source.
pub(crate) enum Subject<'a> {
    /// Not `is_certain` behind a balancer that is not configured.
    Address {
        ip: IpAddr,
        is_certain: bool,
    },
    Path(&'a Path<'a>),
    /// What is counted, and the same as it was sent if no upstream could read it otherwise.
    Text {
        counted: Cow<'a, [u8]>,
        certain: Option<Cow<'a, [u8]>>,
        /// The path that it is a segment of, which still has its letter case.
        path: Option<&'a Path<'a>>,
    },
}

pub(crate) type Subjects<'a> = SmallVec<[Subject<'a>; 2]>;

impl Source {
    pub(crate) fn parse(text: &str, path: &Pattern) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name.trim())));
        Ok(match (kind.trim().to_ascii_lowercase().as_str(), name) {
            ("ip", None) => Self::Ip,
            ("url", None) => Self::Url,
            ("query", None) => Self::WholeQuery,
            (_, Some("")) => return Err(format!("needs a name after the colon of {text:?}")),
            ("query", Some(name)) => Self::Query(name.into()),
            ("body", Some(name)) => Self::Body(name.into()),
            ("path", Some(name)) => {
                Self::Path(name.into(), path.position(name).ok_or(format!("needs {{{name}}} in the rule's `path`"))?)
            }
            ("header", Some(name)) => {
                Self::Header(name.parse().map_err(|_| format!("names no possible header: {name:?}"))?)
            }
            ("cookie", Some(name)) => Self::Cookie(By::Cookie(name.to_owned().into())),
            _ => {
                return Err(format!(
                    "must be ip, url, query, query:NAME, body:NAME, path:NAME, header:NAME or cookie:NAME, not {text:?}"
                ));
            }
        })
    }

    /// Its name in the identity of a counter.
    pub(crate) fn by(&self) -> By {
        By::Custom(match self {
            Self::Ip => return By::Ip,
            Self::Url => "url".into(),
            Self::WholeQuery => "query".into(),
            Self::Query(name) => format!("query.{name}").into(),
            Self::Body(name) => format!("body.{name}").into(),
            Self::Path(name, _) => format!("path.{name}").into(),
            Self::Header(name) => format!("header.{name}").into(),
            Self::Cookie(cookie) => cookie.to_string().replacen('=', ".", 1).into(),
        })
    }

    /// Whether a browser leaves it out of a preflight.
    pub(crate) fn is_absent_from_preflights(&self) -> bool {
        matches!(self, Self::Body(_) | Self::Cookie(_)) || matches!(self, Self::Header(name) if name != "origin")
    }

    /// A value as an operator types it, in the form that is counted.
    pub(crate) fn normalise(&self, text: &str) -> String {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        match self {
            Self::Url => Path::new(path).normalised().into(),
            Self::WholeQuery => canonical_query(Path::new(path).normalised(), query),
            Self::Path(..) => fold(text),
            _ => text.trim().into(),
        }
    }

    /// The values to count. An empty one stands for a missing value.
    pub(crate) fn values<'a>(&self, request: &'a Request<'a>, pattern: &Pattern) -> Values<'a> {
        let mut values = self.raw_values(request, pattern);
        values.iter_mut().for_each(|value| *value = trimmed(std::mem::take(value)));
        values
    }

    pub(crate) fn subjects<'a>(&self, request: &'a Request<'a>, pattern: &Pattern, limiter: &Limiter) -> Subjects<'a> {
        let path = &request.path;
        let certain = |value: &Cow<'a, [u8]>| match self {
            Self::Path(_, position) => {
                let literal = path.literal().nth(*position).map(decode)?;
                let is_unambiguous = path.readings.len() == 1 && fold(&literal).as_bytes() == &**value;
                is_unambiguous.then(|| literal.into_owned().into_bytes().into())
            }
            Self::WholeQuery => {
                let has_capitals =
                    || form_urlencoded::parse(request.query.as_bytes()).any(|(name, _)| name.to_lowercase() != name);
                (path.raw == path.normalised() && !has_capitals()).then(|| value.clone())
            }
            _ => Some(value.clone()),
        };
        match self {
            Self::Ip => {
                let ip = limiter.client_ip(request).unwrap_or(request.peer);
                smallvec![Subject::Address { ip, is_certain: !limiter.is_behind_unknown_proxy(request) }]
            }
            Self::Url => smallvec![Subject::Path(path)],
            _ => {
                let subject = |value| Subject::Text {
                    certain: certain(&value),
                    counted: trimmed(value),
                    path: matches!(self, Self::Path(..)).then_some(path),
                };
                self.raw_values(request, pattern).into_iter().map(subject).collect()
            }
        }
    }

    /// Never empty, except for the address.
    fn raw_values<'a>(&self, request: &'a Request<'a>, pattern: &Pattern) -> Values<'a> {
        let readings = request.path.readings.iter().filter(|reading| pattern.is_prefix_of(reading));
        match self {
            Self::Ip => Values::new(),
            Self::Url => readings.map(|reading| reading.as_bytes().into()).collect(),
            Self::WholeQuery => {
                readings.map(|reading| canonical_query(reading, request.query).into_bytes().into()).collect()
            }
            Self::Query(name) => Parameters::parse(request.query.as_bytes()).values(name),
            Self::Body(name) => Parameters::values(&request.body, name),
            Self::Path(_, position) => {
                readings.filter_map(|reading| segments(reading).nth(*position)).map(|id| id.as_bytes().into()).collect()
            }
            Self::Header(name) => {
                // CGI and its heirs read `x_api_key` as `x-api-key`.
                let dashed = |letter: u8| if letter == b'_' { b'-' } else { letter };
                let is_alike =
                    |found: &HeaderName| found.as_str().bytes().map(dashed).eq(name.as_str().bytes().map(dashed));
                let alike = request
                    .headers
                    .iter()
                    .filter(|(found, _)| is_alike(found))
                    .map(|(_, value)| value.as_bytes().into());
                alike.chain((!request.headers.contains_key(name)).then(Cow::default)).collect()
            }
            Self::Cookie(cookie) => cookie_values(request, cookie),
        }
    }
}

/// The cookie's values, and what ASP.NET (any letter case) and Python (octal escapes) might read for it.
fn cookie_values<'a>(request: &'a Request<'a>, cookie: &By) -> Values<'a> {
    let mut values = web::values(request, cookie);
    if values.is_empty() {
        values.push(Cow::default());
    }
    let By::Cookie(name) = cookie else { return values };
    let cookies = request
        .header("cookie")
        .flat_map(|line| line.split(|byte| *byte == b';'))
        .filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
    for (found, value) in cookies.map(|(found, value)| (found.trim(), value.trim())) {
        if found.eq_ignore_ascii_case(name) && (found != name || value.contains('\\')) {
            values.push(unescaped(decode(value.trim_matches('"')).as_bytes()).into());
        }
    }
    values
}

fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), rest)
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        text = rest;
    }
}

/// Many upstreams trim what they read.
fn trimmed(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    fn trim(bytes: &[u8]) -> &[u8] {
        let is_blank = |letter: char| letter.is_whitespace() || matches!(letter, '\0' | '\u{feff}');
        str::from_utf8(bytes).map_or(bytes.trim_ascii(), |text| text.trim_matches(is_blank).as_bytes())
    }
    match value {
        Cow::Borrowed(bytes) => trim(bytes).into(),
        Cow::Owned(bytes) => trim(&bytes).to_vec().into(),
    }
}
