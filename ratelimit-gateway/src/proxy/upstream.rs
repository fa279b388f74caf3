//! Where requests go, and whose turn it is.

use std::{
    fmt,
    str::FromStr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use http::{Uri, uri::Authority};

/// How long an upstream that could not be reached is passed over.
const DEAD_MILLIS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Http,
    Https,
    /// HTTP/2 without TLS, for every request.
    H2c,
}

#[derive(Clone, Debug)]
pub(crate) struct Upstream {
    /// Also its name in the pools.
    pub(super) url: Arc<str>,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
    /// Zero while it works.
    dead_until: Arc<AtomicU64>,
}

impl FromStr for Upstream {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The text is not quoted back: it may hold a password.
        let problem = || {
            "must be a URL such as http://127.0.0.1:9001 (or https://, h2c://), with no user, path or query".to_owned()
        };
        let url: Uri = text.to_ascii_lowercase().parse().map_err(|_| problem())?;
        let scheme = match url.scheme_str() {
            Some("http") => Scheme::Http,
            Some("https") => Scheme::Https,
            Some("h2c") => Scheme::H2c,
            _ => return Err(problem()),
        };
        let is_bare = |authority: &&Authority| {
            let has_good_port = authority.port_u16().map_or(authority.as_str() == authority.host(), |port| port > 0);
            has_good_port
                && !authority.host().is_empty()
                && !authority.as_str().contains('@')
                && url.path() == "/"
                && url.query().is_none()
        };
        let authority = url.authority().filter(is_bare).ok_or_else(problem)?.clone();
        Ok(Self { url: text.trim_end_matches('/').into(), scheme, authority, dead_until: Arc::default() })
    }
}

fn now_millis() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}

impl Upstream {
    pub(super) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(super) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.scheme == Scheme::Https { 443 } else { 80 })
    }

    pub(super) fn mark_dead(&self, error: &dyn fmt::Display) {
        if self.dead_until.swap(now_millis() + DEAD_MILLIS, Relaxed) == 0 {
            tracing::warn!(upstream = &*self.url, %error, "an upstream is down");
        }
    }

    pub(super) fn mark_alive(&self) {
        if self.dead_until.load(Relaxed) != 0 && self.dead_until.swap(0, Relaxed) != 0 {
            tracing::info!(upstream = &*self.url, "an upstream is back");
        }
    }

    /// Once its time is up, one request gets to try a dead upstream.
    fn is_worth_trying(&self) -> bool {
        let until = self.dead_until.load(Relaxed);
        until == 0
            || now_millis() >= until
                && self.dead_until.compare_exchange(until, now_millis() + DEAD_MILLIS, Relaxed, Relaxed).is_ok()
    }
}

pub(crate) struct Balancer {
    upstreams: Vec<Upstream>,
    turn: AtomicUsize,
}

impl Balancer {
    pub(crate) fn new(upstreams: Vec<Upstream>) -> Self {
        Self { upstreams, turn: AtomicUsize::new(0) }
    }

    /// Each upstream once, from the next one that is not known to be dead.
    pub(super) fn in_turn(&self) -> impl Iterator<Item = &Upstream> {
        let count = self.upstreams.len();
        let mut turns = (0..count).filter(|_| count > 1).map(|_| self.turn.fetch_add(1, Relaxed) % count);
        let first = turns.find(|turn| self.upstreams[*turn].is_worth_trying()).unwrap_or(0);
        self.upstreams.iter().cycle().skip(first).take(count)
    }
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.upstreams.iter().map(|upstream| &*upstream.url).collect::<Vec<_>>().join(", "))
    }
}
