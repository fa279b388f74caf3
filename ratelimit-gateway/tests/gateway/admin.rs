//! The admin port.

use serde_json::json;
use test_support::{Nginx, Request, free_port};

use crate::rig::{Rig, TOKEN, request};

const LOGIN: &str = r#"rule = [
    { name = "login", path = "/login", by = "ip", lock_time = "1h", lock_num = 2, message = "Slow down." },
    { name = "office", path = "/admin", by = "ip", mode = "allow_list", list = ["127.0.0.1"] },
    { name = "closed", methods = ["DELETE"], mode = "block_all" },
]"#;

fn post(path: &str, body: serde_json::Value) -> Request {
    Request::new("POST", path).json(&body.to_string())
}

#[test]
fn every_described_route_exists_and_refuses_a_missing_or_wrong_token() {
    let rig = Rig::new();
    let gateway = rig.serve(LOGIN);
    let (_, description) = gateway.api(Request::get("/api/openapi.json"));
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 12);
    for (path, operations) in paths {
        let path = path.replace("{collection}", "rules").replace("{id}", "login");
        for (method, operation) in operations.as_object().unwrap().iter().filter(|(name, _)| *name != "parameters") {
            let request = Request::new(&method.to_uppercase(), &path);
            let expected = if operation["security"] == json!([]) { 200 } else { 401 };
            for authorization in ["", "Bearer ", "Bearer test-toke", "Basic test-token"] {
                assert_eq!(
                    request.clone().header("authorization", authorization).send(gateway.admin).status,
                    expected,
                    "{method} {path}"
                );
            }
            assert!(![401, 404, 405].contains(&gateway.api(request).0), "{method} {path}");
        }
        let through_the_proxy =
            Request::get(&path).header("authorization", &format!("Bearer {TOKEN}")).send(gateway.port);
        assert!(through_the_proxy.body.starts_with(&format!("{{\"port\":{}", rig.upstream.port)), "{path}");
    }
    assert_eq!(Request::get(&format!("/metrics?token={TOKEN}")).send(gateway.admin).status, 401);
}

#[test]
fn a_token_is_made_and_told_when_none_is_set() {
    let rig = Rig::new().without("RATELIMIT_ADMIN_TOKEN");
    let gateway = rig.serve(LOGIN);
    gateway.until_logged("token of this run: ");
    let output = gateway.process.output();
    let token = &output.split_once("token of this run: ").unwrap().1[..32];
    assert_eq!(
        Request::get("/api/rules").header("authorization", &format!("Bearer {token}")).send(gateway.admin).status,
        200
    );
}

#[test]
fn two_editors_cannot_overwrite_each_other_and_each_change_is_recorded() {
    let rig = Rig::new();
    let gateway = rig.serve("rule = []");
    let rule = |lock_num| json!({"name": "a/b", "lock_time": "1h", "lock_num": lock_num});
    let (status, problem) =
        gateway.api(post("/api/rules", json!({"name": "a", "lock_time": "1h", "lock_num": -1, "colour": 1})));
    assert_eq!(
        (status, &problem["mistakes"][0]["field"], &problem["mistakes"][1]["field"]),
        (422, &json!("colour"), &json!("lock_num"))
    );
    let (status, created) = gateway.api(post("/api/rules", rule(5)));
    assert_eq!([status, gateway.api(post("/api/rules", rule(6))).0], [201, 409]);

    let replace = |lock_num| Request::new("PUT", "/api/rules/a%2Fb").json(&rule(lock_num).to_string());
    assert_eq!(gateway.api(replace(0)).0, 428);
    let seen = created["revision"].as_str().unwrap();
    let mut statuses = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| gateway.api(replace(0).header("if-match", seen)).0))
            .map(|editor| editor.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 412, 412, 412]);
    gateway.until("/", 429);
    assert_eq!(gateway.api(Request::new("DELETE", "/api/rules/a%2Fb").header("if-match", seen)).0, 412);

    let (_, changes) = gateway.api(Request::get("/api/changes"));
    assert_eq!(
        [&changes[0]["before"], &changes[0]["after"], &changes[1]["before"], &changes[2]],
        [&rule(5), &rule(0), &json!(null), &json!(null)]
    );
    assert!(humantime::parse_rfc3339(changes[0]["time"].as_str().unwrap()).is_ok());

    let (_, route) =
        gateway.api(post("/api/routes", json!({"service": "s", "path": "/a", "upstreams": ["http://127.0.0.1:1"]})));
    assert_eq!(
        gateway.api(post("/api/routes", json!({"service": "t", "path": "/A/", "upstreams": ["http://127.0.0.1:1"]}))).0,
        409
    );
    assert_eq!(
        gateway
            .api(Request::new("DELETE", "/api/routes/%2Fa").header("if-match", route["revision"].as_str().unwrap()))
            .0,
        204
    );
}

