//! Whole requests, sent by `wrk` to servers of one worker each.

use std::{env, net::SocketAddr, process::Command};

use actix_extensible_rate_limit::{
    RateLimiter,
    backend::{SimpleInput, SimpleOutput},
};
use actix_web::{App, HttpResponse, HttpServer, dev::ServiceRequest, http::header::ContentType, web};
use axum::http::{HeaderName, HeaderValue};
use ratelimit_runtime::{By, Limit, repeat_limit};
use test_support::{Process, Redis, free_port};

use crate::{
    contenders::{PERIOD, Script, WINDOW_SCRIPT, extensible_backend, limit},
    load::{self, pin, redis_cpu_seconds},
    report::{Contender, Sample, compare_closely, round_length},
};

const QUOTA: u64 = 1_000_000_000;

/// A server's process and port.
#[derive(Clone, Copy)]
pub struct Server {
    pub process: u32,
    pub port: u16,
}

/// Has `wrk`, on core 1, send `path?user=N` for `keys` values of N over 64 connections.
pub fn wrk(Server { process, port }: Server, path: &str, keys: u32, redis: Option<&Redis>) -> Sample {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/requests.lua");
    let (cpu_before, server_before) = (redis.map(redis_cpu_seconds), load::cpu_micros(process));
    let mut command = Command::new("taskset");
    command.args(["-c", "1", "wrk", "-t1", "-c64", &format!("-d{}", 2 * round_length().as_secs()), "-s", script]);
    let output = command.args([&format!("http://127.0.0.1:{port}"), "--", path, &keys.to_string()]).output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    let figures: Vec<f64> = output.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap()).collect();
    let [requests, micros, refused, p99, socket_errors] = figures[..] else { panic!("wrk said {output}") };
    assert_eq!(socket_errors, 0.0, "{output}");
    Sample {
        per_second: requests * 1e6 / micros,
        passed_percent: 100.0 * (1.0 - refused / requests),
        p99_micros: Some(p99),
        server_micros: Some((load::cpu_micros(process) - server_before) / requests),
        redis_micros: redis.zip(cpu_before).map(|(redis, before)| (redis_cpu_seconds(redis) - before) * 1e6 / requests),
    }
}

async fn unlimited() -> &'static str {
    "hello"
}

#[repeat_limit(lock_time = PERIOD, lock_num = QUOTA, by = query("user"))]
async fn limited() -> &'static str {
    "hello"
}

/// What the limiter adds to a response, with none of its work.
const HEADERS: [(&str, &str); 3] =
    [("x-ratelimit-limit", "1000000000"), ("x-ratelimit-remaining", "999999999"), ("x-ratelimit-reset", "60")];

/// On the multi-threaded runtime of `#[tokio::main]`.
#[tokio::main]
async fn serve_axum(limit: Limit, port: u16) {
    use axum::{extract::RawQuery, http::StatusCode, routing::get};
    let headers = || async {
        (HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))), "hello")
    };
    let app = axum::Router::new().route("/none", get(unlimited)).route("/attribute", get(limited));
    let mut app = app.route("/middleware", get(unlimited).layer(limit)).route("/headers", get(headers));
    if let Ok(url) = env::var("RATELIMIT_REDIS_URL") {
        let script = Script::load(&url, WINDOW_SCRIPT).await;
        let by_hand = move |RawQuery(user): RawQuery| async move {
            let passes = script.passes(&user.unwrap_or_default(), QUOTA).await;
            if passes { Ok(headers().await) } else { Err(StatusCode::TOO_MANY_REQUESTS) }
        };
        app = app.route("/script", get(by_hand));
    }
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await.unwrap();
}

/// The servers, in a process of their own.
pub fn serve(kind: &str, port: u16) {
    let by_user = || limit(QUOTA).by(By::Query("user".into()));
    if kind == "axum" {
        return serve_axum(by_user(), port);
    }
    let headers = || async {
        use actix_web::http::header::{HeaderName, HeaderValue};
        let mut response = HttpResponse::Ok().content_type(ContentType::plaintext()).body("hello");
        for (name, value) in HEADERS {
            response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        }
        response
    };
    let app = move || {
        let app = App::new().route("/none", web::to(unlimited)).route("/attribute", web::to(limited));
        app.service(web::resource("/middleware").wrap(by_user()).to(unlimited)).route("/headers", web::to(headers))
    };
    actix_web::rt::System::new().block_on(async {
        if kind == "actix" {
            return HttpServer::new(app).workers(1).bind(("127.0.0.1", port)).unwrap().run().await.unwrap();
        }
        let backend = extensible_backend(&env::var("RATELIMIT_REDIS_URL").unwrap()).await;
        let app = move || {
            let input = |request: &ServiceRequest| {
                std::future::ready(Ok(SimpleInput {
                    interval: PERIOD,
                    max_requests: QUOTA,
                    key: request.query_string().into(),
                }))
            };
            let middleware = RateLimiter::<_, SimpleOutput, _>::builder(backend.clone(), input).add_headers().build();
            App::new().wrap(middleware).route("/middleware", web::to(unlimited))
        };
        HttpServer::new(app).workers(1).bind(("127.0.0.1", port)).unwrap().run().await.unwrap();
    });
}

/// A server on core 0.
pub fn start(kind: &str, redis: Option<&Redis>) -> (Process, Server) {
    let (port, mut command) = (free_port(), Command::new("taskset"));
    command.args(["-c", "0"]).arg(env::current_exe().unwrap()).args(["serve", kind, &port.to_string()]);
    command.env_clear().envs(redis.map(|redis| ("RATELIMIT_REDIS_URL", redis.url())));
    let process = Process::listening(&mut command, port);
    let server = Server { process: process.id(), port };
    (process, server)
}

pub fn contender<'a>(
    name: &'a str,
    server: Server,
    path: &'a str,
    keys: u32,
    redis: Option<&'a Redis>,
) -> Contender<'a> {
    (name, Box::new(move || wrk(server, path, keys, redis)))
}

pub fn run() {
    for kind in ["actix", "axum"] {
        let (_process, server) = start(kind, None);
        let paths = [
            ("attribute", "/attribute"),
            ("no limit", "/none"),
            ("middleware", "/middleware"),
            ("no limit, three constant headers", "/headers"),
        ];
        compare_closely(
            &format!("{kind}, counters in the process"),
            paths.map(|(name, path)| contender(name, server, path, 10_000, None)).into(),
        );
    }
    let redis = Redis::start();
    pin(redis.process.id(), "1");
    let [(_actix, actix), (_peer, peer), (_axum, axum)] =
        ["actix", "extensible", "axum"].map(|kind| start(kind, Some(&redis)));
    let on_redis = |(name, server, path)| contender(name, server, path, 10_000, Some(&redis));
    let servers = [
        ("attribute", actix, "/attribute"),
        ("actix-extensible-rate-limit", peer, "/middleware"),
        ("middleware", actix, "/middleware"),
    ];
    compare_closely("actix, counters in Redis", servers.map(on_redis).into());
    let servers = [("attribute", axum, "/attribute"), ("hand-written script", axum, "/script")];
    compare_closely("axum, counters in Redis", servers.map(on_redis).into());
}
