//! One attribute on an actix-web handler. Run two copies with `RATELIMIT_REDIS_URL` set and
//! different `PORT`s, and they share the count.

use actix_web::{App, HttpServer, Responder, get};
use ratelimit_runtime::repeat_limit;

#[get("/orders")]
#[repeat_limit(lock_time = 10, lock_num = 100, service = "admin")]
async fn orders() -> impl Responder {
    "your orders\n"
}

#[get("/hello")]
#[repeat_limit(lock_time = "1m", lock_num = 3, by = ip)]
async fn hello() -> impl Responder {
    "hello\n"
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let port: u16 = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let server = HttpServer::new(|| App::new().service(orders).service(hello)).bind(("127.0.0.1", port))?;
    println!("Try this four times:  curl -i http://127.0.0.1:{port}/hello");
    Ok(server.run().await?)
}
