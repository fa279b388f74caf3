//! The proxy, apart from the rules.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use test_support::{Certificates, Request, Response, free_port, wait_until};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{
    rig::{Gateway, Rig, block_on, request},
    upstream::Upstream,
};

const NO_RULES: &str = "rule = []";

fn echo(gateway: &Gateway, row: &str) -> Value {
    let response = request(row).send(gateway.port);
    serde_json::from_str(&response.body).unwrap_or_else(|_| panic!("{row}: {response:?}"))
}

#[test]
fn routes_go_by_host_and_longest_path_and_upstreams_take_turns_without_the_dead() {
    let (rig, [a, b]) = (Rig::new(), [(); 2].map(|()| Upstream::start(None)));
    let (dead, fallback) = (format!("http://127.0.0.1:{}", free_port()), rig.upstream.port);
    let (a_url, b_url) = (a.url(), b.url());
    let gateway = rig.serve(&format!(
        r#"route = [
            {{ service = "api", path = "/api", upstreams = ["{a_url}"] }},
            {{ service = "v2", path = "/api/v2", upstreams = ["{b_url}"] }},
            {{ service = "shop", host = "shop.example.com", upstreams = ["{a_url}", "{dead}", "{b_url}"] }},
            {{ service = "gone", path = "/gone", upstreams = ["{dead}"] }},
        ]"#
    ));
    for (row, port) in [("/api/v1", a.port), ("/api/v2/x", b.port), ("/api/v22", a.port), ("/apix", fallback)] {
        assert_eq!(echo(&gateway, row)["port"], port, "{row}");
    }
    for row in
        ["POST /turn | host: SHOP.example.com.:8080 | >a=1", "POST http://shop.example.com/turn | >a=1"].repeat(10)
    {
        assert_eq!(echo(&gateway, row)["body"], "a=1");
    }
    assert!(
        a.count("POST /turn") >= 8 && b.count("POST /turn") >= 8 && a.count("POST /turn") + b.count("POST /turn") == 20
    );
    gateway.expect(&[("/gone", 502), ("/ | host: a | host: b", 400), ("CONNECT example.com:443", 405)]);
    rig.start(&[]).expect(&[("/api", 200), ("/elsewhere", 404)]);
}

#[test]
fn an_untrusted_clients_claims_and_hop_headers_go_no_further() {
    let rig = Rig::new().without("RATELIMIT_TRUSTED_PROXIES");
    let gateway = rig.serve(NO_RULES);
    let row = "/a//B%2f?x=%41 | host: h | ip: 1.1.1.1 | x_forwarded_for: 1.1.1.1 | forwarded: for=1.1.1.1 | x-real-ip: 1.1.1.1 \
               | x-forwarded-proto: https | x-original-url: /admin | connection: x-hop, upgrade | x-hop: 1 | upgrade: h2c | x-kept: 1";
    let seen = echo(&gateway, row);
    let expected = json!({"host": "h", "x-kept": "1", "x-forwarded-for": "127.0.0.1", "x-real-ip": "127.0.0.1", "x-forwarded-proto": "http", "x-forwarded-host": "h"});
    assert_eq!((&seen["headers"], &seen["target"]), (&expected, &json!("/a//B%2f?x=%41")));
    let response = Request::get("/").send(gateway.port);
    assert_eq!((response.header("keep-alive"), response.header("x-secret")), (None, None));
}

#[test]
fn a_trusted_proxys_word_is_passed_on_and_connections_are_pooled() {
    let rig = Rig::new();
    let gateway = rig.start(&["--upstream", &rig.upstream.url(), "--workers", "1"]);
    for _ in 0..20 {
        let headers = &echo(&gateway, "/ | ip: 9.9.9.9, 1.1.1.1 | x-forwarded-proto: https")["headers"];
        assert_eq!(
            [&headers["x-forwarded-for"], &headers["x-real-ip"], &headers["x-forwarded-proto"]],
            ["9.9.9.9, 1.1.1.1, 127.0.0.1", "1.1.1.1", "https"]
        );
    }
    assert!(rig.upstream.count("connection") < 5);
}

#[test]
fn only_an_idempotent_request_is_repeated() {
    let rig = Rig::new();
    let gateway = rig.start(&["--upstream", &rig.upstream.url(), "--workers", "1"]);
    gateway.expect(&[("/", 200), ("POST /drop", 502), ("/", 200), ("/drop", 502)]);
    assert_eq!([rig.upstream.count("POST /drop"), rig.upstream.count("GET /drop")], [1, 2]);
}

