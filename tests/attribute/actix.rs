//! Responses, extractors and middleware on actix-web.

use std::{
    future::{Ready, ready},
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use actix_web::{Error, FromRequest, HttpRequest, HttpResponse, dev::Payload, error::ErrorNotFound, web};
use futures_util::{StreamExt, stream};
use ratelimit_runtime::{Config, Limit, Rejected, repeat_limit, testing::TestLimiter};
use test_support::{Request, Response, wait_until};

use crate::serve;

#[repeat_limit]
async fn bare() -> &'static str {
    "ok"
}

#[repeat_limit(lock_time = "1500ms", lock_num = 1, message = "请稍后再试 \"<b>\"")]
async fn failing() -> Result<String, Error> {
    Err(ErrorNotFound("gone"))
}

fn routes(app: &mut web::ServiceConfig) {
    app.route("/bare", web::to(bare)).route("/failing", web::to(failing));
}

#[test]
fn the_bare_attribute_passes_100_in_10_seconds() {
    let limits = TestLimiter::install();
    let port = serve(&limits, routes);
    assert_eq!(Request::get("/bare").send(port).usage(), "100 99 10");
    assert_eq!(Request::get("/bare").statuses(port, 99), [200; 99]);
    limits.advance(Duration::from_millis(9999));
    let denied = Request::get("/bare").send(port);
    assert_eq!((denied.status, denied.usage().as_str(), denied.header("retry-after")), (429, "100 0 1", Some("1")));
    assert!(denied.body.contains("The service is busy, please try again later."));
    limits.advance(Duration::from_millis(1));
    assert_eq!(Request::get("/bare").send(port).status, 200);
}

#[test]
fn errors_carry_the_headers_and_a_denial_is_a_problem_document() {
    let limits = TestLimiter::install();
    let port = serve(&limits, routes);
    let failed = Request::get("/failing").send(port);
    assert_eq!((failed.status, failed.usage().as_str()), (404, "1 0 2"));

    let denied = Request::get("/failing").send(port);
    assert_eq!(
        (denied.header("retry-after"), denied.header("content-type")),
        (Some("2"), Some("application/problem+json"))
    );
    let expected = serde_json::json!({"type": "about:blank", "title": "Too Many Requests", "status": 429, "detail": "请稍后再试 \"<b>\""});
    assert_eq!(serde_json::from_str::<serde_json::Value>(&denied.body).unwrap(), expected);
}

#[test]
fn the_headers_can_be_turned_off() {
    let mut config = Config::default();
    config.headers = false;
    let limits = TestLimiter::install_with(config);
    let port = serve(&limits, routes);
    assert_eq!(Request::get("/failing").send(port).usage(), "- - -");
    let denied = Request::get("/failing").send(port);
    assert_eq!((denied.usage().as_str(), denied.header("retry-after")), ("- - -", Some("2")));
}

static AUTHENTICATIONS: AtomicUsize = AtomicUsize::new(0);

struct Authenticated;

impl FromRequest for Authenticated {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(_: &HttpRequest, _: &mut Payload) -> Self::Future {
        AUTHENTICATIONS.fetch_add(1, SeqCst);
        ready(Ok(Self))
    }
}

#[repeat_limit(lock_num = 2)]
async fn upload(_: Authenticated, number: web::Json<u32>) -> String {
    number.to_string()
}

#[test]
fn a_rejected_request_runs_no_extractor_and_a_refused_one_is_counted() {
    let limits = TestLimiter::install();
    let port = serve(&limits, |app| _ = app.route("/", web::to(upload)));
    assert_eq!(Request::new("POST", "/").json("7").send(port).body, "7");
    let refused = Request::new("POST", "/").json("seven").send(port);
    assert_eq!((refused.status, refused.usage().as_str()), (400, "2 0 10"));

    // The body never comes, so an answer proves that it was not waited for.
    let unfinished = Request::new("POST", "/").header("content-type", "application/json").header("content-length", "9");
    assert_eq!(unfinished.send(port).status, 429);
    assert_eq!(AUTHENTICATIONS.load(SeqCst), 2);
}

#[repeat_limit(algorithm = concurrency, lock_num = 1)]
async fn export(request: HttpRequest) -> HttpResponse {
    let rows = stream::repeat(())
        .then(|()| tokio::time::sleep(Duration::from_millis(5)))
        .map(|()| Ok::<_, Error>("row".into()));
    assert_ne!(request.query_string(), "panic");
    HttpResponse::Ok().streaming(rows.take(request.query_string().parse().unwrap()))
}

#[test]
fn a_slot_is_held_to_the_last_byte_and_freed_however_the_call_ends() {
    let limits = TestLimiter::install();
    let port = serve(&limits, |app| _ = app.route("/", web::to(export)));
    assert_eq!(Request::get("/?2").statuses(port, 3), [200; 3]);

    let mut download = Request::get("/?100000").open(port);
    assert_eq!(Response::read_head(&mut download).status, 200);
    assert_eq!(Request::get("/?1").send(port).status, 429);
    drop(download);
    wait_until("the dropped download frees its slot", || Request::get("/?1").send(port).status == 200);

    let _ = std::io::read_to_string(Request::get("/?panic").open(port));
    assert_eq!(Request::get("/?1").send(port).status, 200);
}

#[repeat_limit(name = "shared", lock_num = 3)]
async fn shared() -> &'static str {
    "ok"
}

async fn by_hand() -> Result<&'static str, Rejected> {
    Limit::new("closed").lock_num(0).charge().check().await?;
    Ok("ok")
}

#[test]
fn middleware_nests_shares_counters_and_shows_the_tightest_limit() {
    let limits = TestLimiter::install();
    let port = serve(&limits, |app| {
        let inner =
            web::scope("/inner").wrap(Limit::new("shared").lock_num(3)).default_service(web::to(HttpResponse::Ok));
        let outer = web::scope("").wrap(Limit::new("outer").lock_num(6)).service(inner);
        app.service(
            outer.route("/shared", web::to(shared)).route("/bare", web::to(bare)).route("/hand", web::to(by_hand)),
        );
    });
    for (target, status, usage) in [
        ("/inner/x", 200, "3 2 10"),
        ("/shared", 200, "3 1 10"),
        ("/bare", 200, "6 3 10"),
        ("/inner/y", 200, "3 0 10"),
        ("/shared", 429, "3 0 10"),
        ("/hand", 429, "0 0 0"),
        ("/bare", 429, "6 0 10"),
    ] {
        let response = Request::get(target).send(port);
        assert_eq!((response.status, response.usage().as_str()), (status, usage), "{target}");
    }
}
