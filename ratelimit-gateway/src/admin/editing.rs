//! Reading and changing routes, rules and overrides.
//!
//! A change names the revision that its author saw, in `If-Match`, and fails if that is not the latest.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State, rejection::JsonRejection},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};

use super::Error;
use crate::{
    gateway::Gateway,
    overrides,
    records::{Kind, Record, Records, of_kind, revision},
    rules,
};

type Shared = State<Arc<Gateway>>;
type Body = Result<Json<Record>, JsonRejection>;

fn kind_of(collection: &str) -> Result<Kind, Error> {
    let kind = Kind::ALL.into_iter().find(|kind| collection.strip_suffix('s') == Some(kind.label()));
    kind.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "The collections are routes, rules and overrides."))
}

fn entry(id: &str, record: &Record) -> Value {
    json!({"id": id, "revision": revision(record), "value": record})
}

fn one(kind: Kind, record: &Record) -> Response {
    ([(header::ETAG, format!("\"{}\"", revision(record)))], Json(entry(&kind.id(record), record))).into_response()
}

fn missing(kind: Kind) -> Error {
    Error::new(StatusCode::NOT_FOUND, format!("There is no such {}.", kind.label()))
}

pub(super) async fn list(State(gateway): Shared, Path(collection): Path<String>) -> Result<Json<Vec<Value>>, Error> {
    let (kind, records) = (kind_of(&collection)?, gateway.database.connect().await?.load().await?);
    Ok(Json(of_kind(&records, kind).map(|(id, record)| entry(id, record)).collect()))
}

pub(super) async fn show(
    State(gateway): Shared,
    Path((collection, id)): Path<(String, String)>,
) -> Result<Response, Error> {
    let (kind, records) = (kind_of(&collection)?, gateway.database.connect().await?.load().await?);
    records.get(&(kind, id)).map(|record| one(kind, record)).ok_or_else(|| missing(kind))
}

pub(super) async fn changes(State(gateway): Shared) -> Result<Json<Vec<Value>>, Error> {
    Ok(Json(gateway.database.connect().await?.changes().await?))
}

pub(super) async fn create(
    State(gateway): Shared,
    Path(collection): Path<String>,
    body: Body,
) -> Result<(StatusCode, Response), Error> {
    let kind = kind_of(&collection)?;
    let record = checked(&gateway, kind, body).await?;
    edit(&gateway, |records| add(records, kind, &record)).await?;
    Ok((StatusCode::CREATED, one(kind, &record)))
}

pub(super) async fn replace(
    State(gateway): Shared,
    Path((collection, id)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Error> {
    let kind = kind_of(&collection)?;
    let record = checked(&gateway, kind, body).await?;
    edit(&gateway, |records| remove(records, kind, id, &headers).and_then(|()| add(records, kind, &record))).await?;
    Ok(one(kind, &record))
}

pub(super) async fn delete(
    State(gateway): Shared,
    Path((collection, id)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<StatusCode, Error> {
    let kind = kind_of(&collection)?;
    edit(&gateway, |records| remove(records, kind, id, &headers)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn checked(gateway: &Gateway, kind: Kind, body: Body) -> Result<Record, Error> {
    let Json(record) = body?;
    if kind == Kind::Override {
        return Ok(overrides::address(record, &gateway.limiter.announcements().await.unwrap_or_default())?);
    }
    rules::check(kind, &record)?;
    Ok(kind.canonical(record))
}

async fn edit(gateway: &Gateway, change: impl FnOnce(&mut Records) -> Result<(), Error>) -> Result<(), Error> {
    gateway.database.connect().await?.edit(change).await?;
    gateway.edited.notify_one();
    Ok(())
}

fn add(records: &mut Records, kind: Kind, record: &Record) -> Result<(), Error> {
    let identity = rules::identity(kind, record);
    if of_kind(records, kind).any(|(_, other)| rules::identity(kind, other) == identity) {
        return Err(Error::new(
            StatusCode::CONFLICT,
            format!("The {} {:?} exists already.", kind.label(), kind.id(record)),
        ));
    }
    records.insert((kind, kind.id(record)), record.clone());
    Ok(())
}

fn remove(records: &mut Records, kind: Kind, id: String, headers: &HeaderMap) -> Result<(), Error> {
    let current = records.remove(&(kind, id)).ok_or_else(|| missing(kind))?;
    match headers.get(header::IF_MATCH).and_then(|seen| seen.to_str().ok()) {
        None => Err(Error::new(StatusCode::PRECONDITION_REQUIRED, "Send the revision that you saw in If-Match.")),
        Some(seen) if seen.trim_matches('"') == revision(&current) => Ok(()),
        Some(_) => {
            let detail =
                format!("Someone has changed this {} since you opened it. Open it again to see how.", kind.label());
            Err(Error::new(StatusCode::PRECONDITION_FAILED, detail))
        }
    }
}
