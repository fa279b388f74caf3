//! The same on each database.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use test_support::{Process, Redis, Request, SqlServer, count_statuses, wait_until};

use crate::rig::{Rig, request};

#[test]
fn sqlite() {
    let mut rig = Rig::new();
    works(&rig);
    // The file is out of reach at the start, and then it is there.
    rig.database = format!("sqlite://{0}/later/rules.db", rig.directory.path().display());
    let gateway = rig.start(&["--upstream", &rig.upstream.url()]);
    gateway.expect(&[("/", 503)]);
    std::fs::create_dir(rig.directory.path().join("later")).unwrap();
    gateway.until("/", 200);

    for file in ["rules.db", "rules.db-wal", "rules.db-shm"] {
        std::fs::remove_file(rig.directory.path().join("later").join(file)).unwrap();
    }
    gateway.until_logged("the last good rules stay in force");
    rig.import("rule = [{ name = 'new', mode = 'block_all' }]").unwrap();
    gateway.until("/", 403);
}

#[test]
fn postgres() {
    works_on(SqlServer::postgres());
}

#[test]
fn mariadb() {
    works_on(SqlServer::mariadb());
}

fn works_on(mut server: SqlServer) {
    let rig = Rig { database: server.url.clone(), ..Rig::new() };
    works(&rig);

    let running = rig.serve(r#"rule = [{ name = "closed", path = "/closed", mode = "block_all" }]"#);
    server.stop();
    running.until_logged("the last good rules stay in force");
    running.expect(&[("/closed", 403), ("/", 200)]);
    let newcomer = rig.start(&["--upstream", &rig.upstream.url()]);
    newcomer.expect(&[("/closed", 503), ("/", 503)]);
    assert_eq!([&running, &newcomer].map(|gateway| Request::get("/readyz").send(gateway.admin).status), [200, 503]);

    server.start();
    newcomer.until("/closed", 403);
    rig.sql("UPDATE ratelimit_rules SET enabled = 0");
    running.until("/closed", 200);
}

fn works(rig: &Rig) {
    each_mode_works_with_each_kind_of_key(rig);
    two_gateways_are_exact_through_edits_under_load(rig);
    plain_sql_is_followed_and_a_bad_row_is_named(rig);
    export_and_import_change_nothing(rig);
    a_killed_import_leaves_the_old_rules_or_the_new(rig);
}

fn each_mode_works_with_each_kind_of_key(rig: &Rig) {
    // A source, its list's entry, a request with @ for the value, and whether the value can be missing.
    let kinds = [
        ("ip", "10.0.0.1", "# | ip: 10.0.0.@", false),
        ("url", "#/1", "#/@", false),
        ("query", "#?b=1&a=0", "#?a=0&b=@", false),
        ("query:x", "1", "#?x=@", true),
        ("body:x", "1", "POST # | >x=@", true),
        ("path:id", "1", "#/@", false),
        ("header:X-Key", "1", "# | x-key: @", true),
        ("cookie:sid", "1", "# | cookie: a=b; sid=@", true),
    ];
    let modes = [
        ("allow_all", [200, 429, 200, 200]),
        ("block_all", [403; 4]),
        ("allow_list", [200, 429, 403, 403]),
        ("deny_list", [403, 403, 200, 200]),
    ];
    let (mut rules, mut rows) = (String::new(), Vec::new());
    for (index, (by, entry, row, can_be_missing)) in kinds.into_iter().enumerate() {
        for (mode, statuses) in modes {
            let path = format!("/{index}/{mode}");
            let list = if mode.ends_with("list") {
                format!("list = [{:?}]", entry.replace('#', &path))
            } else {
                String::new()
            };
            let pattern = if by == "path:id" { format!("{path}/{{id}}") } else { path.clone() };
            rules += &format!(
                "[[rule]]\nname = {path:?}\npath = {pattern:?}\nby = {by:?}\nmode = {mode:?}\n{list}\nlock_time = '1h'\nlock_num = 1\n"
            );
            let values = ["1", "1", "11", ""].into_iter().take(if can_be_missing { 4 } else { 3 });
            rows.extend(
                values.zip(statuses).map(|(value, status)| (row.replace('#', &path).replace('@', value), status)),
            );
        }
    }
    rig.serve(&rules).expect(&rows.iter().map(|(row, status)| (row.as_str(), *status)).collect::<Vec<_>>());
}

fn two_gateways_are_exact_through_edits_under_load(rig: &Rig) {
    let redis = Redis::start();
    let rig = Rig { database: rig.database.clone(), ..Rig::new() }.with("RATELIMIT_REDIS_URL", &redis.url());
    let rules = |lock_num| {
        format!(r#"rule = [{{ name = "shared", path = "/shared", lock_time = "1h", lock_num = {lock_num} }}]"#)
    };
    let gateways = [(); 2].map(|()| rig.serve(&rules(100)));
    let ports = gateways.each_ref().map(|gateway| gateway.port);
    assert_eq!(count_statuses(&Request::get("/shared"), &ports, 32, 8), [(200, 100), (429, 156)]);

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for port in ports {
            let done = &done;
            scope.spawn(move || {
                while !done.load(SeqCst) {
                    assert_eq!(Request::get("/free").send(port).status, 200);
                    std::thread::sleep(std::time::Duration::from_millis(2));
                }
            });
        }
        rig.import(&rules(150)).unwrap();
        for gateway in &gateways {
            wait_until("the edit is live", || {
                gateway.process.output().matches("loaded the rules").count() >= 2
                    && gateway.api(Request::new("POST", "/api/counter").json(r#"{"rule":"shared"}"#)).1["limit"] == 150
            });
        }
        done.store(true, SeqCst);
    });
    assert_eq!(count_statuses(&Request::get("/shared"), &ports, 16, 5), [(200, 50), (429, 30)]);
}

fn plain_sql_is_followed_and_a_bad_row_is_named(rig: &Rig) {
    let gateway = rig.serve("rule = []");
    rig.sql("INSERT INTO ratelimit_rules (name, count_by, mode) VALUES ('banned', 'ip', 'deny_list')");
    rig.sql("INSERT INTO ratelimit_rule_entries (rule_name, kind, entry) VALUES ('banned', 'list', '1.1.1.1')");
    gateway.until("/ | ip: 1.1.1.1", 403);

    rig.sql("UPDATE ratelimit_rule_entries SET entry = '1.1.1'");
    gateway.until_logged(r#"rule "banned": `list` must hold addresses or ranges such as 10.0.0.0/8, not "1.1.1""#);
    gateway.expect(&[("/ | ip: 1.1.1.1", 403), ("/", 200)]);
    rig.sql("UPDATE ratelimit_rule_entries SET entry = '2.2.2.2'");
    gateway.until("/ | ip: 2.2.2.2", 403);
    rig.sql("DELETE FROM ratelimit_rules");
    gateway.until("/ | ip: 2.2.2.2", 200);
}

fn export_and_import_change_nothing(rig: &Rig) {
    let awkward = "[[rule]]\nname = \"Ünï'code?\"\nlock_time = 5\nlock_num = 0\nby = ['ip', 'url']\nmessage = \"a\\n\\\"; DROP 🦀\"\nshadow = false\n\
                   [[rule]]\nname = \"ünï'code?\"\nmode = 'block_all'\n";
    let gateway = rig.serve(&format!("{}\n{awkward}", include_str!("../../../examples/shop.toml")));
    let (first, changes) = (rig.export(), gateway.api(Request::get("/api/changes")));
    rig.import(&first).unwrap();
    assert_eq!((rig.export(), gateway.api(Request::get("/api/changes"))), (first.clone(), changes));
    assert!(first.contains("DROP 🦀") && first.matches("[[rule]]").count() == 9, "{first}");
    assert_eq!(request("/").send(gateway.port).status, 403);
}

fn a_killed_import_leaves_the_old_rules_or_the_new(rig: &Rig) {
    let rules = |start: &str| {
        (0..1500)
            .map(|rule| format!("[[rule]]\nname = '{start}{rule}'\nby = 'ip'\nexempt = ['10.0.0.1', '10.0.0.2']\n"))
            .collect::<String>()
    };
    rig.import(&rules("new")).unwrap();
    let (new, start) = (rig.export(), std::time::Instant::now());
    rig.import(&rules("old")).unwrap();
    let (length, old) = (start.elapsed(), rig.export());
    std::fs::write(rig.directory.path().join("new.toml"), rules("new")).unwrap();
    for tenths in [3, 5, 7, 9] {
        let mut import = Process::start(&mut rig.command(&["rules", "import", "new.toml"]));
        std::thread::sleep(length * tenths / 10);
        import.kill();
        assert!([&old, &new].contains(&&rig.export()), "a part of an import is there");
    }
}
