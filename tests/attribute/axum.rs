//! The same on axum, in a build that has both features.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Path, State, connect_info::MockConnectInfo},
    http::{self, StatusCode},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use ratelimit_runtime::{By, Limit, Rejected, repeat_limit, testing::TestLimiter};
use test_support::Request;
use tower::ServiceExt;

#[utoipa::path(post, path = "/add/{id}", responses((status = 200)))]
#[tracing::instrument(skip_all)]
#[repeat_limit(lock_num = 2, by = (ip, path("id")))]
#[axum::debug_handler(state = u32)]
async fn add(State(base): State<u32>, Path(id): Path<String>, Json(number): Json<u32>) -> impl IntoResponse {
    format!("{id} {}", base + number)
}

#[repeat_limit(lock_num = 1, key = id, refund_on = server_error)]
async fn keyed(Path(id): Path<u32>) -> Result<String, StatusCode> {
    id.checked_sub(1).map(|id| id.to_string()).ok_or(StatusCode::BAD_GATEWAY)
}

#[repeat_limit(lock_num = 1, algorithm = concurrency)]
async fn export() -> Body {
    Body::from("rows")
}

#[repeat_limit(lock_num = 1, by = ip)]
async fn nothing() {}

/// Swallows every error, but keeps a rejection's response.
struct AppError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for AppError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        self.0.downcast::<Rejected>().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }
}

#[repeat_limit(plain, lock_num = 1)]
async fn plain() -> Result<(), AppError> {
    Ok(())
}

fn app() -> Router {
    let inner =
        Router::new().route("/{id}", get("ok")).layer(Limit::new("inner").lock_num(1).by(By::Path("id".into())));
    let layered = Router::new().nest("/inner", inner).route("/ok", get("ok")).layer(Limit::new("outer").lock_num(4));
    let routes =
        Router::new().route("/add/{id}", any(add)).route("/keyed/{id}", get(keyed)).route("/export", get(export));
    routes.route("/nothing", get(nothing)).route("/plain", get(plain)).merge(layered).with_state(40)
}

async fn call(app: &Router, target: &str) -> Response {
    app.clone().oneshot(http::Request::get(target).body(Body::empty()).unwrap()).await.unwrap()
}

async fn expect(app: &Router, rows: &[(&str, u16, &str)]) {
    for (target, status, remaining) in rows {
        let response = call(app, target).await;
        let header = response.headers().get("x-ratelimit-remaining").map_or("-", |value| value.to_str().unwrap());
        assert_eq!((response.status().as_u16(), header), (*status, *remaining), "{target}");
    }
}

#[test]
fn a_threaded_server_limits_before_it_extracts() {
    let (limits, runtime) = (TestLimiter::install(), tokio::runtime::Runtime::new().unwrap());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let app = app().layer(Extension(limits.limiter())).into_make_service_with_connect_info::<SocketAddr>();
    runtime.spawn(axum::serve(listener, app).into_future());

    let passed = Request::new("POST", "/add/a").json("2").send(port);
    assert_eq!((passed.body.as_str(), passed.usage().as_str()), ("a 42", "2 1 10"));
    assert_eq!(Request::new("POST", "/add/%61").json("two").send(port).status, 400);
    let unfinished =
        Request::new("POST", "/add/a").header("content-type", "application/json").header("content-length", "9");
    let denied = unfinished.send(port);
    assert_eq!((denied.status, denied.header("content-type")), (429, Some("application/problem+json")));
    assert_eq!(Request::new("POST", "/add/b").json("2").send(port).status, 200);
    limits.advance(Duration::from_secs(10));
    assert_eq!(Request::new("POST", "/add/a").json("2").send(port).status, 200);
}

#[tokio::test]
async fn keys_refunds_and_plain_handlers_work() {
    let _limits = TestLimiter::install();
    expect(&app(), &[("/keyed/0", 502, "0"), ("/keyed/0", 502, "0"), ("/keyed/1", 200, "0"), ("/keyed/01", 429, "0")])
        .await;
    expect(&app(), &[("/plain", 200, "-"), ("/plain", 429, "0")]).await;
}

#[tokio::test]
async fn the_peer_address_must_be_there() {
    let _limits = TestLimiter::install();
    expect(&app(), &[("/nothing", 503, "-")]).await;
    let mocked = app().layer(MockConnectInfo(SocketAddr::from(([203, 0, 113, 7], 1))));
    expect(&mocked, &[("/nothing", 200, "0"), ("/nothing", 429, "0")]).await;
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_is_read() {
    let _limits = TestLimiter::install();
    let unread = call(&app(), "/export").await;
    expect(&app(), &[("/export", 429, "0")]).await;
    assert_eq!(axum::body::to_bytes(unread.into_body(), 9).await.unwrap(), "rows");
    expect(&app(), &[("/export", 200, "0")]).await;
}

#[tokio::test]
async fn layers_nest() {
    let _limits = TestLimiter::install();
    expect(
        &app(),
        &[("/ok", 200, "3"), ("/inner/a", 200, "0"), ("/inner/a", 429, "0"), ("/inner/b", 200, "0"), ("/ok", 429, "0")],
    )
    .await;
}

#[repeat_limit(name = "early", lock_num = 10)]
#[repeat_limit(lock_num = 1, key = id, wait = "1m")]
async fn waits(Path(id): Path<u32>) {}

#[tokio::test]
async fn a_cancelled_waiter_is_charged_to_no_limit() {
    let _limits = TestLimiter::install();
    let app = Router::new().route("/{id}", get(waits));
    let answered = [(); 4].map(|()| futures_util::FutureExt::now_or_never(call(&app, "/1")).is_some());
    assert_eq!(answered, [true, false, false, false]);
    assert_eq!(Limit::new("early").lock_num(10).charge().peek().await.unwrap().remaining(), 9);
}