#[test]
fn a_request_that_kills_its_connection_is_delivered_three_times_at_most() {
    let (rig, upstreams) = (Rig::new(), [(); 5].map(|()| Upstream::start(None)));
    let urls = upstreams.each_ref().map(Upstream::url);
    rig.serve(&format!("route = [{{ service = 'a', upstreams = {urls:?} }}]")).expect(&[("/drop", 502)]);
    assert_eq!(upstreams.iter().map(|upstream| upstream.count("GET /drop")).sum::<usize>(), 3);
}

#[test]
fn an_upstream_that_does_not_speak_grpc_is_not_taken_for_down() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(|socket| drop(socket.unwrap().read(&mut [0; 4096]))));
    let rig = Rig::new();
    let mut gateway = rig.start(&["--upstream", &url]);
    block_on(async {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        let call = http::Request::get("http://a/").header("content-type", "application/grpc");
        assert_eq!(sender.send_request(call.body(Full::<Bytes>::default()).unwrap()).await.unwrap().status(), 502);
    });
    gateway.process.signal("TERM");
    wait_until("it ends", || gateway.process.exit_status().is_some());
    gateway.until_logged("stopping");
    assert!(!gateway.process.output().contains("an upstream is down"));
}

#[test]
fn slow_clients_and_slow_upstreams_time_out() {
    let rig = Rig::new();
    let gateway =
        rig.start(&["--upstream", &rig.upstream.url(), "--client-timeout", "700ms", "--upstream-timeout", "1s"]);
    gateway.expect(&[("/hang", 504), ("POST /slow | >a=1", 504), ("POST / | content-length: 5", 408)]);

    for start in ["", "PRI", "GET / HTTP/1.1\r\nhost: a"] {
        let mut client = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        client.write_all(start.as_bytes()).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0, "{start}");
    }
    let cut_off = std::io::read_to_string(Request::get("/stall").open(gateway.port)).unwrap();
    assert!(cut_off.ends_with("start\r\n"), "{cut_off}");

    // An upload that keeps moving may take longer than both.
    let mut upload = request("PUT / | content-length: 15").open(gateway.port);
    for _ in 0..15 {
        std::thread::sleep(Duration::from_millis(150));
        upload.get_mut().write_all(b"x").unwrap();
    }
    assert_eq!(Response::read_head(&mut upload).status, 200);
}

#[test]
fn a_chunked_body_streams_through_even_on_a_get() {
    let rig = Rig::new();
    let gateway = rig.serve(NO_RULES);
    let mut stream = request("/ | transfer-encoding: chunked | expect: 100-continue").open(gateway.port);
    assert_eq!(Response::read_head(&mut stream).status, 100);
    for _ in 0..64 {
        stream.get_mut().write_all(&[b"100000\r\n", &[b'x'; 1 << 20][..], b"\r\n"].concat()).unwrap();
    }
    stream.get_mut().write_all(b"0\r\n\r\n").unwrap();
    let mut response = Response::read_head(&mut stream);
    response.read_body(&mut stream);
    assert_eq!(serde_json::from_str::<Value>(&response.body).unwrap()["length"], 64 << 20);
}

#[test]
fn a_websocket_is_carried_and_keeps_its_slot() {
    let rig = Rig::new();
    let gateway = rig.serve(r#"rule = [{ name = "one", algorithm = "concurrency", lock_time = 10, lock_num = 1 }]"#);
    let mut socket = request("/socket | connection: Upgrade | upgrade: websocket").open(gateway.port);
    let response = Response::read_head(&mut socket);
    assert_eq!((response.status, response.header("upgrade")), (101, Some("websocket")));
    let mut echoed = [0; 4];
    socket.get_mut().write_all(b"ping").unwrap();
    socket.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"ping");
    gateway.expect(&[("/", 429)]);
    drop(socket);
    gateway.until("/", 200);
}

