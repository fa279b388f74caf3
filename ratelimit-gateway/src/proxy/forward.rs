//! Sending a request to an upstream. One that may have arrived is sent again only if that is safe.

use std::{error::Error, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, Uri, Version, header, request::Parts};
use hyper::{
    body::{Body, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;

use super::{
    Worker,
    body::{Broken, Flow, Passing},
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
    /// With the request, if it is safe to send it again.
    Broken(Option<Box<Request<Passing>>>, hyper::Error),
    Final(Malformed),
}

pub(super) async fn forward(
    worker: &Worker,
    upstreams: &Balancer,
    head: Parts,
    body: Passing,
    wishes: &Wishes,
) -> Result<Response<Passing>, Refusal> {
    let mut request = Request::from_parts(head, body);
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
            address(&mut request, upstream, is_http2);
            match exchange(sender, request, timeout).await {
                Ok((response, loan)) => {
                    upstream.mark_alive();
                    return Ok(receive(response, loan, timeout));
                }
                Err(Failure::Final(answer)) => return Err(failed(answer)),
                Err(Failure::Broken(again, error)) => {
                    if is_new && again.is_some() && !error.is_parse() {
                        upstream.mark_dead(&error);
                    }
                    problem = BAD_ANSWER;
                    request = *again.ok_or_else(|| failed(BAD_ANSWER))?;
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

async fn exchange(
    mut sender: Sender,
    mut request: Request<Passing>,
    timeout: Option<Duration>,
) -> Result<(Response<Incoming>, Option<Loan>), Failure> {
    let spare = request.method().is_idempotent().then(|| request.body().copy()).flatten();
    let spare = spare.map(|body| (request.method().clone(), request.uri().clone(), request.headers().clone(), body));
    let progress = request.body_mut().progress();
    let result = {
        let mut sent = pin!(async {
            match &mut sender {
                Sender::Http1(loan) => Some(loan.sender.as_mut()?.try_send_request(request).await),
                Sender::Http2(sender) => Some(sender.try_send_request(request).await),
            }
        });
        // An upload that moves is not the upstream's silence.
        let pieces = || progress.as_ref().map(|progress| progress.load(Relaxed));
        loop {
            let before = pieces();
            match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), &mut sent).await {
                Ok(result) => break result.ok_or(Failure::Final(UNREACHABLE))?,
                Err(_) if pieces() == before => return Err(Failure::Final(TOO_SLOW)),
                Err(_) => {}
            }
        }
    };
    let mut error = match result {
        Ok(response) => return Ok((response, if let Sender::Http1(loan) = sender { Some(loan) } else { None })),
        Err(error) => error,
    };
    let (unsent, error) = (error.take_message(), error.into_error());
    if let Some(clients_fault) = error.source().and_then(|source| source.downcast_ref::<Broken>()) {
        return Err(Failure::Final(clients_fault.of_request()));
    }
    let copy = spare.map(|(method, uri, headers, body)| {
        let mut copy = Request::new(body);
        (*copy.method_mut(), *copy.uri_mut(), *copy.headers_mut()) = (method, uri, headers);
        copy
    });
    Err(Failure::Broken(unsent.or(copy).map(Box::new), error))
}

fn receive(mut response: Response<Incoming>, loan: Option<Loan>, timeout: Option<Duration>) -> Response<Passing> {
    headers::remove_hop_by_hop(response.headers_mut(), |_| false);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        headers::ask_for_websocket(response.headers_mut());
    }
    // The client's connection does not take on an HTTP/1.0 upstream's ways.
    *response.version_mut() = Version::HTTP_11;
    response.map(|body| Passing::Flowing(Flow::new(body, timeout).holding(loan)))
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
