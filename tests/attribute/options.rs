//! Options that read the arguments, and stacked limits.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode, web};
use ratelimit_runtime::{repeat_limit, testing::TestLimiter};
use serde::Deserialize;
use test_support::Request;

use crate::serve;

#[derive(Deserialize)]
struct Login {
    email: String,
    status: u16,
}

#[repeat_limit(lock_time = "1m", lock_num = 6, by = ip)]
#[repeat_limit(lock_time = "1h", lock_num = 2, key = form.email.to_lowercase(), refund_on = success)]
async fn login(form: web::Query<Login>) -> HttpResponse {
    HttpResponse::new(StatusCode::from_u16(form.into_inner().status).unwrap())
}

#[repeat_limit(lock_num = 2, refund_on = server_error)]
async fn paid(form: web::Query<Login>) -> HttpResponse {
    HttpResponse::new(StatusCode::from_u16(form.status).unwrap())
}

#[derive(Deserialize)]
struct Plan {
    quota: i64,
    cost: Option<u8>,
    staff: Option<bool>,
}

const PERIOD: Duration = Duration::from_secs(30);

#[repeat_limit(
    lock_time = PERIOD,
    lock_num = plan.quota,
    cost = plan.cost.unwrap_or(1),
    skip = plan.staff.is_some(),
    message = format!("only {}", plan.quota),
)]
#[repeat_limit(lock_num = 1, shadow)]
async fn planned(plan: web::Query<Plan>) -> &'static str {
    "ok"
}

#[repeat_limit(lock_time = 5, lock_num = 1)]
#[repeat_limit(lock_time = 60, lock_num = 2)]
#[repeat_limit(lock_time = 60, lock_num = 2)]
async fn stacked() -> &'static str {
    "ok"
}

fn start(limits: &TestLimiter) -> u16 {
    serve(limits, |app| {
        app.route("/login", web::to(login)).route("/paid", web::to(paid));
        app.route("/planned", web::to(planned)).route("/stacked", web::to(stacked));
    })
}

#[track_caller]
fn expect(port: u16, rows: &[(&str, u16, &str)]) {
    for (target, status, usage) in rows {
        let response = Request::get(target).send(port);
        assert_eq!((response.status, response.usage().as_str()), (*status, *usage), "{target}");
    }
}

#[test]
fn only_failed_logins_count_and_a_denial_by_key_refunds_the_address() {
    let limits = TestLimiter::install();
    let rows = [
        ("/login?email=a&status=200", 200, "2 1 3600"),
        ("/login?email=a&status=401", 401, "2 1 3600"),
        ("/login?email=A&status=500", 500, "2 0 3600"),
        ("/login?email=a&status=200", 429, "2 0 3600"),
        ("/login?email=a&status=200", 429, "2 0 3600"),
        ("/login", 400, "6 2 60"),
        ("/login?email=b&status=302", 302, "2 1 3600"),
        ("/login?email=c&status=200", 200, "6 0 60"),
        ("/login?email=d&status=200", 429, "6 0 60"),
    ];
    expect(start(&limits), &rows);
}

#[test]
fn server_errors_can_be_free() {
    let limits = TestLimiter::install();
    let port = start(&limits);
    let statuses = [503, 500, 404, 200, 200]
        .map(|status| Request::get(&format!("/paid?email=&status={status}")).send(port).status);
    assert_eq!(statuses, [503, 500, 404, 200, 429]);
}

#[test]
fn numbers_can_come_from_the_arguments() {
    let limits = TestLimiter::install();
    let port = start(&limits);
    let rows = [
        ("/planned?quota=5&cost=3", 200, "5 2 30"),
        ("/planned?quota=5&cost=3", 429, "5 2 30"),
        ("/planned?quota=5&staff=true", 200, "- - -"),
        ("/planned?quota=9&cost=3", 200, "9 3 30"),
        ("/planned?quota=0", 429, "0 0 30"),
        ("/planned?quota=-1", 503, "- - -"),
    ];
    expect(port, &rows);
    let hopeless = Request::get("/planned?quota=9&cost=10").send(port);
    assert_eq!(hopeless.header("retry-after"), None);
    assert!(hopeless.body.contains("only 9"));
}

#[test]
fn stacked_limits_are_one_decision_with_the_longest_retry_time() {
    let limits = TestLimiter::install();
    let port = start(&limits);
    assert_eq!(Request::get("/stacked").statuses(port, 4), [200, 429, 429, 429]);
    limits.advance(Duration::from_secs(5));
    assert_eq!(Request::get("/stacked").send(port).status, 200);
    assert_eq!(Request::get("/stacked").send(port).header("retry-after"), Some("55"));
}