#[test]
fn a_caller_can_be_seen_explained_and_reset() {
    let rig = Rig::new();
    let gateway = rig.serve(LOGIN);
    let row = "/login | ip: 2001:db8::1";
    gateway.expect(&[(row, 200), (row, 200), (row, 429)]);
    let (_, status) = gateway.api(Request::get("/api/status"));
    assert_eq!(status["rules"], json!([{"name": "login", "passed": 2, "denied": 1, "shadowed": 0}]));
    assert_eq!(status["most_denied"], json!([{"rule": "login", "caller": "2001:db8::/64", "denied": 1}]));
    let metrics = gateway.api(Request::get("/metrics")).1;
    assert!(
        metrics.as_str().unwrap().contains(r#"ratelimit_gateway_requests_total{rule="login",outcome="denied"} 1"#),
        "{metrics}"
    );

    let explained = || {
        gateway.api(post("/api/explain", json!({"method": "GET", "url": "/login", "ip": "2001:db8::2"}))).1["status"]
            .clone()
    };
    let counter = json!({"rule": "login", "values": ["2001:db8::/64"]});
    assert_eq!((explained(), &gateway.api(post("/api/counter", counter.clone())).1["used"]), (json!(429), &json!(2)));
    assert_eq!(gateway.api(post("/api/counter/reset", counter)).0, 204);
    assert_eq!([explained(), explained(), explained()], [(); 3].map(|()| json!(null)));
    gateway.expect(&[(row, 200), (row, 200), (row, 429)]);
    assert_eq!(gateway.api(Request::get("/api/changes")).1[0]["before"], json!({"used": 2}));
}

#[test]
fn a_caller_without_a_value_is_reset_by_address_and_text_that_looks_like_one_as_text() {
    let rig = Rig::new();
    let gateway = rig.serve(r#"rule = [{ name = "key", by = "header:x-key", lock_time = "1h", lock_num = 1 }]"#);
    for (row, typed) in
        [("/ | ip: 1.2.3.4", "~1.2.3.4"), ("/ | x-key: ~5.6.7.8", "~5.6.7.8"), ("/ | x-key: 1.2.3.4", "1.2.3.4")]
    {
        gateway.expect(&[(row, 200), (row, 429)]);
        let counter = json!({"rule": "key", "values": [typed]}).to_string();
        assert_eq!(gateway.api(Request::new("POST", "/api/counter").json(&counter)).1["used"], 1, "{row}");
        assert_eq!(gateway.api(Request::new("POST", "/api/counter/reset").json(&counter)).0, 204);
        gateway.expect(&[(row, 200)]);
    }
}

#[test]
fn the_manuals_nginx_configuration_gives_a_proper_429() {
    let rig = Rig::new().without("RATELIMIT_TRUSTED_PROXIES");
    let (gateway, port) = (rig.serve(LOGIN), free_port());
    let manual = include_str!("../../../docs/operating.md");
    let server = manual.split_once("```nginx").unwrap().1.split_once("```").unwrap().0;
    let server = server.replace("listen 80;", &format!("listen 127.0.0.1:{port};")).replace("ADMIN_TOKEN", TOKEN);
    let _nginx = Nginx::start(
        port,
        "",
        &server.replace(":8081", &format!(":{}", gateway.admin)).replace("http://127.0.0.1:3000", &rig.upstream.url()),
    );

    let passed = request("POST /login | >a=1").send(port);
    assert!(passed.body.contains(r#""body":"a=1""#) && passed.usage() == "2 1 3600", "{passed:?}");
    assert_eq!(request("//LOGIN | ip: 1.1.1.1 | x-forwarded-uri: /other").send(port).status, 200);
    let denied = request("/login | authorization: Bearer theirs").send(port);
    assert_eq!(
        (denied.status, denied.header("x-ratelimit-remaining"), denied.header("content-type")),
        (429, Some("0"), Some("application/problem+json"))
    );
    assert!(denied.header("retry-after").is_some() && denied.body.contains("429"));
    let statuses = ["/admin", "/admin | ip: 127.0.0.1", "DELETE /x", "/x"].map(|row| request(row).send(port).status);
    assert_eq!(statuses, [200, 403, 403, 200]);
}

#[test]
fn forward_auth_gets_the_refusal_itself() {
    let rig = Rig::new();
    let gateway = rig.serve(LOGIN);
    let check = request(&format!(
        "/check?token={TOKEN} | x-forwarded-method: GET | x-forwarded-host: a | x-forwarded-uri: /login?a | ip: 9.9.9.9"
    ));
    assert_eq!(check.statuses(gateway.admin, 3), [200, 200, 429]);
    assert!(check.send(gateway.admin).body.contains("Slow down."));
    gateway.expect(&[("/login | ip: 9.9.9.9", 429)]);
}
