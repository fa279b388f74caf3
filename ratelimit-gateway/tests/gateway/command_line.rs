//! `rules` and `explain`.

use crate::rig::Rig;

#[test]
fn an_import_reports_every_mistake_with_its_line_and_changes_nothing() {
    let rig = Rig::new();
    rig.import("[[rule]]\nname = 'kept'").unwrap();
    let file = [
        ("[[route]]", "`service` is missing"),
        ("upstreams = ['localhost:80']", "must be a URL"),
        ("[[rule]]", ""),
        ("name = 'a'", ""),
        ("lock_nums = 5", "`lock_nums` is not a field"),
        ("by = 'ip'", ""),
        ("mode = 'deny_list'", ""),
        ("list = ['10.0.0.1',", ""),
        ("  '10.0.0.300']", "not \"10.0.0.300\""),
        ("path = '/api/*'", "already covers all below it"),
        ("[[rule]]", "repeats the rule"),
        ("name = 'a'", ""),
        ("lock_time = 'soon'", "a duration"),
        ("lock_num = '5'", "without quotes"),
        ("only = ['x']", "needs a single `by`"),
        ("[[rule]]", ""),
        ("name = 'b'", ""),
        ("lock_time = 1", ""),
        ("lock_num = 1", ""),
        ("burst = 5", "needs `token_bucket`"),
        ("by = 'path:id'", "needs {id}"),
        ("status = 200", "from 400 to 599"),
        ("[[rules]]", "expected [[route]] or [[rule]]"),
    ];
    let error = rig.import(&file.map(|(line, _)| line).join("\r\n")).unwrap_err();
    let expected: Vec<_> = (1..).zip(file).filter(|(_, (_, mistake))| !mistake.is_empty()).collect();
    assert_eq!(error.lines().count(), expected.len() + 1, "{error}");
    for (reported, (line, (_, mistake))) in error.lines().skip(1).zip(expected) {
        assert!(
            reported.starts_with(&format!("rules.toml: line {line}: ")) && reported.contains(mistake),
            "{reported}"
        );
    }
    assert!(rig.import("[[rule]]\nname = oops\n").unwrap_err().contains("line 2"));
    assert!(rig.import("\n").unwrap_err().contains("is empty"));
    assert_eq!(rig.export(), "[[rule]]\nname = \"kept\"\n");
    assert!(
        rig.import("[[rule]]\nname = 'a'\nservice = 'shpo'").unwrap().contains("No route has the service \"shpo\"")
    );
}

#[test]
fn the_sample_in_the_help_imports_and_is_listed_and_explained() {
    let rig = Rig::new();
    let help = rig.run(&["rules", "import", "--help"]).unwrap();
    let sample = help.split_once("A file:").unwrap().1.split_once("A rule also").unwrap().0;
    rig.import(sample).unwrap();
    let list = rig.run(&["rules", "list"]).unwrap();
    assert!(list.contains("shop.example.com") && list.contains("deny_list (1)  20 per 1m"), "{list}");

    for (method, ip, finding) in [
        ("post", "203.0.113.7", "403 Forbidden, from the rule \"login\""),
        ("POST", "198.51.100.1", "would charge 1 to 198.51.100.1, with 20 of 20 left"),
        ("GET", "203.0.113.7", "does not apply: it is for other methods"),
    ] {
        let explanation = rig.run(&["explain", method, "http://shop.example.com//Login", "--ip", ip]).unwrap();
        assert!(explanation.contains(finding) && explanation.contains("route   shop"), "{explanation}");
    }
}

#[test]
fn explain_minds_a_body_only_where_the_proxy_does() {
    let rig = Rig::new();
    let gateway = rig.serve(r#"rule = [{ name = "sms", path = "/sms", by = "body:to", lock_time = 1, lock_num = 9 }]"#);
    for (path, status, verdict) in [("/other", 200, "passes"), ("/sms", 415, "415")] {
        gateway.expect(&[(&format!("POST {path} | content-encoding: gzip | >to=1"), status)]);
        let explanation =
            rig.run(&["explain", "POST", path, "-H", "content-encoding: gzip", "--body", "to=1"]).unwrap();
        assert!(explanation.contains(verdict), "{explanation}");
    }
}

#[test]
fn a_bad_setting_stops_the_start_and_no_password_is_shown() {
    let error = Rig::new().with("RATELIMIT_TRUSTED_PROXIES", "everyone").run(&["serve"]).unwrap_err();
    assert!(error.contains("RATELIMIT_TRUSTED_PROXIES"), "{error}");
    for url in
        ["oracle://app:hunter2@db", &format!("postgres://app:hunter2@127.0.0.1:{}/db", test_support::free_port())]
    {
        let error = Rig::new().run(&["rules", "list", "--database", url]).unwrap_err();
        assert!(error.contains("database") && !error.contains("hunter2"), "{error}");
    }
}
