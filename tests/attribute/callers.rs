//! Who is counted.

use std::net::Ipv4Addr;

use actix_web::{App, test::TestRequest, web};
use ratelimit_runtime::{By, Config, Limit, repeat_limit, testing::TestLimiter};
use test_support::Request;

use crate::serve;

macro_rules! handlers {
    ($($name:ident: $by:expr,)+) => {
        $(
            #[repeat_limit(lock_num = 1, name = stringify!($name), by = $by)]
            async fn $name() -> &'static str {
                "ok"
            }
        )+

        fn routes(app: &mut web::ServiceConfig) {
            $(app.route(concat!("/", stringify!($name), "/{id:.*}"), web::to($name));)+
        }
    };
}

handlers! {
    address: ip,
    header: header("X-Api-Key"),
    query: query("phone"),
    cookie: cookie("sid"),
    path: path("id"),
    pair: (ip, query("a")),
}

fn behind_a_proxy() -> TestLimiter {
    let mut config = Config::default();
    config.trusted_proxies = "127.0.0.0/8".parse().unwrap();
    TestLimiter::install_with(config)
}

#[track_caller]
fn expect(port: u16, header_name: &str, rows: &[(&str, &str, u16)]) {
    for (target, value, status) in rows {
        assert_eq!(Request::get(target).header(header_name, value).send(port).status, *status, "{target} {value}");
    }
}

#[test]
fn an_untrusted_peer_cannot_choose_its_address() {
    let limits = TestLimiter::install();
    expect(serve(&limits, routes), "x-forwarded-for", &[("/address/", "1.1.1.1", 200), ("/address/", "2.2.2.2", 429)]);
}

#[test]
fn one_address_has_one_counter_however_it_is_spelled() {
    let limits = behind_a_proxy();
    let rows = [
        ("/address/", "1.1.1.1", 200),
        ("/address/", "9.9.9.9, ::ffff:101:101", 429),
        ("/address/", "2001:db8::1", 200),
        ("/address/", "[2001:DB8:0:0:ffff::2]:80", 429),
        ("/address/", "2001:db8:0:1::1", 200),
        ("/pair/?a=1", "1.1.1.1", 200),
        ("/pair/?a=2", "1.1.1.1", 200),
        ("/pair/?a=1", "2.2.2.2", 200),
        ("/pair/?a=1", "1.1.1.1", 429),
    ];
    expect(serve(&limits, routes), "x-forwarded-for", &rows);
}

#[test]
fn one_value_has_one_counter_however_it_is_encoded() {
    let limits = TestLimiter::install();
    let rows = [
        ("/query/?phone=%2B1+5", "", 200),
        ("/query/?x=1&%70hone=%2b%31%205", "", 429),
        ("/path/a%2Fb+", "", 200),
        ("/path/%61%2fb%2B", "", 429),
        ("/path/other", "", 200),
        ("/cookie/", "a=b; sid=one", 200),
        ("/cookie/", "s%69d=\"%6Fne\"", 429),
        ("/cookie/", "sid=two", 200),
    ];
    expect(serve(&limits, routes), "cookie", &rows);
}

#[test]
fn a_missing_value_counts_by_address_on_a_counter_of_its_own() {
    let limits = behind_a_proxy();
    let port = serve(&limits, routes);
    expect(
        port,
        "x-forwarded-for",
        &[("/header/", "1.1.1.1", 200), ("/header/", "1.1.1.1", 429), ("/header/", "2.2.2.2", 200)],
    );
    expect(
        port,
        "x-api-key",
        &[("/header/", "1.1.1.1", 200), ("/header/", "~1.1.1.1", 200), ("/header/", "", 200), ("/header/", " ", 429)],
    );
}

#[test]
fn a_repeated_value_is_charged_for_each_distinct_one() {
    let limits = TestLimiter::install();
    let rows = [
        ("/query/?phone=1&phone=2&phone=1", "", 200),
        ("/query/?phone=3&phone=2", "", 429),
        ("/query/?phone=3&phone=4&phone=5&phone=6&phone=7", "", 400),
        ("/query/?phone=3&phone=4&phone=5&phone=6&phone=6", "", 200),
    ];
    expect(serve(&limits, routes), "accept", &rows);
}

#[actix_web::test]
async fn no_peer_address_is_an_error_and_your_own_code_reaches_the_same_counter() {
    let _limits = TestLimiter::install();
    let app = actix_web::test::init_service(App::new().configure(routes)).await;
    let status = async |request: TestRequest| {
        actix_web::test::call_service(&app, request.uri("/address/").to_request()).await.status()
    };
    assert_eq!(status(TestRequest::get()).await, 503);

    let known = || TestRequest::get().peer_addr("203.0.113.7:1".parse().unwrap());
    assert_eq!([status(known()).await, status(known()).await], [200, 429]);
    Limit::new("address").by(By::Ip).key(Ipv4Addr::new(203, 0, 113, 7)).reset().await.unwrap();
    assert_eq!(status(known()).await, 200);
}
