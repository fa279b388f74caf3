//! Changing annotated handlers in other processes.

use serde_json::json;
use test_support::{Process, Redis, Request, example, wait_until};

use crate::rig::Rig;

pub(crate) fn service(name: &str, url: &str) -> (Process, u16) {
    example(name, &[("RATELIMIT_REDIS_URL", url), ("RATELIMIT_REDIS_TIMEOUT", "20s")])
}

pub(crate) fn until_quota(request: &Request, port: u16, quota: Option<&str>) {
    wait_until("the service follows", || request.send(port).header("x-ratelimit-limit") == quota);
}

fn until_announced(rig: &Rig, name: &str) {
    wait_until("it is announced", || rig.run(&["override", "list"]).unwrap().contains(name));
}

#[test]
fn an_override_keeps_what_was_used_survives_a_flush_and_can_be_cleared() {
    let redis = Redis::start();
    let rig = Rig::new().with("RATELIMIT_REDIS_URL", &redis.url());
    let ((first, port), hello) = (service("actix", &redis.url()), Request::get("/hello"));
    assert_eq!(hello.statuses(port, 4), [200, 200, 200, 429]);
    until_announced(&rig, "actix::hello");
    assert!(!first.output().contains("WARN") && !first.output().contains("ERROR"), "{}", first.output());

    // No gateway runs yet. Two more calls fit, and the first is the one that sees the new quota.
    assert!(rig.run(&["override", "set", "admin", "hello", "--lock-num", "5"]).unwrap().contains("admin actix::hello"));
    until_quota(&hello, port, Some("5"));
    assert_eq!(hello.statuses(port, 2), [200, 429]);

    redis.run::<()>("FLUSHALL");
    let (gateway, (_second, second_port)) = (rig.start(&[]), service("actix", &redis.url()));
    until_quota(&hello, second_port, Some("5"));
    assert_eq!(hello.send(port).header("x-ratelimit-limit"), Some("5"));
    wait_until("both report", || {
        let handler = &gateway.api(Request::get("/api/status")).1["handlers"][0];
        handler["processes"] == 2 && handler["passed"].as_u64() >= Some(6) && handler["denied"].as_u64() >= Some(2)
    });
    let counter = json!({"service": "admin", "name": "hello", "values": ["127.0.0.1"]}).to_string();
    assert_eq!(gateway.api(Request::new("POST", "/api/counter/reset").json(&counter)).0, 204);
    assert_eq!(gateway.api(Request::new("POST", "/api/counter").json(&counter)).1["remaining"], 5);
    let mistyped = counter.replacen('{', r#"{"lock_time":"soon","#, 1);
    assert_eq!(gateway.api(Request::new("POST", "/api/counter").json(&mistyped)).0, 422);

    rig.run(&["override", "set", "admin", "actix::hello", "--shadow"]).unwrap();
    until_quota(&hello, port, None);
    rig.run(&["override", "clear", "admin", "hello"]).unwrap();
    until_quota(&hello, port, Some("3"));
}

#[test]
fn an_override_addresses_exactly_one_limit_and_a_computed_quota_needs_a_flag() {
    let redis = Redis::start();
    let acl = include_str!("../../../docs/redis.md").lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run::<()>(acl);
    let url = redis.url().replace("//", "//ratelimit:PASSWORD@");
    let rig = Rig::new().with("RATELIMIT_REDIS_URL", &url);
    let [(_actix, actix), (_axum, axum), (_saas, saas)] = ["actix", "axum", "saas"].map(|name| service(name, &url));
    let search = Request::get("/search?pages=1").header("x-api-key", "pro");
    for (request, port, name) in [
        (&Request::get("/hello"), actix, "actix::hello"),
        (&Request::get("/hello/you"), axum, "axum::hello"),
        (&search, saas, "saas::search"),
    ] {
        assert_eq!(request.send(port).status, 200);
        until_announced(&rig, name);
    }
    let set = |name, flags: &[&str]| rig.run(&[&["override", "set", "admin", name, "--lock-num", "7"], flags].concat());
    let ambiguous = set("hello", &[]).unwrap_err();
    assert!(["ambiguous", "actix::hello", "axum::hello"].iter().all(|text| ambiguous.contains(text)), "{ambiguous}");
    assert!(set("helo", &[]).unwrap_err().contains("matches no limit"));
    assert!(set("search", &[]).unwrap_err().contains("--replace-computed"));
    set("search", &["--replace-computed"]).unwrap();
    until_quota(&search, saas, Some("7"));
}
