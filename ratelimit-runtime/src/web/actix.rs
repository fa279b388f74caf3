//! The actix-web adapter.

use std::{
    borrow::Cow,
    future::{Ready, ready},
    net::IpAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    Error, FromRequest, HttpRequest, HttpResponse, Responder, ResponseError,
    body::{BodySize, BoxBody, MessageBody},
    dev::{Payload, Service, ServiceRequest, ServiceResponse, Transform, forward_ready},
    error::InternalError,
    http::{
        StatusCode,
        header::{HeaderMap, HeaderName},
    },
    web::{Bytes, Data},
};
use percent_encoding::percent_decode_str;
use send_wrapper::SendWrapper;

use super::{
    HeldBody, RequestView, Response, Values,
    caller::Keys,
    gate::{self, Ending, Extraction, Gate, Limited, Refusal, Unextracted},
};
use crate::{By, Limit, Limiter, Permit, Rejected};

super::response::headers!(HeaderMap, HeaderName);

impl RequestView for HttpRequest {
    fn peer(&self) -> Option<IpAddr> {
        self.peer_addr().map(|peer| peer.ip())
    }

    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.headers().get_all(name).map(|value| value.as_bytes())
    }

    fn query(&self) -> &str {
        self.query_string()
    }

    fn parameter(&self, source: &By) -> Values<'_> {
        let By::Path(name) = source else { return Values::new() };
        // The router leaves `%`, `/` and `+` encoded; `web::Path` decodes them as this does.
        self.match_info().get(name).map(|value| percent_decode_str(value).into()).into_iter().collect()
    }
}

fn limiter_of(request: &HttpRequest) -> Cow<'static, Limiter> {
    gate::limiter_or_current(request.app_data().or_else(|| request.app_data().map(Data::<Limiter>::get_ref)))
}

fn convert(response: Response) -> HttpResponse {
    let mut builder = HttpResponse::build(convert_status(response.status()));
    for (name, value) in response.headers() {
        builder.append_header((name.as_str(), value.as_bytes()));
    }
    builder.body(response.into_body())
}

fn convert_status(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn finish(permit: &mut Permit<'_>, mut response: HttpResponse) -> HttpResponse {
    permit.conclude(response.status().as_u16(), response.headers_mut());
    if permit.holds_slot() { response.map_body(|_, body| BoxBody::new(HeldBody::new(body, permit))) } else { response }
}

impl ResponseError for Rejected {
    fn status_code(&self) -> StatusCode {
        convert_status(self.status())
    }

    fn error_response(&self) -> HttpResponse {
        convert(Limiter::current().response(self))
    }
}

impl Responder for Rejected {
    type Body = BoxBody;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse {
        convert(limiter_of(request).response(&self))
    }
}

impl MessageBody for HeldBody<BoxBody> {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let polled = Pin::new(&mut self.body).poll_next(context);
        self.watch(polled)
    }
}

// `SendWrapper` lets one `Gate` type serve axum too. actix never moves a request between threads.
impl<T: FromRequest + 'static> Unextracted<T> for SendWrapper<(HttpRequest, Payload)> {
    fn keys(&mut self, limiter: &Limiter, limit: &Limit) -> Result<Keys, Rejected> {
        limiter.keys(limit, &self.0)
    }

    fn extract(self: Box<Self>) -> Extraction<T> {
        let (request, mut payload) = self.take();
        let refusal = |error: T::Error| -> Refusal { Box::new(SendWrapper::<Error>::new(error.into())) };
        Box::pin(SendWrapper::new(async move { T::from_request(&request, &mut payload).await.map_err(refusal) }))
    }
}

impl<T: FromRequest + 'static> FromRequest for Gate<T> {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let unextracted = Box::new(SendWrapper::new((request.clone(), payload.take())));
        ready(Ok(Self { limiter: limiter_of(request), request: unextracted }))
    }
}

impl<T: Responder> Responder for Limited<T> {
    type Body = BoxBody;

    fn respond_to(mut self, request: &HttpRequest) -> HttpResponse {
        let response = match self.ending {
            Ending::Returned(value) => value.respond_to(request).map_into_boxed_body(),
            Ending::Rejected(rejected) => convert(self.call.permit.limiter.response(&rejected)),
            Ending::Refused(refusal) => match refusal.downcast::<SendWrapper<Error>>() {
                Ok(error) => HttpResponse::from_error(error.take()),
                Err(_) => HttpResponse::InternalServerError().finish(),
            },
        };
        finish(&mut self.call.permit, response)
    }
}

/// A limit is middleware: `scope.wrap(limit)` counts every request of the scope.
impl<S, B> Transform<S, ServiceRequest> for Limit
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = LimitMiddleware<S>;
    type InitError = ();
    type Future = Ready<Result<LimitMiddleware<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(LimitMiddleware { inner: Rc::new(inner), limit: Rc::new(self.clone()) }))
    }
}

/// The service that wrapping one in a [`Limit`] gives.
#[derive(Debug)]
pub struct LimitMiddleware<S> {
    inner: Rc<S>,
    limit: Rc<Limit>,
}

impl<S, B> Service<ServiceRequest> for LimitMiddleware<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<ServiceResponse, Error>>>>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (inner, limit) = (self.inner.clone(), self.limit.clone());
        Box::pin(async move {
            let limiter = limiter_of(request.request());
            let check = async {
                let mut charges = limiter.charges(&limit, request.request())?;
                Limiter::decide(Cow::Borrowed(&*limiter), &mut charges).await
            };
            let mut permit = match check.await {
                Ok(permit) => permit,
                Err(rejected) => return Ok(request.into_response(convert(limiter.response(&rejected)))),
            };
            match inner.call(request).await {
                Ok(response) => {
                    let (request, response) = response.map_into_boxed_body().into_parts();
                    Ok(ServiceResponse::new(request, finish(&mut permit, response)))
                }
                Err(error) => {
                    let response = finish(&mut permit, error.error_response());
                    Err(InternalError::from_response(error, response).into())
                }
            }
        })
    }
}
