//! What `RATELIMIT_REDIS_URL` says. No message here quotes the URL: it may hold a password.

use std::{fmt, path::PathBuf};

use percent_encoding::percent_decode_str;
use redis::RedisConnectionInfo;
use url::{Host, Url};

const SCHEMES: &str = "redis://, redis+unix://, redis+cluster:// or redis+sentinel:// (`rediss` for TLS)";

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    Cluster,
    Sentinel { master: String },
}

/// Not `Debug`, because of the passwords.
#[derive(Clone)]
pub(crate) struct Address {
    pub(super) topology: Topology,
    /// The server, the cluster's seeds or the sentinels. Never empty.
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) login: RedisConnectionInfo,
    pub(super) sentinel_login: RedisConnectionInfo,
    pub(super) tls: bool,
    pub(super) ca_file: Option<PathBuf>,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let unknown_scheme = || format!("it must start with {SCHEMES}");
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(unknown_scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, form) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match (protocol, form) {
            ("redis", "" | "unix" | "cluster" | "sentinel") => false,
            ("rediss", "" | "cluster" | "sentinel") => true,
            _ => return Err(unknown_scheme()),
        };

        // A URL parser takes one host, so the list is cut out and the rest parsed around a stand-in.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Url::parse(&format!("redis://{user}@host{tail}")).map_err(|error| error.to_string())?;
        if url.fragment().is_some() || (form != "unix" && tail.contains('@')) {
            return Err("write `#`, `/`, `?` and `@` in a password as %23, %2F, %3F and %40".into());
        }

        let login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut address = Self {
            topology: Topology::Single,
            endpoints: Vec::new(),
            sentinel_login: login.clone(),
            login,
            tls,
            ca_file: None,
        };
        if !url.username().is_empty() {
            address.login = address.login.set_username(decode(url.username())?);
        }
        if let Some(password) = url.password() {
            address.login = address.login.set_password(decode(password)?);
        }
        address = address.locate(form, hosts, url.path())?;
        url.query_pairs().try_fold(address, |address, (name, value)| address.with_parameter(&name, &value))
    }

    fn locate(mut self, form: &str, hosts: &str, path: &str) -> Result<Self, String> {
        if form == "unix" {
            if !hosts.is_empty() || path.len() < 2 {
                return Err("a socket needs an absolute path, as in redis+unix:///run/redis.sock".into());
            }
            self.endpoints.push(Endpoint::Unix(decode(path)?.into()));
            return Ok(self);
        }
        let default_port = if form == "sentinel" { 26379 } else { 6379 };
        self.endpoints = hosts.split(',').map(|host| endpoint(host, default_port)).collect::<Result<_, _>>()?;
        let mut database = path.trim_matches('/');
        match form {
            "cluster" => self.topology = Topology::Cluster,
            "sentinel" => {
                let master;
                (master, database) = database.split_once('/').unwrap_or((database, ""));
                if master.is_empty() {
                    return Err("name the primary, as in redis+sentinel://host:26379/mymaster".into());
                }
                self.topology = Topology::Sentinel { master: decode(master)? };
            }
            _ if self.endpoints.len() > 1 => {
                return Err("several hosts need redis+cluster:// or redis+sentinel://".into());
            }
            _ => {}
        }
        if database.is_empty() { Ok(self) } else { self.with_parameter("db", database) }
    }

    fn with_parameter(mut self, name: &str, value: &str) -> Result<Self, String> {
        let has_sentinels = matches!(self.topology, Topology::Sentinel { .. });
        match name {
            "db" => {
                let database: u32 = value.parse().map_err(|_| "the database must be a number")?;
                if database != 0 && self.topology == Topology::Cluster {
                    return Err("a cluster has only database 0".into());
                }
                self.login = self.login.set_db(database.into());
            }
            "ca_file" if self.tls => self.ca_file = Some(value.into()),
            "sentinel_username" if has_sentinels => self.sentinel_login = self.sentinel_login.set_username(value),
            "sentinel_password" if has_sentinels => self.sentinel_login = self.sentinel_login.set_password(value),
            _ => {
                return Err("its parameters can be `db`, `ca_file` (with TLS), and `sentinel_username` and \
                            `sentinel_password` (with Sentinel)"
                    .into());
            }
        }
        Ok(self)
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "a percent escape is not UTF-8")?;
    Ok(decoded.into_owned())
}

fn endpoint(text: &str, default_port: u16) -> Result<Endpoint, String> {
    let url = Url::parse(&format!("redis://{}", text.trim())).map_err(|error| error.to_string())?;
    let host = match url.host().ok_or("a host is missing")? {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    };
    Ok(Endpoint::Tcp(host, url.port().unwrap_or(default_port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints(address: &Address) -> Vec<String> {
        address.endpoints.iter().map(Endpoint::to_string).collect()
    }

    #[test]
    fn reads_a_single_server() {
        let address = Address::parse(" REDISS://app:p%40ss@[::1]/3?ca_file=/ca.pem\n").unwrap();
        assert_eq!(endpoints(&address), ["[::1]:6379"]);
        assert_eq!((address.login.username(), address.login.password()), (Some("app"), Some("p@ss")));
        assert_eq!((address.login.db(), address.tls), (3, true));
        assert_eq!(address.ca_file, Some("/ca.pem".into()));
    }

    #[test]
    fn reads_sockets_clusters_and_sentinels() {
        let socket = Address::parse("redis+unix://:secret@/run/redis.sock?db=2").unwrap();
        assert_eq!(endpoints(&socket), ["/run/redis.sock"]);
        assert_eq!((socket.login.password(), socket.login.db()), (Some("secret"), 2));

        let cluster = Address::parse("redis+cluster://a:7000, b").unwrap();
        assert_eq!(endpoints(&cluster), ["a:7000", "b:6379"]);

        let group = Address::parse("redis+sentinel://:one@a,b:1/main/4?sentinel_password=two").unwrap();
        assert_eq!(endpoints(&group), ["a:26379", "b:1"]);
        assert_eq!(group.topology, Topology::Sentinel { master: "main".into() });
        assert_eq!((group.login.db(), group.sentinel_login.password()), (4, Some("two")));
    }

    #[test]
    fn errors_name_the_cause_and_never_the_password() {
        for (url, cause) in [
            ("localhost:6379", "must start with"),
            ("http://:hunter2@host", "must start with"),
            ("redis://:hunter2@", "host is missing"),
            ("redis://:hunter2@host:99999", "port"),
            ("redis://:hunter2/x@host", "%2F"),
            ("redis://:hunter2#x@host", "%23"),
            ("redis://:hunter2@host/main", "number"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis://host?hunter2", "parameters"),
            ("redis+cluster://a/1", "database 0"),
            ("redis+sentinel://a", "name the primary"),
            ("redis+unix://redis.sock", "absolute path"),
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }

    #[test]
    fn fuzzed_urls_never_panic_or_show_the_password() {
        let samples = [
            "rediss://app:hunter2@[::1]:1/3?ca_file=/a",
            "redis+sentinel://:hunter2@a,b:1/m/4?sentinel_password=hunter2",
            "redis+unix://:hunter2@/a?db=1",
        ];
        for url in test_support::mutations(&samples) {
            match Address::parse(&url) {
                Ok(address) => assert!(!address.endpoints.is_empty(), "{url}"),
                Err(error) => assert!(!error.contains("hunter2"), "{url}: {error}"),
            }
        }
    }
}
