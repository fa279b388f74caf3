//! Sending a request to an upstream. One that may have arrived is sent again only if that is safe.

use std::{error::Error, io, pin::pin, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, Uri, Version, header};
use hyper::{
    body::{Body, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;

use super::{
    Worker,
    body::{Broken, Passing},
    headers::{self, Wishes},
    pool::{Loan, Sender},
    upstream::{Balancer, Scheme, Upstream},
};
use crate::{
    gateway::{Refusal, refusal},
    request::Problem,
    sync::lock,
};

const UNREACHABLE: Problem = (StatusCode::BAD_GATEWAY, "The upstream cannot be reached.");
pub(super) const BAD_ANSWER: Problem = (StatusCode::BAD_GATEWAY, "The upstream gave no valid answer.");
const TOO_SLOW: Problem = (StatusCode::GATEWAY_TIMEOUT, "The upstream did not answer in time.");

/// Enough for a stale connection, a dying upstream and a live one. A request that kills its upstream stops here.
const MAX_DELIVERIES: u32 = 3;

enum Failure {
    /// The request is back in its place, and safe to send again.
    Harmless {
        error: hyper::Error,
        may_have_arrived: bool,
    },
    Final(Problem),
}

pub(super) async fn forward(
    worker: &Worker,
    upstreams: &Balancer,
    request: &mut Request<Passing>,
    wishes: &Wishes,
) -> Result<Response<Passing>, Refusal> {
    // A gRPC stream may be quiet for long, and has a deadline of its own.
    let timeout = (!wishes.is_grpc).then_some(worker.settings.upstream_timeout);
    let (mut problem, mut deliveries) = (UNREACHABLE, 0);
    for upstream in upstreams.in_turn() {
        let is_http2 = !wishes.is_websocket && (wishes.is_grpc || upstream.scheme == Scheme::H2c);
        // The client chose any other, and an upstream that does not speak it is not down.
        let is_usual_protocol = is_http2 == (upstream.scheme == Scheme::H2c);
        let pool = worker.pools.of(upstream);
        // A pooled connection may have been closed just now, so a new one gets a try after it.
        for pooled in pool.reuse(is_http2).map(Some).into_iter().chain([None]) {
            let is_new = pooled.is_none();
            let sender = match pooled {
                Some(sender) => sender,
                None => match Box::pin(pool.connect(upstream, is_http2, &worker.settings.connectors)).await {
                    Ok(sender) => sender,
                    Err(error) => {
                        let is_tls_refusal = error
                            .downcast_ref::<io::Error>()
                            .is_some_and(|error| error.kind() == io::ErrorKind::InvalidData);
                        if is_usual_protocol || !is_tls_refusal {
                            upstream.mark_dead(&format_args!("{error:#}"));
                        }
                        problem = if error.is::<tokio::time::error::Elapsed>() { TOO_SLOW } else { UNREACHABLE };
                        break;
                    }
                },
            };
            address(request, upstream, is_http2);
            match exchange(sender, request, timeout).await {
                Ok(response) => {
                    upstream.mark_alive();
                    return Ok(response);
                }
                Err(Failure::Final(answer)) => return Err(failed(answer)),
                Err(Failure::Harmless { error, may_have_arrived }) => {
                    if is_new && is_usual_protocol && !error.is_parse() {
                        upstream.mark_dead(&error);
                    }
                    deliveries += u32::from(may_have_arrived);
                    if deliveries == MAX_DELIVERIES {
                        return Err(failed(BAD_ANSWER));
                    }
                    problem = BAD_ANSWER;
                }
            }
        }
    }
    Err(failed(problem))
}

fn failed(answer: Problem) -> Refusal {
    metrics::counter!("ratelimit_gateway_forwarding_errors_total", "status" => answer.0.as_str().to_owned())
        .increment(1);
    refusal(answer)
}

/// Puts the request in the form of the HTTP version that it leaves in.
fn address(request: &mut Request<Passing>, upstream: &Upstream, is_http2: bool) {
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    if is_http2 {
        uri.scheme =
            Some(if upstream.scheme == Scheme::Https { http::uri::Scheme::HTTPS } else { http::uri::Scheme::HTTP });
        uri.authority =
            headers::take_authority(request.headers_mut()).or(uri.authority).or(Some(upstream.authority.clone()));
    } else {
        let (authority, is_unsized) = (uri.authority.take(), request.body().size_hint().exact().is_none());
        uri.scheme = None;
        let headers = request.headers_mut();
        if !headers.contains_key(header::HOST) {
            headers.extend(
                authority.as_ref().unwrap_or(&upstream.authority).as_str().parse().map(|host| (header::HOST, host)),
            );
        }
        if is_unsized {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if headers.contains_key(header::TE) {
            headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
        }
    }
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    *request.version_mut() = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
}

/// Takes the request out of its place, and leaves a copy there if it could be sent twice.
async fn exchange(
    mut sender: Sender,
    request: &mut Request<Passing>,
    limit: Option<Duration>,
) -> Result<Response<Passing>, Failure> {
    let progress = request.body_mut().progress();
    let spare = request.method().is_idempotent().then(|| request.body().copy()).flatten();
    let has_spare = spare.is_some();
    let mut sent = pin!({
        let mut left = Request::new(spare.unwrap_or(Passing::Absent));
        if has_spare {
            (*left.method_mut(), *left.uri_mut()) = (request.method().clone(), request.uri().clone());
            *left.headers_mut() = request.headers().clone();
        }
        sender.send(std::mem::replace(request, left))
    });
    let (timeout, mut silence) = (limit.unwrap_or(Duration::MAX), Duration::ZERO);
    let mut error = loop {
        match tokio::time::timeout(timeout - silence, &mut sent).await {
            Ok(Ok(response)) => return Ok(receive(response, sender.into_loan(), limit)),
            Ok(Err(error)) => break error,
            // An upload that moves is not the upstream's silence.
            Err(_) => match progress.as_ref().map(|last_piece| lock(last_piece).elapsed()) {
                Some(since) if since < timeout => silence = since,
                _ => return Err(Failure::Final(TOO_SLOW)),
            },
        }
    };
    let (unsent, error) = (error.take_message(), error.into_error());
    if let Some(clients_fault) = error.source().and_then(|source| source.downcast_ref::<Broken>()) {
        return Err(Failure::Final(clients_fault.of_request()));
    }
    let may_have_arrived = unsent.is_none();
    match unsent {
        Some(unsent) => *request = unsent,
        None if has_spare => {}
        None => return Err(Failure::Final(BAD_ANSWER)),
    }
    Err(Failure::Harmless { error, may_have_arrived })
}

fn receive(mut response: Response<Incoming>, loan: Option<Loan>, timeout: Option<Duration>) -> Response<Passing> {
    headers::remove_hop_by_hop(response.headers_mut(), |_| false);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        headers::ask_for_websocket(response.headers_mut());
    }
    // The client's connection does not take on an HTTP/1.0 upstream's ways.
    *response.version_mut() = Version::HTTP_11;
    response.map(|body| Passing::flowing(body, timeout, loan))
}

pub(super) fn without_body(mut response: Response<Passing>) -> Response<Passing> {
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.map(|_| Passing::Absent)
}

/// Carries a WebSocket until either side closes it, and keeps `held` until then.
pub(super) async fn tunnel(client: OnUpgrade, upstream: OnUpgrade, held: impl Send) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        // A broken tunnel has nobody left to tell.
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream)).await;
    }
    drop(held);
}
