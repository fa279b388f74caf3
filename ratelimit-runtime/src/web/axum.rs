//! The axum adapter.

use std::{
    borrow::Cow,
    marker::PhantomData,
    net::{IpAddr, SocketAddr},
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use axum::{
    body::Body,
    extract::{ConnectInfo, FromRequest, FromRequestParts, RawPathParams, Request, connect_info::MockConnectInfo},
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    HeldBody, RequestView, Values,
    caller::Keys,
    gate::{self, Ending, Extraction, Gate, Limited, Refusal, Unextracted},
};
use crate::{By, Limit, Limiter, Permit, Rejected};

struct View<'a> {
    parts: &'a Parts,
    path: Option<RawPathParams>,
}

impl<'a> View<'a> {
    fn new(parts: &'a mut Parts, limit: &Limit) -> Self {
        let mut path = None;
        if limit.0.by.iter().any(|source| matches!(source, By::Path(_))) {
            // The only way to the router's parameters is an extractor, which is ready at once.
            let extraction = pin!(RawPathParams::from_request_parts(parts, &()));
            if let Poll::Ready(parameters) = extraction.poll(&mut Context::from_waker(Waker::noop())) {
                path = parameters.ok();
            }
        }
        Self { parts, path }
    }
}

impl RequestView for View<'_> {
    fn peer(&self) -> Option<IpAddr> {
        let extensions = &self.parts.extensions;
        let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
        real.or_else(|| extensions.get::<MockConnectInfo<SocketAddr>>().map(|peer| peer.0)).map(|peer| peer.ip())
    }

    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.parts.headers.get_all(name).into_iter().map(|value| value.as_bytes())
    }

    fn query(&self) -> &str {
        self.parts.uri.query().unwrap_or_default()
    }

    fn parameter(&self, source: &By) -> Values<'_> {
        let By::Path(name) = source else { return Values::new() };
        let parameters = self.path.iter().flatten();
        parameters.filter(|(found, _)| found == name).map(|(_, value)| value.as_bytes().into()).collect()
    }
}

fn finish(permit: &mut Permit<'_>, mut response: Response) -> Response {
    permit.conclude(response.status().as_u16(), response.headers_mut());
    if permit.holds_slot() { response.map(|body| Body::new(HeldBody::new(body, permit))) } else { response }
}

impl IntoResponse for Rejected {
    fn into_response(self) -> Response {
        Limiter::current().response(&self).map(Body::from)
    }
}

/// Keeps [`Gate`]'s extractor apart from axum's blanket one. `M` is the marker of its arguments.
#[derive(Debug)]
pub struct ViaGate<M>(PhantomData<fn() -> M>);

struct Pending<S, M> {
    parts: Parts,
    body: Body,
    state: S,
    _marker: ViaGate<M>,
}

impl<S: Send + Sync + 'static, M: 'static, T: FromRequest<S, M>> Unextracted<T> for Pending<S, M> {
    fn keys(&mut self, limiter: &Limiter, limit: &Limit) -> Result<Keys, Rejected> {
        limiter.keys(limit, &View::new(&mut self.parts, limit))
    }

    fn extract(self: Box<Self>) -> Extraction<T> {
        Box::pin(async move {
            let Self { parts, body, state, .. } = *self;
            let extracted = T::from_request(Request::from_parts(parts, body), &state).await;
            extracted.map_err(|rejection| -> Refusal { Box::new(rejection.into_response()) })
        })
    }
}

impl<S: Clone + Send + Sync + 'static, M: 'static, T: FromRequest<S, M>> FromRequest<S, ViaGate<M>> for Gate<T> {
    type Rejection = std::convert::Infallible;

    async fn from_request(request: Request, state: &S) -> Result<Self, Self::Rejection> {
        let (parts, body) = request.into_parts();
        let limiter = gate::limiter_or_current(parts.extensions.get());
        Ok(Self {
            limiter,
            request: Box::new(Pending { parts, body, state: state.clone(), _marker: ViaGate::<M>(PhantomData) }),
        })
    }
}

impl<T: IntoResponse> IntoResponse for Limited<T> {
    fn into_response(mut self) -> Response {
        let response = match self.ending {
            Ending::Returned(value) => value.into_response(),
            Ending::Rejected(rejected) => self.call.permit.limiter.response(&rejected).map(Body::from),
            Ending::Refused(refusal) => match refusal.downcast::<Response>() {
                Ok(response) => *response,
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            },
        };
        finish(&mut self.call.permit, response)
    }
}

/// A limit is a tower layer: `router.layer(limit)` counts every request of the router.
impl<S> Layer<S> for Limit {
    type Service = LimitService<S>;

    fn layer(&self, inner: S) -> LimitService<S> {
        LimitService { inner, limit: self.clone() }
    }
}

/// The service that layering a [`Limit`] on one gives.
#[derive(Clone, Debug)]
pub struct LimitService<S> {
    inner: S,
    limit: Limit,
}

impl<S, B> Service<http::Request<B>> for LimitService<S>
where
    S: Service<http::Request<B>, Response: IntoResponse, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        // The service that was polled ready is the one that must be called.
        let Self { mut inner, limit } = std::mem::replace(self, self.clone());
        Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let limiter = gate::limiter_or_current(parts.extensions.get());
            let charges = limiter.charges(&limit, &View::new(&mut parts, &limit));
            let mut permit = match async { Limiter::decide(Cow::Borrowed(&*limiter), &mut charges?).await }.await {
                Ok(permit) => permit,
                Err(rejected) => return Ok(limiter.response(&rejected).map(Body::from)),
            };
            let response = inner.call(http::Request::from_parts(parts, body)).await?;
            Ok(finish(&mut permit, response.into_response()))
        })
    }
}
