//! The attribute and the middleware, as an application uses them. Its expansion must stay lint-clean.
#![deny(clippy::pedantic)]

mod actix;
mod axum;
mod callers;
mod options;
mod plain;
mod shapes;
mod wait;

use actix_web::{App, HttpServer, web::ServiceConfig};
use ratelimit_runtime::testing::TestLimiter;

/// Serves `routes` on a loopback port, on threads of its own, with the test's limiter.
fn serve(limits: &TestLimiter, routes: fn(&mut ServiceConfig)) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, limiter) = (listener.local_addr().unwrap().port(), limits.limiter());
    std::thread::spawn(move || {
        let server = HttpServer::new(move || App::new().app_data(limiter.clone()).configure(routes));
        let server = server.workers(2).disable_signals().listen(listener).unwrap();
        actix_web::rt::System::new().block_on(async { server.run().await })
    });
    port
}
