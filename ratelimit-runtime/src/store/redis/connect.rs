//! Opening one connection.

use std::{io, pin::Pin, time::Duration};

use redis::{
    AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError, RedisResult, aio::MultiplexedConnection,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::address::{Address, Endpoint};
use crate::background;

pub(super) const UNKNOWN_PRIMARY: &str = "the sentinel knows no primary of this name";
pub(super) const IS_CLUSTER: &str = "the server is part of a cluster: use redis+cluster://";

/// A handle to send with, and the future that moves its bytes. That ends when the socket closes.
pub(super) type Connection = (MultiplexedConnection, Pin<Box<dyn Future<Output = ()> + Send>>);

pub(super) struct Connector {
    #[cfg(feature = "tls")]
    tls: Option<tokio_rustls::TlsConnector>,
}

impl Connector {
    #[cfg(feature = "tls")]
    pub(super) fn new(address: &Address) -> Result<Self, String> {
        Ok(Self { tls: address.tls.then(|| tls_connector(address)).transpose()? })
    }

    #[cfg(not(feature = "tls"))]
    pub(super) fn new(address: &Address) -> Result<Self, String> {
        if address.tls { Err("TLS needs the `tls` feature of ratelimit-runtime".into()) } else { Ok(Self {}) }
    }

    pub(super) async fn open(&self, endpoint: &Endpoint, login: &RedisConnectionInfo) -> RedisResult<Connection> {
        match endpoint {
            Endpoint::Tcp(host, port) => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    let name = host.clone().try_into().map_err(io::Error::other)?;
                    return log_in(tls.connect(name, socket).await?, login).await;
                }
                log_in(socket, login).await
            }
            #[cfg(unix)]
            Endpoint::Unix(path) => log_in(tokio::net::UnixStream::connect(path).await?, login).await,
            #[cfg(not(unix))]
            Endpoint::Unix(_) => Err(io::Error::from(io::ErrorKind::Unsupported).into()),
        }
    }
}

async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    login: &RedisConnectionInfo,
) -> RedisResult<Connection> {
    // Deadlines are ours: see `link`.
    let config = AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let (handle, driver) = MultiplexedConnection::new_with_config(login, stream, config).await?;
    Ok((handle, Box::pin(driver)))
}

/// Sends one command and waits for its reply.
pub(super) async fn query<T: redis::FromRedisValue>(
    connection: &mut Connection,
    command: &redis::Cmd,
) -> RedisResult<T> {
    drive(&mut connection.1, command.query_async(&mut connection.0)).await
}

/// Moves a connection's bytes until `reply` comes.
pub(super) async fn drive<T>(
    driver: &mut (impl Future<Output = ()> + Unpin),
    reply: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    tokio::select! {
        biased;
        reply = reply => reply,
        () = driver => Err(closed()),
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    tokio::select! {
        biased;
        result = work => result,
        () = background::sleep(limit) => Err(silent()),
    }
}

pub(super) fn closed() -> RedisError {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the connection closed").into()
}

pub(super) fn silent() -> RedisError {
    io::Error::new(io::ErrorKind::TimedOut, "no reply in time").into()
}

pub(super) fn unexpected(what: &'static str) -> RedisError {
    (ErrorKind::Client, what).into()
}

/// Whether the server works but will not serve these settings.
pub(super) fn is_refusal(error: &RedisError) -> bool {
    const SIGNS: [&str; 9] = [
        "NOAUTH",
        "WRONGPASS",
        "NOPERM",
        "user executing the script",
        "ACL failure",
        "DB index",
        "cluster support disabled",
        UNKNOWN_PRIMARY,
        IS_CLUSTER,
    ];
    let text = format!("{} {error}", error.code().unwrap_or_default());
    error.kind() == ErrorKind::AuthenticationFailed || SIGNS.iter().any(|sign| text.contains(sign))
}

/// Names its crypto provider, so that the application need not install one.
#[cfg(feature = "tls")]
fn tls_connector(address: &Address) -> Result<tokio_rustls::TlsConnector, String> {
    use std::sync::Arc;
    use tokio_rustls::rustls::{
        ClientConfig, RootCertStore, crypto,
        pki_types::{CertificateDer, pem::PemObject},
    };

    let certificates = match &address.ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| format!("cannot read ca_file {}: {error}", path.display()))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err("found no root certificate to trust: name a PEM file with `?ca_file=`".into());
    }
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}
