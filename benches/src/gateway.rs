//! The gateway against nginx, one worker each. `wrk`, the upstream and Redis share the other core.

use std::{
    fmt::Write as _,
    fs,
    io::Write,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use test_support::{Nginx, Process, Redis, Request, Response, free_port, wait_until};

use crate::{
    faults::memory_kb,
    http::{Server, contender, wrk},
    load::pin,
    report::{Contender, compare, compare_closely, is_chosen},
};

const BINARY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/release/ratelimit-gateway");
const KEYS: u32 = 10_000;

const RULES: &str = r#"
[[rule]]
name = "open"
path = "/open"
by = "query:user"
lock_time = "1m"
lock_num = 1000000000

[[rule]]
name = "spent"
path = "/spent"
by = "query:user"
lock_time = "1h"
lock_num = 1
"#;

struct Gateway {
    port: u16,
    admin: u16,
    process: Process,
    directory: TempDir,
}

impl Gateway {
    fn server(&self) -> Server {
        Server { process: self.process.id(), port: self.port }
    }
}

fn command(directory: &TempDir) -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().env("RATELIMIT_ADMIN_TOKEN", "bench").current_dir(directory.path());
    command
}

fn import(directory: &TempDir, rules: &str) {
    fs::write(directory.path().join("rules.toml"), rules).unwrap();
    assert!(command(directory).args(["rules", "import", "rules.toml"]).output().unwrap().status.success());
}

fn gateway(upstream: u16, redis: Option<&Redis>, rules: &str) -> Gateway {
    let (directory, port, admin) = (TempDir::new().unwrap(), free_port(), free_port());
    import(&directory, rules);
    let mut serve = command(&directory);
    serve.args(["serve", "--workers", "1", "--upstream", &format!("http://127.0.0.1:{upstream}")]);
    serve.args(["--listen", &format!("127.0.0.1:{port}"), "--admin-listen", &format!("127.0.0.1:{admin}")]);
    let process = Process::listening(serve.envs(redis.map(|redis| ("RATELIMIT_REDIS_URL", redis.url()))), port);
    pin(process.id(), "0");
    Gateway { port, admin, process, directory }
}

