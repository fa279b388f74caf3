//! A small SaaS API: a login, an SMS endpoint, paid plans and a slow export.

use std::{
    future::{Ready, ready},
    time::Duration,
};

use actix_web::{
    App, Error, FromRequest, HttpRequest, HttpResponse, HttpServer, Responder, ResponseError, dev::Payload,
    error::ErrorUnauthorized, get, post, web,
};
use futures_util::{StreamExt, stream};
use ratelimit_runtime::{Limiter, Rejected, repeat_limit};
use serde::Deserialize;

/// A real service would look the key up in its database.
struct Account {
    id: u64,
    searches_per_minute: u64,
    is_staff: bool,
}

impl FromRequest for Account {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(match request.headers().get("x-api-key").map(|key| key.as_bytes()) {
            Some(b"free") => Ok(Self { id: 1, searches_per_minute: 5, is_staff: false }),
            Some(b"pro") => Ok(Self { id: 2, searches_per_minute: 600, is_staff: false }),
            Some(b"staff") => Ok(Self { id: 3, searches_per_minute: 5, is_staff: true }),
            _ => Err(ErrorUnauthorized("unknown API key\n")),
        })
    }
}

/// An error type that swallows every error. It looks for a rejection, so that one stays a 429.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct ApiError(#[from] anyhow::Error);

impl ResponseError for ApiError {
    fn error_response(&self) -> HttpResponse {
        match self.0.downcast_ref::<Rejected>() {
            Some(rejected) => rejected.error_response(),
            None => HttpResponse::InternalServerError().finish(),
        }
    }
}

#[derive(Deserialize)]
struct Login {
    email: String,
    password: String,
}

/// Twenty tries a minute from one address, and five wrong passwords an hour for one account.
#[post("/login")]
#[repeat_limit(lock_time = "1m", lock_num = 20, by = ip)]
#[repeat_limit(lock_time = "1h", lock_num = 5, key = form.email.to_lowercase(), refund_on = success)]
async fn login(form: web::Json<Login>) -> HttpResponse {
    if form.password == "open sesame" { HttpResponse::Ok().finish() } else { HttpResponse::Unauthorized().finish() }
}

/// Each message costs money, so none is sent unchecked; and the provider takes ten a second.
#[repeat_limit(plain, lock_time = "10m", lock_num = 3, algorithm = sliding_window, key = phone, on_outage = deny)]
#[repeat_limit(lock_time = 1, lock_num = 10, algorithm = token_bucket, wait = "2s")]
async fn send_code(phone: &str) -> anyhow::Result<()> {
    tracing::info!("sent a code");
    Ok(())
}

#[post("/sms/{phone}")]
async fn sms(phone: web::Path<String>) -> Result<&'static str, ApiError> {
    send_code(&phone).await?;
    Ok("sent\n")
}

#[derive(Deserialize)]
struct Search {
    pages: u32,
}

/// The plan sets the quota, a page is a call, and our own failures are free.
#[get("/search")]
#[repeat_limit(
    algorithm = token_bucket,
    lock_time = "1m",
    lock_num = account.searches_per_minute,
    key = account.id,
    cost = query.pages.max(1),
    skip = account.is_staff,
    refund_on = server_error,
    message = "Your plan's searches are used up."
)]
async fn search(account: Account, query: web::Query<Search>) -> impl Responder {
    format!("{} pages\n", query.pages)
}

/// One export at a time for each account, until its last row is sent.
#[get("/export")]
#[repeat_limit(algorithm = concurrency, lock_num = 1, lock_time = 2, key = account.id)]
async fn export(account: Account) -> impl Responder {
    HttpResponse::Ok().streaming(stream::iter(1..=60).then(|row| async move {
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok::<_, Error>(web::Bytes::from(format!("row {row}\n")))
    }))
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    Limiter::current().ready().await?;
    let port: u16 = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let app = || App::new().service((login, sms, search, export));
    let server = HttpServer::new(app).bind(("127.0.0.1", port))?;
    println!("Try this three times:  curl -i -H 'x-api-key: free' 'http://127.0.0.1:{port}/search?pages=2'");
    Ok(server.run().await?)
}
