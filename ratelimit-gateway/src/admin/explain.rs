//! What would happen to a request.

use std::sync::Arc;

use axum::{
    Json,
    extract::{State, rejection::JsonRejection},
};

use super::Error;
use crate::{
    explain::{Explanation, Question},
    gateway::Gateway,
};

pub(super) async fn explain(
    State(gateway): State<Arc<Gateway>>,
    body: Result<Json<Question>, JsonRejection>,
) -> Result<Json<Explanation>, Error> {
    let explained = crate::explain::explain(&*gateway.rules()?, gateway.limiter, &body?.0).await;
    explained.map(Json).map_err(|error| Error::unprocessable(error.to_string()))
}