/// With pooled connections to the upstream and to Redis, and the forwarding headers that the gateway sets.
fn nginx(upstream: u16, redis: &Redis) -> (Nginx, Server) {
    let (port, hash) = (
        free_port(),
        redis::Script::new(crate::contenders::WINDOW_SCRIPT).load(&mut redis.connect().unwrap()).unwrap(),
    );
    let through_redis = |path: &str, quota: u32| {
        format!(
            r#"location {path} {{ proxy_pass http://app; access_by_lua_block {{
                local redis = require("nginx.redis"):new()
                assert(redis:connect("127.0.0.1", {}))
                local reply = assert(redis:evalsha("{hash}", 1, "{path}" .. ngx.var.arg_user, {quota}, 3600000))
                redis:set_keepalive(60000, 256)
                if reply[1] < 0 then return ngx.exit(429) end
            }} }}"#,
            redis.port
        )
    };
    let modules = "load_module /usr/lib/nginx/modules/ndk_http_module.so; load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;";
    let http = format!(
        r#"limit_req_zone $arg_user zone=users:32m rate=1000000r/s;
        upstream app {{ server 127.0.0.1:{upstream}; keepalive 256; keepalive_requests 1000000000; }}
        server {{
            listen 127.0.0.1:{port}; keepalive_requests 1000000000;
            proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Real-IP $remote_addr;
            proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $http_host;
            location /local {{ limit_req zone=users burst=1000000 nodelay; proxy_pass http://app; }}
            location /closed {{ return 429; }}
            {} {}
        }}"#,
        through_redis("/open", 1_000_000_000),
        through_redis("/spent", 1)
    );
    let nginx = Nginx::start(port, modules, &http);
    pin(nginx.process.id(), "0");
    let server = Server { process: nginx.process.id(), port };
    (nginx, server)
}

/// Ten thousand rules on paths of their own, and a deny list of 100,000 ranges that every request meets.
fn many_rules() -> String {
    let (mut rules, mut rng) = (RULES.to_owned(), fastrand::Rng::with_seed(1));
    for rule in 0..10_000 {
        writeln!(
            rules,
            "[[rule]]\nname = 'r{rule}'\npath = '/s{}/{{id}}/r{rule}'\nby = 'ip'\nlock_time = 60\nlock_num = 9",
            rule % 1000
        )
        .unwrap();
    }
    let ranges: Vec<_> =
        (0..100_000).map(|_| format!("{}.{}.{}.0/24", rng.u8(1..127), rng.u8(..), rng.u8(..))).collect();
    format!("{rules}[[rule]]\nname = 'banned'\nby = 'ip'\nmode = 'deny_list'\nlist = {ranges:?}\n")
}

pub fn run() {
    let (port, redis) = (free_port(), Redis::start());
    let server = format!(
        "server {{ listen 127.0.0.1:{port}; keepalive_requests 1000000000; client_max_body_size 0; return 200 hello; }}"
    );
    let upstream = Nginx::start(port, "", &server);
    [upstream.process.id(), redis.process.id(), std::process::id()].into_iter().for_each(|process| pin(process, "1"));
    let (local, shared, (_nginx, peer)) =
        (gateway(port, None, RULES), gateway(port, Some(&redis), RULES), nginx(port, &redis));
    let one_rule = |name| contender(name, local.server(), "/open", KEYS, None);

    compare_closely(
        "Counters in the process",
        vec![one_rule("gateway"), contender("nginx limit_req", peer, "/local", KEYS, None)],
    );
    let on_redis = |path, keys| {
        let servers = [("gateway", shared.server()), ("nginx with Lua", peer)];
        Vec::from(servers.map(|(name, server)| contender(name, server, path, keys, Some(&redis))))
    };
    compare_closely("Counters in Redis", on_redis("/open", KEYS));
    let mut rejecting = on_redis("/spent", 100);
    rejecting.push(contender("nginx, `return 429` with no limiter", peer, "/closed", 100, None));
    compare_closely("Counters in Redis, rejecting", rejecting);
    compare("With the console open", vec![watched(&local), one_rule("closed")]);

    if is_chosen("Many rules") {
        let large = gateway(port, None, &many_rules());
        compare(
            "Many rules",
            vec![
                contender("10,000 rules and 100,000 ranges", large.server(), "/open", KEYS, None),
                one_rule("two rules"),
            ],
        );
        for (name, gateway, rules) in [("two rules", &local, RULES.into()), ("10,000 rules", &large, many_rules())] {
            let start = Instant::now();
            import(&gateway.directory, &(rules + "[[rule]]\nname = 'new'\npath = '/new'\nmode = 'block_all'"));
            let imported = start.elapsed();
            wait_until("the rule is live", || Request::get("/new").send(gateway.port).status == 403);
            println!("\n- {name}: imported in {imported:.0?}, live {:.0?} later", start.elapsed() - imported);
        }
    }
    if is_chosen("upload") {
        upload();
    }
}

/// Under the requests that an open console makes: one for the status each second.
fn watched(gateway: &Gateway) -> Contender<'_> {
    let round = || {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    assert_eq!(
                        Request::get("/api/status").header("authorization", "Bearer bench").send(gateway.admin).status,
                        200
                    );
                    thread::sleep(Duration::from_secs(1));
                }
            });
            let sample = wrk(gateway.server(), "/open", KEYS, None);
            done.store(true, Relaxed);
            sample
        })
    };
    ("open", Box::new(round))
}

/// To an upstream that reads it all before it answers.
fn upload() {
    const SIZE: u64 = 1 << 30;
    let sink = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let gateway = gateway(sink.local_addr().unwrap().port(), None, RULES);
    thread::spawn(move || {
        let mut socket = sink.accept().unwrap().0;
        std::io::copy(&mut std::io::Read::take(&socket, SIZE), &mut std::io::sink()).unwrap();
        socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        std::io::copy(&mut socket, &mut std::io::sink())
    });
    let before = memory_kb(gateway.process.id(), "VmRSS");
    let mut stream = Request::new("PUT", "/upload").header("content-length", &SIZE.to_string()).open(gateway.port);
    let piece = vec![0; 1 << 20];
    (0..SIZE >> 20).for_each(|_| stream.get_mut().write_all(&piece).unwrap());
    assert_eq!(Response::read_head(&mut stream).status, 204);
    println!(
        "\n- A 1 GiB upload adds {:.1} MB at its peak",
        (memory_kb(gateway.process.id(), "VmHWM") - before) as f64 / 1000.0
    );
}
