//! The attribute on an axum handler, under a limit on the whole router.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use ratelimit_runtime::{Algorithm, By, Limit, repeat_limit};

#[repeat_limit(lock_time = "1m", lock_num = 3, by = (ip, path("name")))]
async fn hello(State(greeting): State<&'static str>, Path(name): Path<String>) -> String {
    format!("{greeting}, {name}\n")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let site =
        Limit::new("site").by(By::Ip).algorithm(Algorithm::TokenBucket).lock_time(Duration::from_secs(1)).lock_num(20);
    let app = Router::new().route("/hello/{name}", get(hello)).layer(site).with_state("Hello");

    let port: u16 = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Try this four times:  curl -i http://127.0.0.1:{port}/hello/world");
    // `by = ip` needs the peer's address, which axum gives only when asked to.
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
