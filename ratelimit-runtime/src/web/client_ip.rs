//! The caller's address, behind trusted proxies.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Once,
};

use smallvec::SmallVec;

use super::RequestView;
use crate::Limiter;

impl Limiter {
    /// The caller's full address: the peer, or if that is a trusted proxy, the rightmost address
    /// of the configured header that is not.
    pub fn client_ip(&self, request: &impl RequestView) -> Option<IpAddr> {
        let config = self.config();
        let mut caller = request.peer().map(|peer| peer.to_canonical());
        if !config.trusted_proxies.contains(caller) {
            self.warn_of_unknown_proxy(request);
            return caller;
        }
        let lines: SmallVec<[_; 2]> = request.header(&config.client_ip_header).collect();
        let hops = lines.into_iter().rev().flat_map(|line| split_from_right(line, b','));
        for hop in hops.filter(|hop| !hop.is_empty()) {
            let node = if config.client_ip_header == "forwarded" { forwarded_for(hop) } else { Some(hop) };
            // Whatever stands left of an unreadable entry is hearsay, so the last proxy is counted.
            let Some(address) = node.and_then(parse_node) else { break };
            caller = Some(address);
            if !config.trusted_proxies.contains(caller) {
                break;
            }
        }
        caller
    }

    /// Whether the peer is private, not trusted, and sends a forwarding header: its address is then
    /// a balancer's, and says nothing of the caller.
    pub fn is_behind_unknown_proxy(&self, request: &impl RequestView) -> bool {
        let (config, peer) = (self.config(), request.peer());
        let headers = [config.client_ip_header.as_str(), "x-forwarded-for", "forwarded", "x-real-ip"];
        peer.is_some_and(is_private)
            && !config.trusted_proxies.contains(peer)
            && headers.iter().any(|name| request.header(name).next().is_some())
    }

    fn warn_of_unknown_proxy(&self, request: &impl RequestView) {
        static SAID: Once = Once::new();
        if !SAID.is_completed() && self.is_behind_unknown_proxy(request) {
            SAID.call_once(|| {
                tracing::warn!(
                    peer = request.peer().map(tracing::field::display),
                    "a private peer sends forwarding headers but is not in RATELIMIT_TRUSTED_PROXIES: \
                     all callers behind it share its counter"
                );
            });
        }
    }
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => {
            let is_shared_space = matches!(ip.octets(), [100, 64..=127, ..]);
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_shared_space
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

/// Trimmed pieces, the last first, ignoring separators in quotes.
///
/// From the right, because a client can leave a quote open before what the proxy appends.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(text);
    std::iter::from_fn(move || {
        let text = unread?;
        let mut quoted = false;
        let cut = (0..text.len()).rfind(|&index| {
            // An opening quote never follows a backslash, and an escaped one always does.
            let is_escaped = quoted && text[..index].ends_with(b"\\");
            quoted ^= text[index] == b'"' && !is_escaped;
            text[index] == separator && !quoted
        });
        unread = cut.map(|cut| &text[..cut]);
        Some(text[cut.map_or(0, |cut| cut + 1)..].trim_ascii())
    })
}

/// The `for` parameter of one element of a `Forwarded` header (RFC 7239).
fn forwarded_for(element: &[u8]) -> Option<&[u8]> {
    split_from_right(element, b';').find_map(|pair| {
        let (name, value) = pair.split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    })
}

/// An address as proxies write it: perhaps quoted, in brackets, with a port or with a zone.
fn parse_node(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    let host = node.strip_prefix('[').and_then(|rest| rest.split(']').next()).unwrap_or(node);
    let address = host.split('%').next()?.parse().or_else(|_| node.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{By, Config, web::Values};

    struct Request<'a>(Option<&'a str>, &'a str, &'a [&'a str]);

    impl RequestView for Request<'_> {
        fn peer(&self) -> Option<IpAddr> {
            self.0.map(|peer| peer.parse().unwrap())
        }
        fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
            self.2.iter().filter(move |_| name == self.1).map(|line| line.as_bytes())
        }
        fn query(&self) -> &str {
            ""
        }
        fn parameter(&self, _: &By) -> Values<'_> {
            Values::new()
        }
    }

