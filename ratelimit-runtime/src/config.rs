//! Settings, from the environment or from code.

use std::{env, error::Error, fmt, net::IpAddr, time::Duration};

use ipnet::IpNet;

/// The settings of a [`Limiter`](crate::Limiter). Each has a `RATELIMIT_*` environment variable.
///
/// ```
/// use ratelimit_runtime::Config;
///
/// let mut config = Config::from_env()?;
/// config.prefix = "shop".into();
/// config.trusted_proxies = "10.0.0.0/8".parse()?;
/// config.install()?;
/// # Ok::<(), ratelimit_runtime::ConfigError>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// Where counters are shared. With `None` they live in the process.
    pub redis_url: Option<String>,
    /// The longest that a call waits for a connected Redis: 250 ms unless set.
    pub redis_timeout: Duration,
    /// The start of every Redis key: `ratelimit` unless set.
    pub prefix: String,
    /// Peers whose forwarding header is believed.
    pub trusted_proxies: TrustedProxies,
    /// The one forwarding header that is read: `x-forwarded-for` unless set.
    pub client_ip_header: String,
    /// The cap on everything held per key in the process: a million unless set.
    pub max_keys: usize,
    /// Whether responses carry the `X-RateLimit-*` headers. They do unless set.
    pub headers: bool,
    #[cfg(feature = "http")]
    pub(crate) responder: Option<crate::web::Responder>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            redis_url: None,
            redis_timeout: Duration::from_millis(250),
            prefix: "ratelimit".into(),
            trusted_proxies: TrustedProxies::default(),
            client_ip_header: "x-forwarded-for".into(),
            max_keys: 1_000_000,
            headers: true,
            #[cfg(feature = "http")]
            responder: None,
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("redis_url", &self.redis_url.as_ref().map(|_| "(hidden)"))
            .field("redis_timeout", &self.redis_timeout)
            .field("prefix", &self.prefix)
            .field("trusted_proxies", &self.trusted_proxies)
            .field("client_ip_header", &self.client_ip_header)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}

pub(crate) const REDIS_URL: &str = "RATELIMIT_REDIS_URL";
const REDIS_TIMEOUT: &str = "RATELIMIT_REDIS_TIMEOUT";
const PREFIX: &str = "RATELIMIT_PREFIX";
const TRUSTED_PROXIES: &str = "RATELIMIT_TRUSTED_PROXIES";
const CLIENT_IP_HEADER: &str = "RATELIMIT_CLIENT_IP_HEADER";
const MAX_KEYS: &str = "RATELIMIT_MAX_KEYS";

impl Config {
    /// The defaults, with what the environment sets.
    pub fn from_env() -> Result<Self, ConfigError> {
        let mut config = Self { redis_url: variable(REDIS_URL)?, ..Self::default() };
        if let Some(text) = variable(REDIS_TIMEOUT)? {
            let problem = |_| ConfigError::new(REDIS_TIMEOUT, format!("{text:?} is not a duration such as 250ms"));
            config.redis_timeout = humantime::parse_duration(&text).map_err(problem)?;
        }
        if let Some(text) = variable(TRUSTED_PROXIES)? {
            config.trusted_proxies = text.parse()?;
        }
        if let Some(text) = variable(MAX_KEYS)? {
            let problem = |_| ConfigError::new(MAX_KEYS, format!("{text:?} is not a whole number"));
            config.max_keys = text.parse().map_err(problem)?;
        }
        config.prefix = variable(PREFIX)?.unwrap_or(config.prefix);
        config.client_ip_header = variable(CLIENT_IP_HEADER)?.unwrap_or(config.client_ip_header);
        Ok(config)
    }

    pub(crate) fn validated(mut self) -> Result<Self, ConfigError> {
        self.client_ip_header.make_ascii_lowercase();
        let is_name =
            |name: &str| !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        let (setting, problem) = if !is_name(&self.client_ip_header) {
            (CLIENT_IP_HEADER, format!("{:?} is not the name of one header", self.client_ip_header))
        } else if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.redis_timeout) {
            (REDIS_TIMEOUT, "it must be from 1ms to 1h".into())
        } else if self.prefix.is_empty() {
            (PREFIX, "it must not be empty".into())
        } else if self.max_keys == 0 {
            (MAX_KEYS, "it must be at least 1".into())
        } else {
            return Ok(self);
        };
        Err(ConfigError::new(setting, problem))
    }
}

fn variable(name: &'static str) -> Result<Option<String>, ConfigError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned())),
        Err(env::VarError::NotPresent) => Ok(None),
        Err(env::VarError::NotUnicode(_)) => Err(ConfigError::new(name, "it is not UTF-8")),
    }
}

/// Peers whose forwarding header is believed. Parsed from comma-separated addresses, CIDR ranges,
/// and `unix` for a peer without an address.
#[derive(Clone, Debug, Default)]
pub struct TrustedProxies {
    ranges: Vec<IpNet>,
    unix: bool,
}

impl TrustedProxies {
    /// Whether this peer is trusted. `None` is the peer of a Unix socket.
    pub fn contains(&self, peer: Option<IpAddr>) -> bool {
        peer.map_or(self.unix, |peer| self.ranges.iter().any(|range| range.contains(&peer.to_canonical())))
    }
}

impl std::str::FromStr for TrustedProxies {
    type Err = ConfigError;

    fn from_str(list: &str) -> Result<Self, ConfigError> {
        let mut proxies = Self::default();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            if entry.eq_ignore_ascii_case("unix") {
                proxies.unix = true;
                continue;
            }
            let problem = || format!("{entry:?} is not an address, a CIDR range or `unix`");
            proxies.ranges.push(parse_range(entry).ok_or_else(|| ConfigError::new(TRUSTED_PROXIES, problem()))?);
        }
        Ok(proxies)
    }
}

/// An address or a CIDR range. IPv4 written as IPv6 (`::ffff:10.0.0.0/104`) comes back as IPv4.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    match (range, range.addr().to_canonical()) {
        (IpNet::V6(_), address @ IpAddr::V4(_)) => IpNet::new(address, range.prefix_len().checked_sub(96)?).ok(),
        _ => Some(range),
    }
}

/// A setting that cannot be used. The message names it.
#[derive(Clone, Debug)]
pub struct ConfigError(pub(crate) String);

impl ConfigError {
    pub(crate) fn new(setting: &str, problem: impl fmt::Display) -> Self {
        Self(format!("{setting}: {problem}"))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ConfigError {}
