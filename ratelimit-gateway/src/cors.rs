//! What lets a page in a browser read a refusal.

use http::{HeaderMap, HeaderValue, header};

/// Lets a page read the limit's headers, and all of a refusal of ours to `origin`: it tells nothing private.
pub(crate) fn allow_page_to_read(headers: &mut HeaderMap, origin: Option<HeaderValue>) {
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }
    if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
        let names = "retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset";
        headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(names));
    }
}
