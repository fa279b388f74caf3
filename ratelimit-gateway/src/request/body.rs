//! The fields of a form or a JSON body.

use std::{convert::Infallible, fmt};

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, StatusCode, header};
use serde::{
    Deserializer as _,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use super::{Parameters, Problem};

pub(crate) const MAX_BODY: usize = 64 * 1024;

const UNREADABLE: Problem =
    (StatusCode::BAD_REQUEST, "The request's body is not the JSON or the form that it seems to be.");

/// A body that hides its fields from us but perhaps not from the upstream is refused.
pub(crate) fn body_parameters(headers: &HeaderMap, query: &str, body: &Bytes) -> Result<Parameters<'static>, Problem> {
    if headers.get_all(header::CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "This request's body cannot be compressed."));
    }
    let mut types = headers.get_all(header::CONTENT_TYPE).iter().map(|value| value.to_str().map_err(|_| UNREADABLE));
    let content_type = types.next().transpose()?.unwrap_or_default();
    let media_type = content_type.trim().split([';', ',', ' ']).next().unwrap_or_default().trim().to_ascii_lowercase();
    if types.next().is_some() {
        return Err(UNREADABLE);
    }

    let mut parameters = Parameters::default();
    if media_type.starts_with("multipart/") {
        read_multipart(content_type, body, &mut parameters).now_or_never().and_then(Result::ok).ok_or(UNREADABLE)?;
    } else {
        // Many handlers read JSON whatever the header says.
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        let (is_json, is_declared) = (json.starts_with(b"{"), media_type.ends_with("json"));
        if is_json {
            let fields = JsonFields(&mut parameters, media_type != "application/x-www-form-urlencoded");
            serde_json::Deserializer::from_slice(json).deserialize_map(fields).map_err(|_| UNREADABLE)?;
        } else if is_wide_json(json)
            || is_declared && !json.is_empty() && serde_json::from_slice::<IgnoredAny>(json).is_err()
        {
            return Err(UNREADABLE);
        }
        if !is_declared {
            parameters.add(Parameters::parse(body), !is_json && media_type == "application/x-www-form-urlencoded");
        }
    }
    // Rails, PHP and servlets look in the query too.
    parameters.add(Parameters::parse(query.as_bytes()), false);
    Ok(parameters)
}

/// UTF-16 or UTF-32, which Python's JSON reader takes.
fn is_wide_json(body: &[u8]) -> bool {
    body.contains(&0)
        && body.iter().find(|byte| !byte.is_ascii_whitespace() && ![0, 0xfe, 0xff].contains(*byte)) == Some(&b'{')
}

async fn read_multipart(content_type: &str, body: &Bytes, parameters: &mut Parameters<'static>) -> multer::Result<()> {
    let chunks = stream::iter([Ok::<_, Infallible>(body.clone())]);
    let mut form = multer::Multipart::new(chunks, multer::parse_boundary(content_type)?);
    while let Some(field) = form.next_field().await? {
        let (name, is_file) = (field.name().unwrap_or_default().to_owned(), field.file_name().is_some());
        parameters.push(name.into(), String::from_utf8_lossy(&field.bytes().await?).into_owned().into(), !is_file);
    }
    Ok(())
}

/// Visits every field: a map would keep only one of those that share a name.
struct JsonFields<'a>(&'a mut Parameters<'static>, bool);

impl<'de> Visitor<'de> for JsonFields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(parameters, is_certain) = self;
        while let Some((name, value)) = map.next_entry::<String, Value>()? {
            let values = if let Value::Array(values) = value { values } else { vec![value] };
            // Past the first few, more values change nothing: the request has too many.
            let mut distinct = Vec::new();
            for text in values.into_iter().map(scalar_text) {
                if distinct.len() < 8 && !distinct.contains(&text) {
                    distinct.push(text);
                }
            }
            distinct.into_iter().for_each(|text| parameters.push(name.clone().into(), text.into(), is_certain));
        }
        Ok(())
    }
}

/// `15`, `15.0` and `"15"` are one value. What is not a scalar is no value.
fn scalar_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::Null | Value::Array(_) | Value::Object(_) => String::new(),
    }
}
