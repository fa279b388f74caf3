//! Every kind of handler that actix-web takes, and the default name of each.

use std::fmt::Display;

use actix_web::{Error, HttpRequest, HttpResponse, Responder, error::ErrorBadRequest, get, web};
use ratelimit_runtime::{Config, repeat_limit, testing::TestLimiter};
use test_support::Request;

use crate::serve;

/// The docs, the visibility and other attributes stay.
#[get("/below")]
#[repeat_limit(lock_num = 1)]
#[inline]
pub(crate) async fn below() -> impl Responder {
    "below"
}

#[repeat_limit(lock_num = 1)]
#[get("/above/{a}/{b}")]
async fn above(path: web::Path<(u8, u8)>, _: HttpRequest) -> Result<impl Responder, Error> {
    let (a, b) = path.into_inner();
    if a == 0 {
        return Ok(String::from("zero"));
    }
    Ok(a.checked_add(b).ok_or_else(|| ErrorBadRequest("overflow"))?.to_string())
}

#[derive(serde::Deserialize)]
struct Page {
    number: u8,
}

#[repeat_limit(lock_num = 1)]
async fn r#match(web::Query(Page { mut number }): web::Query<Page>, mut body: String) -> String {
    number += 1;
    body.push_str(&number.to_string());
    body
}

#[repeat_limit(lock_num = 1)]
async fn generic<T: Display + Default>() -> Option<String> {
    Some(T::default().to_string())
}

#[repeat_limit(lock_num = 1)]
async fn streamed() -> HttpResponse {
    HttpResponse::Ok().streaming(futures_util::stream::iter(["a", "b"].map(|text| Ok::<_, Error>(text.into()))))
}

#[repeat_limit(lock_num = 1)]
async fn coerced(request: HttpRequest) -> Result<&'static [u8], Box<dyn std::error::Error>> {
    if request.query_string().parse::<bool>()? {
        return Ok(b"yes");
    }
    Ok(b"no")
}

/// Each of these becomes a struct, which no name in an expansion may meet.
macro_rules! neighbours {
    ($($name:ident)+) => {$(
        #[get("/")]
        #[repeat_limit(key = 1)]
        async fn $name() -> &'static str {
            ""
        }
    )+};
}

neighbours!(charge charges call permit skip output arguments refusal never);

struct Orders;
struct Users;

impl Orders {
    const TITLE: &str = "orders";

    #[repeat_limit(lock_num = 1)]
    async fn list() -> &'static str {
        Self::TITLE
    }
}

impl Users {
    #[repeat_limit(lock_num = 9)]
    #[repeat_limit(lock_num = 1)]
    async fn list() -> &'static str {
        "users"
    }
}

#[utoipa::path(get, path = "/documented/{id}", responses((status = 200)))]
#[tracing::instrument(skip_all, fields(id = *id))]
#[get("/documented/{id}")]
#[repeat_limit(lock_num = 1, key = id)]
async fn documented(id: web::Path<u32>) -> String {
    id.to_string()
}

#[test]
fn each_has_its_own_counter_under_its_own_path() {
    let name_as_body = |rejected: &ratelimit_runtime::Rejected, response: ratelimit_runtime::web::Response| {
        response.map(|_| rejected.limit().name().into())
    };
    let limits = TestLimiter::install_with(Config::default().on_rejection(name_as_body));
    let port = serve(&limits, |app| {
        app.service((below, above, documented))
            .route("/match", web::to(r#match))
            .route("/generic", web::to(generic::<u8>))
            .route("/streamed", web::to(streamed))
            .route("/coerced", web::to(coerced))
            .route("/orders", web::to(Orders::list))
            .route("/users", web::to(Users::list))
            .service((charge, charges, call, permit, skip, output, arguments, refusal, never));
    });
    for (target, body, name) in [
        ("/below", "below", "below"),
        ("/above/1/2", "3", "above"),
        ("/match?number=1", "2", "match"),
        ("/generic", "0", "generic"),
        ("/streamed", "ab", "streamed"),
        ("/coerced?true", "yes", "coerced"),
        ("/orders", "orders", "Orders::list"),
        ("/users", "users", "Users::list#2"),
        ("/documented/7", "7", "documented"),
    ] {
        let (first, second) = (Request::get(target).send(port), Request::get(target).send(port));
        assert_eq!((first.status, first.body.as_str()), (200, body));
        assert_eq!((second.status, second.body), (429, format!("attribute::shapes::{name}")));
    }
    assert_eq!(<__path_documented as utoipa::Path>::path(), "/documented/{id}");
}
