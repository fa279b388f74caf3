//! What the admin API answers when it cannot do as asked.

use axum::{
    Json,
    extract::rejection::JsonRejection,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use serde_json::json;

use crate::{gateway::NoRules, records::Mistake};

pub(super) struct Error {
    status: StatusCode,
    detail: String,
    mistakes: Vec<Mistake>,
}

impl Error {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), mistakes: Vec::new() }
    }

    pub(super) fn unprocessable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }
}

/// The database or Redis failed.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, crate::describe(&error))
    }
}

impl From<NoRules> for Error {
    fn from(NoRules: NoRules) -> Self {
        Self::new(NoRules::PROBLEM.0, NoRules::PROBLEM.1)
    }
}

impl From<Vec<Mistake>> for Error {
    fn from(mistakes: Vec<Mistake>) -> Self {
        let detail = mistakes.first().map(Mistake::to_string).unwrap_or_default();
        Self { mistakes, ..Self::unprocessable(detail) }
    }
}

impl From<JsonRejection> for Error {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Self { status, detail, mistakes } = self;
        let problem = json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail, "mistakes": mistakes});
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
    }
}
