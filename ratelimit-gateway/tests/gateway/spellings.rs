//! No other spelling gets out of a limit or a deny list, or into an allow list or an exemption.

use test_support::Request;

use crate::rig::{Rig, request};

#[test]
fn of_a_path() {
    let rig = Rig::new();
    let gateway = rig.serve(
        r#"rule = [
            { name = "limit", path = "/a/login", exact = true, by = "url", lock_time = "1h", lock_num = 1 },
            { name = "deny", by = "url", mode = "deny_list", list = ["/b/login"] },
            { name = "except", path = "/c", except_paths = ["/c/help"], mode = "block_all" },
            { name = "allow", path = "/d", by = "url", mode = "allow_list", list = ["/d/help"] },
            { name = "exempt", path = "/e", by = "url", exempt = ["/e/help"], lock_time = 1, lock_num = 0 },
            { name = "id", path = "/f/{id}", by = "path:id", lock_time = "1h", lock_num = 1 },
            { name = "ids", path = "/g/{id}", by = "path:id", mode = "allow_list", list = ["Ab"] },
        ]"#,
    );
    gateway.expect(&[("/a/login", 200)]);
    for spelling in [
        "//@//login",
        "/@/login/",
        "/@/./login",
        "/x/../@/login",
        "/../@/login",
        "/@/x/%2e%2E/login",
        "/@/%6cogin",
        "/@/LOGIN",
        "/@%2Flogin",
        "/@/%256cogin",
        "/@\\login",
        "/@%5clogin",
        "/@/login;v=1",
        "/@;x/login",
        "/x/..;/@/login",
        "/@/login.",
        "/@/login%20",
        "/@/login%00.png",
        "/@/login?x=1",
        "/@/login#x",
        "/@//../login",
        "/@/x//../login",
        "/@/x%2Fy/../login",
        "http://other/@/login",
    ] {
        gateway.expect(&[(&spelling.replace('@', "a"), 429), (&spelling.replace('@', "b"), 403)]);
    }
    gateway.expect(&[("/b/login/../public", 403), ("/b/loginx", 200)]);

    for (area, status) in [("c", 403), ("d", 403), ("e", 429)] {
        gateway.expect(&[(&format!("/{area}/help/"), 200), (&format!("/{area}/help/Topic%20One"), 200)]);
        for spelling in [
            "help/../x",
            "help/%2e%2e/x",
            "help/..%2fx",
            "help/..;/x",
            "help/..\\x",
            "help/%252e%252e/x",
            "x/../help",
            "HELP",
            "%68elp",
            "/help",
            "help;x",
            "helpx",
        ] {
            gateway.expect(&[(&format!("/{area}/{spelling}"), status)]);
        }
    }
    gateway.expect(&[("/f/ab", 200), ("/f/A%62/x", 429), ("/f/x/../ab", 429), ("/f/ab;1", 429), ("/f/c", 200)]);
    gateway.expect(&[("/g/Ab/x", 200), ("/g/ab", 403), ("/g/Ab/../x", 403), ("/g/Ab;x", 403)]);
}