    fn caller(configured: &str, request: Request<'_>) -> String {
        let trusted_proxies = "10.0.0.0/8, ::ffff:192.168.0.0/112, unix".parse().unwrap();
        let config = Config { trusted_proxies, client_ip_header: configured.into(), ..Config::default() };
        Limiter::new(config).unwrap().client_ip(&request).map_or("none".into(), |ip| ip.to_string())
    }

    #[test]
    fn the_caller_is_the_rightmost_untrusted_address() {
        for (lines, expected) in [
            (&["1.1.1.1, 2.2.2.2"][..], "2.2.2.2"),
            (&["1.1.1.1", "2.2.2.2,10.0.0.2, 192.168.0.1,"], "2.2.2.2"),
            (&["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
            (&["1.1.1.1, unknown, 10.0.0.2"], "10.0.0.2"),
            (&["\"1.1.1.1, 2.2.2.2:4711"], "2.2.2.2"),
            (&["[2001:DB8::1]:443"], "2001:db8::1"),
            (&["fe80::1%eth0"], "fe80::1"),
            (&["::ffff:2.2.2.2"], "2.2.2.2"),
            (&[], "10.0.0.1"),
        ] {
            let request = Request(Some("::ffff:10.0.0.1"), "x-forwarded-for", lines);
            assert_eq!(caller("X-Forwarded-For", request), expected, "{lines:?}");
        }
    }

    #[test]
    fn only_the_configured_header_of_a_trusted_peer_counts() {
        let lines = &["1.1.1.1"];
        assert_eq!(caller("x-forwarded-for", Request(Some("9.9.9.9"), "x-forwarded-for", lines)), "9.9.9.9");
        assert_eq!(caller("cf-connecting-ip", Request(Some("10.0.0.1"), "x-forwarded-for", lines)), "10.0.0.1");
        assert_eq!(caller("cf-connecting-ip", Request(None, "cf-connecting-ip", lines)), "1.1.1.1");
        assert_eq!(caller("cf-connecting-ip", Request(None, "cf-connecting-ip", &[])), "none");
    }

    #[test]
    fn quoted_text_cannot_forge_a_forwarded_element() {
        for (line, expected) in [
            (r#"for=1.1.1.1, proto=https;For="[2001:db8::1]:4711""#, "2001:db8::1"),
            (r#"for=2.2.2.2;host="x,for=1.1.1.1;y""#, "2.2.2.2"),
            (r#"for=2.2.2.2;host="x\",for=1.1.1.1;y=\\""#, "2.2.2.2"),
            (r#"for="1.1.1.1, for=2.2.2.2"#, "2.2.2.2"),
            ("for=1.1.1.1, for=_hidden", "10.0.0.1"),
        ] {
            assert_eq!(caller("forwarded", Request(Some("10.0.0.1"), "forwarded", &[line])), expected, "{line}");
        }
    }

    #[test]
    fn no_fuzzed_start_of_a_header_outweighs_what_the_proxy_appended() {
        let config = |name: &str| Config {
            trusted_proxies: "10.0.0.1".parse().unwrap(),
            client_ip_header: name.into(),
            ..Config::default()
        };
        for (name, appended) in [("x-forwarded-for", "2.2.2.2"), ("forwarded", r#"for="2.2.2.2:1";host="a,b""#)] {
            let limiter = Limiter::new(config(name)).unwrap();
            for forged in
                test_support::mutations(&[r#"for="[::1]:80";host="a\"b", for=1.1.1.1"#, "1.1.1.1:80, [::1], fe80::1%a"])
            {
                let caller = |line: &str| limiter.client_ip(&Request(Some("10.0.0.1"), name, &[line]));
                assert!(caller(&forged).is_some());
                assert_eq!(caller(&format!("{forged}, {appended}")), Some([2, 2, 2, 2].into()), "{forged}");
            }
        }
    }
}
