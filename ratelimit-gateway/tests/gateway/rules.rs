//! What rules do.

use test_support::Request;

use crate::rig::{Rig, request};

#[test]
fn lists_go_in_order_before_any_limit_is_charged() {
    let rig = Rig::new();
    let gateway = rig.serve(
        r#"rule = [
            { name = "b", by = "ip", mode = "deny_list", list = ["10.0.0.11", "2001:db8::1", "10.1.0.0/16", "10.1.1.0/24"], status = 451 },
            { name = "c", order = -1, path = "/first", mode = "block_all", status = 418, message = "tea" },
            { name = "a", order = -2, lock_time = "1h", lock_num = 3, status = 503 },
            { name = "off", enabled = false, mode = "block_all" },
            { name = "watching", shadow = true, mode = "block_all" },
            { name = "elsewhere", service = "other", mode = "block_all" },
        ]"#,
    );
    assert!(Request::get("/first").send(gateway.port).body.contains(r#""detail":"tea""#));
    gateway.expect(&[
        ("/first | ip: 10.0.0.11", 418),
        ("/ | ip: ::ffff:10.0.0.11", 451),
        ("/ | ip: 10.1.255.255", 451),
        ("/ | ip: 2001:db8::1", 451),
        ("/ | ip: 10.0.0.1", 200),
        ("/ | ip: 10.2.0.0", 200),
        ("/ | ip: 2001:db8::2", 200),
        ("/ | ip: 10.0.0.1", 503),
    ]);
}

#[test]
fn scope_and_options() {
    let rig = Rig::new();
    let gateway = rig.serve(
        r#"rule = [
            { name = "get", methods = ["get"], path = "/get", exact = true, lock_time = "1h", lock_num = 2 },
            { name = "except", path = "/x", except_paths = ["/x/{any}/help"], mode = "block_all" },
            { name = "pair", path = "/pair", by = ["ip", "query:a"], lock_time = "1h", lock_num = 1 },
            { name = "login", path = "/login", lock_time = "1h", lock_num = 1, refund_on = "success" },
            { name = "bucket", path = "/bucket", algorithm = "token_bucket", lock_time = "1h", lock_num = 1, burst = 5, cost = 2 },
            { name = "slides", path = "/both", algorithm = "sliding_window", lock_time = "1h", lock_num = 1, by = "ip" },
            { name = "resets", path = "/both", algorithm = "resetting_bucket", lock_time = "1h", lock_num = 2 },
            { name = "default", service = "default", path = "/default", mode = "block_all" },
        ]"#,
    );
    gateway.expect(&[
        ("/get", 200),
        ("HEAD /get", 200),
        ("/get", 429),
        ("POST /get", 200),
        ("/get/below", 200),
        ("/getx", 200),
    ]);
    gateway.expect(&[
        ("POST /get | x-http-method-override: GET", 429),
        ("/x/1", 403),
        ("/x/1/help/more", 200),
        ("/default", 403),
    ]);
    gateway.expect(&[("/pair?a=1", 200), ("/pair?a=2", 200), ("/pair?a=1 | ip: 1.1.1.1", 200), ("/pair?a=1", 429)]);
    gateway.expect(&[("/login", 200), ("/login", 200), ("/login | x-status: 401", 401), ("/login", 429)]);
    gateway.expect(&[("/both", 200), ("/both", 429), ("/both | ip: 1.1.1.1", 200), ("/both | ip: 2.2.2.2", 429)]);
    assert_eq!(Request::get("/bucket").send(gateway.port).usage(), "5 3 7200");
    gateway.expect(&[("/bucket", 200), ("/bucket", 429)]);
}

#[test]
fn the_shop_example_does_what_its_comments_say() {
    let rig = Rig::new();
    let rules = include_str!("../../../examples/shop.toml")
        .replace("http://127.0.0.1:9001", &rig.upstream.url())
        .replace("http://127.0.0.1:9002", &rig.upstream.url());
    let gateway = rig.serve(&rules);
    gateway.expect(&[
        ("/admin/users", 403),
        ("/admin/users | ip: 198.51.100.9", 200),
        ("/api/x", 401),
        ("/api/x | x-api-key: guess", 401),
    ]);
    gateway.expect(&[
        ("POST /sms | >phone=1", 200),
        (r#"POST /sms | >{"phone":1}"#, 200),
        ("POST /sms | >phone=1", 200),
        ("POST /sms | >phone=1", 429),
    ]);
    let limit = |row| request(row).send(gateway.port).header("x-ratelimit-limit").map(String::from);
    let limits =
        ["/api/x | x-api-key: free-key", "/api/x | x-api-key: pro-key", "POST /login", "/healthz", "/webhooks/pay"]
            .map(limit);
    assert_eq!(limits.each_ref().map(Option::as_deref), [Some("60"), Some("200"), Some("10"), None, None]);
}

#[test]
fn an_unconfigured_balancer_is_in_no_allow_list_and_no_exemption() {
    let rig = Rig::new().without("RATELIMIT_TRUSTED_PROXIES");
    let gateway = rig.serve(
        r#"rule = [
            { name = "office", path = "/admin", by = "ip", mode = "allow_list", list = ["127.0.0.0/8"] },
            { name = "site", path = "/site", by = "ip", exempt = ["127.0.0.1"], lock_time = 10, lock_num = 0 },
        ]"#,
    );
    gateway.expect(&[
        ("/admin", 200),
        ("/admin | ip: 127.0.0.1", 403),
        ("/site", 200),
        ("/site | forwarded: for=1.1.1.1", 429),
    ]);
}

#[test]
fn a_preflight_uses_no_quota_of_its_request_and_a_page_can_read_the_denial() {
    let rig = Rig::new();
    let gateway = rig.serve(
        r#"rule = [
            { name = "keys", by = "header:x-key", mode = "allow_list", list = ["k"] },
            { name = "once", by = "ip", lock_time = "1h", lock_num = 1 },
        ]"#,
    );
    let preflight = "OPTIONS / | origin: https://app.example | access-control-request-method: POST";
    gateway.expect(&[
        (preflight, 200),
        ("POST / | x-key: k", 200),
        (preflight, 200),
        ("OPTIONS /", 403),
        (&format!("{preflight} | >a=1"), 403),
    ]);
    gateway.expect(&[(&format!("{preflight} | x-key: guess"), 403)]);
    assert_eq!(request(preflight).send(gateway.port).body, "");
    let denied = request("POST / | x-key: k | origin: https://app.example").send(gateway.port);
    assert_eq!((denied.status, denied.header("access-control-allow-origin")), (429, Some("https://app.example")));
    assert!(denied.header("access-control-expose-headers").unwrap().contains("retry-after"));
    assert_eq!(request(preflight).statuses(gateway.port, 9).last(), Some(&429));
    assert_eq!(
        request("/ | x-key: k | origin: https://app.example | ip: 1.1.1.1")
            .send(gateway.port)
            .header("access-control-allow-origin"),
        None
    );
}
