//! The examples, as separate processes that are set up by the environment alone.

use test_support::{Redis, Request, Response, count_statuses, example, wait_until};

#[test]
fn two_processes_pass_exactly_the_limit_from_the_first_request() {
    let redis = Redis::start();
    let environment =
        [("RATELIMIT_REDIS_URL", &*redis.url()), ("RATELIMIT_REDIS_TIMEOUT", "10s"), ("RATELIMIT_PREFIX", "shop")];
    let copies = [(); 2].map(|()| example("actix", &environment));
    let statuses = count_statuses(&Request::get("/orders"), &[copies[0].1, copies[1].1], 64, 5);
    assert_eq!(statuses, [(200, 100), (429, 220)]);
    let [key] = &redis.counters()[..] else { panic!("not one counter") };
    assert!(key.starts_with("shop:1:{*") && key.ends_with("}:f10000::admin:actix::orders"), "{key}");
}

#[test]
fn without_redis_it_counts_in_the_process_and_warns_of_each_trap_once() {
    let (server, port) = example("actix", &[]);
    assert_eq!(Request::get("/hello").header("x-forwarded-for", "1.1.1.1").statuses(port, 4), [200, 200, 200, 429]);
    for warning in ["RATELIMIT_REDIS_URL is not set", "not in RATELIMIT_TRUSTED_PROXIES", "curl -i"] {
        assert_eq!(server.output().matches(warning).count(), 1, "{}", server.output());
    }
}

#[test]
fn a_setting_that_cannot_be_understood_rejects_calls_and_is_named() {
    for setting @ (name, _) in [
        ("RATELIMIT_REDIS_URL", "localhost:6379"),
        ("RATELIMIT_REDIS_URL", ""),
        ("RATELIMIT_REDIS_TIMEOUT", "250"),
        ("RATELIMIT_PREFIX", " "),
        ("RATELIMIT_TRUSTED_PROXIES", "10.0.0.0/33"),
        ("RATELIMIT_CLIENT_IP_HEADER", "forwarded, x-real-ip"),
        ("RATELIMIT_MAX_KEYS", "0"),
    ] {
        let (server, port) = example("actix", &[setting]);
        let response = Request::get("/orders").send(port);
        assert_eq!((response.status, response.header("retry-after")), (503, Some("1")), "{setting:?}");
        assert!(server.output().contains(&format!("rejected: {name}:")), "{}", server.output());
    }
}

#[test]
fn an_outage_is_logged_once_when_it_begins_and_once_when_it_ends() {
    let mut redis = Redis::start();
    let (server, port) = example("saas", &[("RATELIMIT_REDIS_URL", &redis.url()), ("RATELIMIT_REDIS_TIMEOUT", "10s")]);
    let sms = Request::new("POST", "/sms/15550100");
    assert_eq!(sms.statuses(port, 4), [200, 200, 200, 429]);

    let sms = Request::new("POST", "/sms/15550199");
    redis.process.kill();
    let refused = sms.send(port);
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    std::thread::sleep(std::time::Duration::from_secs(1));
    redis.restart();
    wait_until("Redis is back", || sms.send(port).status == 200);
    for event in ["Redis is out of reach", "Redis is back"] {
        assert_eq!(server.output().matches(event).count(), 1, "{}", server.output());
    }
}

#[test]
fn the_slot_of_a_killed_process_comes_back() {
    let redis = Redis::start();
    let environment = [("RATELIMIT_REDIS_URL", &*redis.url()), ("RATELIMIT_REDIS_TIMEOUT", "10s")];
    let [(mut holder, holder_port), (_other, other_port)] = [(); 2].map(|()| example("saas", &environment));
    let export = Request::get("/export").header("x-api-key", "pro");
    let status = |port| Response::read_head(&mut export.open(port)).status;

    let mut download = export.open(holder_port);
    assert_eq!([Response::read_head(&mut download).status, status(other_port)], [200, 429]);
    holder.kill();
    wait_until("the slot lapses", || status(other_port) == 200);
}

#[test]
fn the_other_examples_do_what_they_print() {
    let (_axum, port) = example("axum", &[]);
    assert_eq!(Request::get("/hello/world").statuses(port, 4), [200, 200, 200, 429]);

    let (_saas, port) = example("saas", &[]);
    let search = |key| Request::get("/search?pages=2").header("x-api-key", key).statuses(port, 3);
    assert_eq!(["free", "pro", "staff"].map(search), [[200, 200, 429], [200; 3], [200; 3]]);
    let login =
        |password| Request::new("POST", "/login").json(&format!(r#"{{"email":"a@b.c","password":"{password}"}}"#));
    assert_eq!(login("open sesame").statuses(port, 6), [200; 6]);
    assert_eq!(login("guess").statuses(port, 6), [401, 401, 401, 401, 401, 429]);
}

#[test]
fn a_damaged_key_is_logged() {
    let redis = Redis::start();
    let (server, port) = example("actix", &[("RATELIMIT_REDIS_URL", &redis.url()), ("RATELIMIT_REDIS_TIMEOUT", "10s")]);
    assert_eq!(Request::get("/hello").send(port).status, 200);
    redis.run::<()>(&format!("SET {} garbage", redis.counters()[0]));
    assert_eq!(Request::get("/hello").send(port).usage(), "3 2 60");
    assert!(server.output().contains("something other than a counter"), "{}", server.output());
}
