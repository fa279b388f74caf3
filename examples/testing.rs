//! Testing your own limited handler: `cargo test --example testing`.

use actix_web::{App, HttpServer, Responder, get};
use ratelimit_runtime::repeat_limit;

#[get("/hello")]
#[repeat_limit(lock_time = "1m", lock_num = 3, by = ip)]
async fn hello() -> impl Responder {
    "hello\n"
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    HttpServer::new(|| App::new().service(hello)).bind(("127.0.0.1", 8080))?.run().await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix_web::test::{TestRequest, call_service, init_service};
    use ratelimit_runtime::testing::TestLimiter;

    use super::*;

    #[actix_web::test]
    async fn the_fourth_hello_waits_for_the_next_minute() {
        // This test's own counters, and a clock that moves only when it is told to.
        let limits = TestLimiter::install();
        let app = init_service(App::new().service(hello)).await;
        let request = || TestRequest::get().uri("/hello").peer_addr("203.0.113.7:1".parse().unwrap()).to_request();

        for status in [200, 200, 200, 429] {
            assert_eq!(call_service(&app, request()).await.status(), status);
        }
        limits.advance(Duration::from_secs(60));
        assert_eq!(call_service(&app, request()).await.status(), 200);
    }
}
