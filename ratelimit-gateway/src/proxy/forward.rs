//! Sending a request to an upstream. One that may have arrived is sent again only if that is safe.

use std::{error::Error, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::Either;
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
    request::Malformed,
};

const UNREACHABLE: Malformed = (StatusCode::BAD_GATEWAY, "The upstream cannot be reached.");
pub(super) const BAD_ANSWER: Malformed = (StatusCode::BAD_GATEWAY, "The upstream gave no valid answer.");
const TOO_SLOW: Malformed = (StatusCode::GATEWAY_TIMEOUT, "The upstream did not answer in time.");

enum Failure {
    /// The request is back in its place, and safe to send again.
    Harmless(hyper::Error),
    Final(Malformed),
}

pub(super) async fn forward(
    worker: &Worker,
    upstreams: &Balancer,
    request: &mut Request<Passing>,
    wishes: &Wishes,
) -> Result<Response<Passing>, Refusal> {
    // A gRPC stream may be quiet for long, and has a deadline of its own.
    let timeout = (!wishes.is_grpc).then_some(worker.settings.upstream_timeout);
    let mut problem = UNREACHABLE;
    for upstream in upstreams.in_turn() {
        let is_http2 = !wishes.is_websocket && (wishes.is_grpc || upstream.scheme == Scheme::H2c);
        let pool = worker.pools.of(upstream);
        // A pooled connection may have been closed just now, so a new one gets a try after it.
        for pooled in pool.reuse(is_http2).map(Some).into_iter().chain([None]) {
            let is_new = pooled.is_none();
            let sender = match pooled {
                Some(sender) => sender,
                None => match Box::pin(pool.connect(upstream, is_http2, &worker.settings.connectors)).await {
                    Ok(sender) => sender,
                    Err(error) => {
                        upstream.mark_dead(&format_args!("{error:#}"));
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
                Err(Failure::Harmless(error)) => {
                    if is_new && !error.is_parse() {
                        upstream.mark_dead(&error);
                    }
                    problem = BAD_ANSWER;
                }
            }
        }
    }
    Err(failed(problem))
}

fn failed(answer: Malformed) -> Refusal {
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
    timeout: Option<Duration>,
) -> Result<Response<Passing>, Failure> {
    let progress = request.body_mut().progress();
    let spare = request.method().is_idempotent().then(|| request.body().copy()).flatten();
    let has_spare = spare.is_some();
    let mut sent = pin!({
        let mut left = Request::new(spare.unwrap_or(Passing::Withheld));
        if has_spare {
            (*left.method_mut(), *left.uri_mut()) = (request.method().clone(), request.uri().clone());
            *left.headers_mut() = request.headers().clone();
        }
        let request = std::mem::replace(request, left);
        match &mut sender {
            Sender::Http1(Loan { sender: Some(sender), .. }) => Either::Left(sender.try_send_request(request)),
            Sender::Http1(_) => return Err(Failure::Final(UNREACHABLE)),
            Sender::Http2(sender) => Either::Right(sender.try_send_request(request)),
        }
    });
    // An upload that moves is not the upstream's silence.
    let pieces = || progress.as_ref().map(|progress| progress.load(Relaxed));
    let mut error = loop {
        let before = pieces();
        match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), &mut sent).await {
            Ok(Ok(response)) => {
                return Ok(receive(
                    response,
                    if let Sender::Http1(loan) = sender { Some(loan) } else { None },
                    timeout,
                ));
            }
            Ok(Err(error)) => break error,
            Err(_) if pieces() == before => return Err(Failure::Final(TOO_SLOW)),
            Err(_) => {}
        }
    };
    let (unsent, error) = (error.take_message(), error.into_error());
    if let Some(clients_fault) = error.source().and_then(|source| source.downcast_ref::<Broken>()) {
        return Err(Failure::Final(clients_fault.of_request()));
    }
    match unsent {
        Some(unsent) => *request = unsent,
        None if has_spare => {}
        None => return Err(Failure::Final(BAD_ANSWER)),
    }
    Err(Failure::Harmless(error))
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
    response.map(|_| Passing::Withheld)
}

/// Carries a WebSocket until either side closes it, and keeps `held` until then.
pub(super) async fn tunnel(client: OnUpgrade, upstream: OnUpgrade, held: impl Send) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        // A broken tunnel has nobody left to tell.
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream)).await;
    }
    drop(held);
}