#[test]
fn a_path_cannot_leave_its_services_rules_behind() {
    let rig = Rig::new();
    let url = rig.upstream.url();
    let routes = format!(r#"route = [{{ service = "admin", path = "/admin", upstreams = ["{url}"] }}]"#);
    let gateway =
        rig.serve(&(routes + "\n" + r#"rule = [{ name = "closed", service = "Admin", mode = "block_all" }]"#));
    gateway.expect(&[("/public", 200), ("/ADMIN", 403), ("/public/../admin", 403), ("/admin/../public", 403)]);
}

#[test]
fn of_a_parameter() {
    let rig = Rig::new();
    let gateway = rig.serve(
        r#"rule = [
            { name = "query", path = "/q", by = "query:to_phone", lock_time = "1h", lock_num = 1 },
            { name = "body", path = "/b", by = "body:phone", lock_time = "1h", lock_num = 1 },
            { name = "whole", path = "/w", by = "query", lock_time = "1h", lock_num = 1 },
            { name = "allow", path = "/allow", by = "query:key", mode = "allow_list", list = ["good"] },
            { name = "deny", path = "/deny", by = "header:x-key", mode = "deny_list", list = ["bad"] },
            { name = "keys", path = "/keys", by = "header:x-key", mode = "allow_list", list = ["good"] },
        ]"#,
    );
    gateway.expect(&[
        ("/q?to_phone=1", 200),
        ("POST /b | >phone=1", 200),
        ("/w?a=1&b=2", 200),
        ("/W/?B=%32&a=1", 429),
        ("/w?a=1&b=3", 200),
    ]);
    let queries = [
        "to_phone=%31",
        "TO_PHONE=1",
        "to.phone=1",
        "to_phone[]=1",
        "%74o_phone=+1+",
        "x=2;to_phone=1",
        "to_phone=9&to_phone=1",
    ];
    let bodies = [
        r#"{"phone":"1"}"#,
        r#"{"phone":1.0}"#,
        r#"{"Phone":"1"}"#,
        r#"{"\u0070hone":"1"}"#,
        r#"{"phone":"1","phone":"8"}"#,
        r#"{"phone":["1"]}"#,
        r#"{"phone":"1"} x"#,
        "a=b&phone=%31",
    ];
    let rows =
        queries.map(|query| format!("/q?{query}")).into_iter().chain(bodies.map(|body| format!("POST /b | >{body}")));
    for (caller, row) in rows.chain(["POST /b?phone=1".into()]).enumerate() {
        // From a new address each time, or the counter of a missing value could be what denies.
        assert_eq!(
            request(&row).header("x-forwarded-for", &format!("1.1.1.{caller}")).send(gateway.port).status,
            429,
            "{row}"
        );
    }
    let post =
        |content_type, body: &[u8]| Request::new("POST", "/b").body(content_type, body).send(gateway.port).status;
    assert_eq!(
        post(
            "multipart/form-data; boundary=X",
            b"--X\r\nContent-Disposition: form-data; name=\"phone\"\r\n\r\n1\r\n--X--\r\n"
        ),
        429
    );
    assert_eq!(post("text/plain", "\u{feff} {\"phone\": 1}".as_bytes()), 429);
    assert_eq!(post("application/json", &r#"{"phone":1}"#.bytes().flat_map(|byte| [0, byte]).collect::<Vec<_>>()), 400);
    assert_eq!(post("text/plain", &[b'x'; 65 * 1024]), 413);
    gateway.expect(&[(r#"POST /b | >{"x":NaN,"phone":"1"}"#, 400), ("POST /b | content-encoding: gzip | >x", 415)]);
    gateway.expect(&[
        ("/q?to_phone=2&to_phone=3&to_phone=4&to_phone=5&to_phone=6", 400),
        (&format!("POST /q?to_phone=7 | >{}", "x".repeat(99_999)), 200),
    ]);

    gateway.expect(&[
        ("/allow?key=good", 200),
        ("/allow?KEY=good", 403),
        ("/allow?key=good&key=bad", 403),
        ("/allow?key=good&Key[]=bad", 403),
        ("/allow?x=1;key=good", 403),
    ]);
    gateway.expect(&[
        ("/deny | x-key: fine | x-key: bad", 403),
        ("/deny | x_key: bad", 403),
        ("/keys | x_key: good", 403),
        ("/keys | x-key: good | connection: x-key", 403),
    ]);
}

#[test]
fn of_a_host_a_method_a_caller_and_a_hidden_value() {
    let rig = Rig::new();
    let routes =
        format!(r#"route = [{{ service = "shop", host = "shop.test", upstreams = ["{}"] }}]"#, rig.upstream.url());
    let rules = r#"
        rule = [
            { name = "host", service = "shop", mode = "block_all" },
            { name = "method", methods = ["DELETE"], mode = "block_all" },
            { name = "caller", by = "ip", mode = "deny_list", list = ["1.1.1.1"] },
            { name = "body", path = "/b", by = "body:phone", mode = "deny_list", list = ["555"] },
            { name = "watch", path = "/w", by = "body:phone", lock_time = 1, lock_num = 0, shadow = true },
            { name = "cookie", by = "cookie:sid", mode = "deny_list", list = ["abc"] },
            { name = "digest", path = "/t/{id}", by = "path:id", mode = "deny_list", list = ["sha256:DIGEST"] },
        ]"#;
    let gateway =
        rig.serve(&(routes + &rules.replace("DIGEST", &hex::encode(<sha2::Sha256 as sha2::Digest>::digest("AbC")))));
    for row in [
        "/ | host: shop.test:80:80",
        "POST /?_method=delete",
        "/ | ip: 1.1.1.1 | connection: x-forwarded-for",
        "/ | cookie: SID=abc",
        r#"/ | cookie: sid="\141bc""#,
        "POST /b | >phone=555%00",
        "POST /b | >phone=%C2%A0555",
        "//t/AbC",
        "/t/./A%62C;x",
    ] {
        gateway.expect(&[(row, 403)]);
    }
    let post =
        |path, content_type, body: &[u8]| Request::new("POST", path).body(content_type, body).send(gateway.port).status;
    assert_eq!(post("/b", "application/x-www-form-urlencoded,json", b"phone=555"), 403);
    assert_eq!(
        [post("/b", "application/json", br#"/**/{"phone":"555"}"#), post("/b", "text/plain", b"\xff\xfe{\0")],
        [400; 2]
    );
    assert_eq!(
        [
            post("/w", "application/json", b"{bad"),
            post("/w", "text/plain", &[b'x'; 70_000]),
            post("/t/abd", "a/b", b"")
        ],
        [200; 3]
    );
}
