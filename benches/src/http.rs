//! Whole requests, sent by `wrk` to servers of one worker each.

use std::{env, net::SocketAddr, process::Command};

use actix_extensible_rate_limit::{
    RateLimiter,
    backend::{SimpleInput, SimpleOutput},
};
use actix_web::{App, HttpServer, dev::ServiceRequest, web};
use ratelimit_runtime::{By, repeat_limit};
use test_support::{Process, Redis, free_port};

use crate::{
    contenders::{PERIOD, extensible_backend, limit},
    load::{self, pin, redis_cpu_seconds},
    report::{Contender, Sample, compare, round_length},
};

const QUOTA: u64 = 1_000_000_000;

/// Has `wrk`, on core 1, send `path?user=N` for `keys` values of N over 64 connections.
pub fn wrk(port: u16, path: &str, keys: u32, redis: Option<&Redis>) -> Sample {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/requests.lua");
    let cpu_before = redis.map(redis_cpu_seconds);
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

/// The servers, in a process of their own.
pub fn serve(kind: &str, port: u16) {
    let by_user = || limit(QUOTA).by(By::Query("user".into()));
    if kind == "axum" {
        use axum::routing::get;
        let app = axum::Router::new().route("/none", get(unlimited)).route("/attribute", get(limited));
        let app = app.route("/middleware", get(unlimited).layer(by_user()));
        return load::runtime().block_on(async {
            let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
            axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await.unwrap();
        });
    }
    let app = move || {
        let app = App::new().route("/none", web::to(unlimited)).route("/attribute", web::to(limited));
        app.service(web::resource("/middleware").wrap(by_user()).to(unlimited))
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
pub fn start(kind: &str, redis: Option<&Redis>) -> (Process, u16) {
    let (port, mut command) = (free_port(), Command::new("taskset"));
    command.args(["-c", "0"]).arg(env::current_exe().unwrap()).args(["serve", kind, &port.to_string()]);
    command.env_clear().envs(redis.map(|redis| ("RATELIMIT_REDIS_URL", redis.url())));
    (Process::listening(&mut command, port), port)
}

pub fn contender<'a>(name: &'a str, port: u16, path: &'a str, keys: u32, redis: Option<&'a Redis>) -> Contender<'a> {
    (name, Box::new(move || wrk(port, path, keys, redis)))
}

pub fn run() {
    for kind in ["actix", "axum"] {
        let (_server, port) = start(kind, None);
        let paths = [("attribute", "/attribute"), ("no limit", "/none"), ("middleware", "/middleware")];
        compare(
            &format!("{kind}, counters in the process"),
            paths.map(|(name, path)| contender(name, port, path, 10_000, None)).into(),
        );
    }
    let redis = Redis::start();
    pin(redis.process.id(), "1");
    let [(_ours, ours), (_peer, peer)] = ["actix", "extensible"].map(|kind| start(kind, Some(&redis)));
    let servers = [
        ("attribute", ours, "/attribute"),
        ("actix-extensible-rate-limit", peer, "/middleware"),
        ("middleware", ours, "/middleware"),
    ];
    compare(
        "actix, counters in Redis",
        servers.map(|(name, port, path)| contender(name, port, path, 10_000, Some(&redis))).into(),
    );
}
