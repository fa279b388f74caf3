//! The reverse proxy: one request, from the client through the rules to an upstream and back.

mod activity;
mod body;
mod connection;
mod forward;
mod headers;
mod pool;
mod sockets;
pub(crate) mod tls;
mod upstream;
mod workers;

use std::{net::IpAddr, sync::Arc, time::Duration};

use body::Passing;
use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{body::Body as _, upgrade::OnUpgrade};
use ratelimit_runtime::web::HeldBody;
use tokio::sync::watch;
pub(crate) use upstream::{Balancer, Upstream};
pub(crate) use workers::serve;

use crate::{
    cors::allow_page_to_read,
    gateway::{Gateway, Refusal, refusal},
    request::{MAX_BODY, Request},
};

pub(crate) struct Settings {
    pub(crate) client_timeout: Duration,
    pub(crate) upstream_timeout: Duration,
    pub(crate) acceptor: Option<tokio_rustls::TlsAcceptor>,
    pub(crate) connectors: tls::Connectors,
}

/// What the connections of one thread share.
struct Worker {
    gateway: Arc<Gateway>,
    settings: Arc<Settings>,
    pools: pool::Pools,
}

/// One client's connection.
struct Client {
    worker: Arc<Worker>,
    peer: IpAddr,
    /// The same, ready for forwarding headers.
    peer_text: HeaderValue,
    /// Turns true at shutdown, which then waits for every clone of it to be dropped.
    draining: watch::Receiver<bool>,
}

type Response = http::Response<HeldBody<Passing>>;

impl Client {
    /// Takes the request by reference from here on: each `async fn` keeps a copy of what it is given.
    async fn respond(&self, request: &mut http::Request<Passing>) -> Response {
        let origin = request.headers().get(header::ORIGIN).cloned();
        let (is_head, is_http_10) = (request.method() == Method::HEAD, request.version() == http::Version::HTTP_10);
        let mut response = self.proxy(request).await.unwrap_or_else(|own| own.map(|text| Passing::own(text).into()));
        let is_own = response.body().get_ref().is_own();
        if is_own && is_head {
            *response.body_mut() = Passing::own(Vec::new()).into();
        } else if is_http_10 && response.body().size_hint().exact().is_none() {
            // Its end is the connection's, so hyper must not promise to keep that alive.
            *response.version_mut() = http::Version::HTTP_10;
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(origin) = origin {
            allow_page_to_read(response.headers_mut(), is_own.then_some(origin));
        }
        response
    }

    async fn proxy(&self, request: &mut http::Request<Passing>) -> Result<Response, Refusal> {
        let Worker { gateway, settings, .. } = &*self.worker;
        if request.method() == Method::CONNECT {
            return Err(refusal((StatusCode::METHOD_NOT_ALLOWED, "This is not a forward proxy.")));
        }
        // First, so that `Connection` cannot show a header to the rules and hide it from the upstream.
        let wishes = headers::normalise(request, &gateway.limiter.config().client_ip_header).map_err(refusal)?;
        let mut body = std::mem::replace(request.body_mut(), Passing::Absent);
        body.be_patient_for((!wishes.is_grpc).then_some(settings.client_timeout));

        let rules = gateway.rules()?;
        let (permit, route, caller, is_preflight) = {
            let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
            let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
            let mut seen =
                Request::new(request.method(), host, target, request.headers(), self.peer).map_err(refusal)?;
            seen.is_preflight &= body.is_end_stream();
            let matched = rules.applying(&seen);

            let is_small = || body.size_hint().upper().is_some_and(|size| size <= MAX_BODY as u64);
            if matched.needs_body() || matched.reads_body() && is_small() {
                let bytes = Box::pin(read_body(body, settings.client_timeout)).await?;
                seen.body = matched.body_parameters(seen.headers, seen.query, &bytes).map_err(refusal)?;
                body = bytes.into();
            }
            let permit = gateway.decide(&matched.rules, &seen).await?;
            (permit, matched.route, gateway.limiter.client_ip(&seen).unwrap_or(self.peer), seen.is_preflight)
        };
        let Some(route) = route else {
            return Err(refusal((StatusCode::NOT_FOUND, "No route has this host and path.")));
        };
        *request.body_mut() = body;
        headers::add_forwarding(request.headers_mut(), self, caller, &wishes);
        let client_upgrade = request.extensions_mut().remove::<OnUpgrade>().filter(|_| wishes.is_websocket);
        let forwarded = forward::forward(&self.worker, &route.upstreams, request, &wishes).await;
        // A preflight can pass an allow list without a key. A browser reads only the head of its answer.
        let forwarded = forwarded.map(|response| if is_preflight { forward::without_body(response) } else { response });
        let mut response = permit.finish(forwarded.unwrap_or_else(|own| own.map(Passing::own)));

        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = client_upgrade.ok_or_else(|| refusal(forward::BAD_ANSWER))?;
            let upstream = hyper::upgrade::on(&mut response);
            // The body holds the request's `concurrency` slots, which the tunnel keeps to its end.
            let held = (std::mem::replace(response.body_mut(), Passing::own(Vec::new()).into()), self.draining.clone());
            tokio::spawn(forward::tunnel(client, upstream, held));
        }
        Ok(response)
    }
}

async fn read_body(body: Passing, timeout: Duration) -> Result<bytes::Bytes, Refusal> {
    const TOO_LARGE: (StatusCode, &str) = (StatusCode::PAYLOAD_TOO_LARGE, "This request's body can be 64 KiB at most.");
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(refusal(TOO_LARGE));
    }
    let collected = tokio::time::timeout(timeout, Limited::new(body, MAX_BODY).collect()).await;
    match collected.map_err(|_| refusal(body::Broken::Stalled.of_request()))? {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(refusal(TOO_LARGE)),
        Err(error) => {
            Err(refusal(error.downcast_ref::<body::Broken>().map_or(body::CUT_SHORT, body::Broken::of_request)))
        }
    }
}