/// A gRPC call and then a plain request, over one HTTP/2 connection.
async fn speak_http2(stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send + 'static) -> Value {
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let call = http::Request::post("https://shop/grpc.Service/Call")
        .header("content-type", "application/grpc+proto")
        .header("te", "trailers");
    let reply =
        sender.send_request(call.body(Full::<Bytes>::from("message")).unwrap()).await.unwrap().collect().await.unwrap();
    assert_eq!(reply.trailers().unwrap()["grpc-status"], "5");
    assert_eq!(reply.to_bytes(), "message");

    let plain = http::Request::get("https://shop/page")
        .header("cookie", "a=1")
        .header("cookie", "b=2")
        .body(Full::default())
        .unwrap();
    let echo: Value =
        serde_json::from_slice(&sender.send_request(plain).await.unwrap().collect().await.unwrap().to_bytes()).unwrap();
    assert_eq!([&echo["target"], &echo["headers"]["host"], &echo["headers"]["cookie"]], ["/page", "shop", "a=1; b=2"]);
    echo
}

#[test]
fn grpc_passes_with_its_trailers() {
    let rig = Rig::new();
    let gateway = rig.serve(NO_RULES);
    block_on(async { speak_http2(tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap()).await });
}

#[test]
fn tls_works_on_both_sides_and_an_unknown_upstream_is_not_believed() {
    let (rig, certificates) = (Rig::new(), Certificates::generate());
    let upstream = Upstream::start(Some(&certificates));
    let url = format!("https://localhost:{}", upstream.port);
    let Certificates { ca, certificate, key, .. } = &certificates;
    let gateway = rig.start(&["--upstream", &url, "--upstream-ca", ca, "--tls-cert", certificate, "--tls-key", key]);

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
    let builder =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let echo = block_on(async {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        let stream = tokio_rustls::TlsConnector::from(Arc::new(config))
            .connect("localhost".try_into().unwrap(), socket)
            .await
            .unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        speak_http2(stream).await
    });
    assert_eq!(echo["headers"]["x-forwarded-proto"], "https");
    rig.start(&["--upstream", &url]).expect(&[("/", 502)]);
}

#[test]
fn sigterm_lets_requests_finish_and_waits_for_no_idle_connection() {
    let rig = Rig::new();
    let mut gateway = rig.serve(NO_RULES);
    let (mut slow, _idle) = (Request::get("/slow").open(gateway.port), Request::get("/").open(gateway.port));
    wait_until("it is under way", || rig.upstream.count("GET /slow") == 1);
    gateway.process.signal("TERM");
    wait_until("the port closes", || TcpStream::connect(("127.0.0.1", gateway.port)).is_err());
    assert_eq!(Response::read_head(&mut slow).status, 200);
    wait_until("it ends", || gateway.process.exit_status().is_some_and(|status| status.success()));
    assert!(!gateway.process.output().contains("--drain-timeout"));
}

#[test]
fn an_answer_reaches_a_client_that_is_still_uploading() {
    let rig = Rig::new();
    let gateway = rig.serve(r#"rule = [{ name = "closed", path = "/closed", mode = "block_all" }]"#);
    for (path, status) in [("/closed", 403), ("/early", 413)].repeat(3) {
        let mut stream = request(&format!("POST {path} | content-length: {}", 20 << 20)).open(gateway.port);
        stream.get_mut().write_all(&vec![0; 20 << 20]).unwrap();
        assert_eq!(Response::read_head(&mut stream).status, status);
    }
}

#[test]
fn an_http2_client_that_stops_reading_loses_its_slot_and_a_refused_head_has_no_body() {
    let rig = Rig::new();
    rig.import(r#"rule = [{ name = "one", algorithm = "concurrency", lock_time = 10, lock_num = 1 }]"#).unwrap();
    let gateway = rig.start(&["--upstream", &rig.upstream.url(), "--client-timeout", "2s"]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _unread = runtime.block_on(async {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        let [get, head] = ["GET", "HEAD"].map(|method| {
            http::Request::builder().method(method).uri("http://a/large").body(Full::<Bytes>::default()).unwrap()
        });
        let (unread, refused) = (sender.send_request(get).await.unwrap(), sender.send_request(head).await.unwrap());
        assert_eq!((refused.status().as_u16(), refused.collect().await.unwrap().to_bytes().len()), (429, 0));
        (sender, unread)
    });
    gateway.until("/", 200);
}

#[test]
fn an_http_10_client_is_not_promised_a_connection_that_ends_with_the_body() {
    let rig = Rig::new();
    let gateway = rig.serve(NO_RULES);
    let mut client = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
    client.write_all(b"GET /stall HTTP/1.0\r\nconnection: keep-alive\r\n\r\n").unwrap();
    let response = Response::read_head(&mut std::io::BufReader::new(client));
    assert_eq!(
        (response.header("connection"), response.headers.iter().filter(|(name, _)| name == "connection").count()),
        (Some("close"), 1)
    );
}
