//! An upstream that describes each request back, and misbehaves when a path asks it to.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde_json::json;
use test_support::Certificates;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

pub(crate) struct Upstream {
    pub(crate) port: u16,
    /// The method and path of each request, and `connection` for each connection.
    seen: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Upstream {
    pub(crate) fn start(tls: Option<&Certificates>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, seen, acceptor) =
            (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<_>>>::default(), tls.map(acceptor));
        let log = seen.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                log.lock().unwrap().push("connection".into());
                let (log, acceptor) = (log.clone(), acceptor.clone());
                let service = service_fn(move |request: Request<Incoming>| {
                    log.lock().unwrap().push(format!("{} {}", request.method(), request.uri().path()));
                    answer(request, port)
                });
                tokio::spawn(async move {
                    let builder = auto::Builder::new(TokioExecutor::new());
                    match acceptor {
                        Some(tls) => builder.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await,
                        None => builder.serve_connection_with_upgrades(TokioIo::new(socket), service).await,
                    }
                });
            }
        });
        Self { port, seen, _runtime: runtime }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(crate) fn count(&self, event: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|seen| *seen == event).count()
    }
}

fn acceptor(certificates: &Certificates) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_file(&certificates.certificate).unwrap()];
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions().unwrap();
    Arc::new(
        builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(&certificates.key).unwrap())
            .unwrap(),
    )
    .into()
}

async fn answer(
    mut request: Request<Incoming>,
    port: u16,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>, &'static str> {
    let response =
        Response::builder().header("keep-alive", "timeout=5").header("x-secret", "1").header("connection", "x-secret");
    let frames = |frames: Vec<Frame<Bytes>>| stream::iter(frames.into_iter().map(Ok));
    match request.uri().path() {
        "/drop" => return Err("dropped"),
        "/large" => {
            return Ok(Response::new(
                StreamBody::new(stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(&[0; 4096]))))).boxed_unsync(),
            ));
        }
        "/early" => return Ok(Response::builder().status(413).body(Full::default().boxed_unsync()).unwrap()),
        "/hang" => std::future::pending().await,
        "/slow" => tokio::time::sleep(Duration::from_millis(1500)).await,
        "/stall" => {
            let body = frames(vec![Frame::data("start".into())]).chain(stream::pending());
            return Ok(response.body(StreamBody::new(body).boxed_unsync()).unwrap());
        }
        "/grpc.Service/Call" => {
            assert_eq!(
                (request.version(), &request.headers()["te"]),
                (http::Version::HTTP_2, &"trailers".parse().unwrap())
            );
            let message = request.into_body().collect().await.unwrap().to_bytes();
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 5.into())]);
            return Ok(Response::new(
                StreamBody::new(frames(vec![Frame::data(message), Frame::trailers(trailers)])).boxed_unsync(),
            ));
        }
        "/socket" if request.headers().contains_key("upgrade") => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            let response =
                Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
            return Ok(response.body(Full::default().boxed_unsync()).unwrap());
        }
        _ => {}
    }
    let (head, mut body) = request.into_parts();
    let (mut length, mut start) = (0, Vec::new());
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|_| "cut short")?.into_data().unwrap_or_default();
        length += data.len();
        start.extend(data.iter().take(100 - start.len()));
    }
    let headers: serde_json::Map<_, _> =
        head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect();
    let echo = json!({"port": port, "target": head.uri.to_string(), "headers": headers, "length": length, "body": String::from_utf8_lossy(&start)});
    let status = head.headers.get("x-status").map_or("200", |status| status.to_str().unwrap());
    Ok(response.status(status).body(Full::from(echo.to_string()).boxed_unsync()).unwrap())
}
