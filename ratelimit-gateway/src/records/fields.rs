//! Reads a record's fields, and gathers every mistake instead of stopping at the first.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::{Kind, Record, Shape};

/// What every database can hold in a key column, and in any other.
const MAX_ID_LENGTH: usize = 255;
const MAX_TEXT_BYTES: usize = 8192;
const MAX_WORDS: usize = 256;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Mistake {
    pub(crate) field: String,
    /// Which entry of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) index: Option<usize>,
    pub(crate) message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.field.escape_debug(), self.message)
    }
}

pub(crate) struct Fields<'a> {
    kind: Kind,
    record: &'a Record,
    mistakes: Vec<Mistake>,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(kind: Kind, record: &'a Record) -> Self {
        let mut fields = Self { kind, record, mistakes: Vec::new() };
        for unknown in record.keys().filter(|name| !kind.fields().iter().any(|(known, _)| known == name)) {
            let known: Vec<_> = kind.fields().iter().map(|(known, _)| *known).collect();
            fields.mistake(unknown, format!("is not a field of a {}: use {}", kind.label(), known.join(", ")));
        }
        fields
    }

    /// A field gets one such mistake: the first says the most.
    pub(crate) fn mistake(&mut self, field: &str, message: impl Into<String>) {
        if !self.mistakes.iter().any(|mistake| mistake.field == field) {
            self.mistakes.push(Mistake { field: field.into(), index: None, message: message.into() });
        }
    }

    pub(crate) fn finish<T>(self, value: T) -> Result<T, Vec<Mistake>> {
        if self.mistakes.is_empty() { Ok(value) } else { Err(self.mistakes) }
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        self.get(field).is_some()
    }

    pub(crate) fn get(&self, field: &str) -> Option<&'a Value> {
        self.record.get(field).filter(|value| !value.is_null())
    }

    pub(crate) fn text(&mut self, field: &str) -> Option<&'a str> {
        self.parsed(field, Ok)
    }

    /// Empty after a mistake.
    pub(crate) fn required(&mut self, field: &str) -> &'a str {
        let text = self.text(field);
        if text.is_none() {
            self.mistake(field, "is missing");
        }
        text.unwrap_or_default()
    }

    pub(crate) fn parsed<T>(&mut self, field: &str, parse: impl FnOnce(&'a str) -> Result<T, String>) -> Option<T> {
        let parsed = self.checked_text(field, self.get(field)?).and_then(parse);
        parsed.map_err(|message| self.mistake(field, message)).ok()
    }

    pub(crate) fn number(&mut self, field: &str, least: i64, most: i64) -> Option<i64> {
        let number = self.get(field)?.as_i64().filter(|number| (least..=most).contains(number));
        if number.is_none() {
            self.mistake(field, format!("must be a whole number from {least} to {most}, without quotes"));
        }
        number
    }

    pub(crate) fn count(&mut self, field: &str, least: i64) -> Option<u64> {
        self.number(field, least, 1_000_000_000_000_000).map(i64::unsigned_abs)
    }

    pub(crate) fn flag(&mut self, field: &str, default: bool) -> bool {
        self.get(field).map_or(Some(default), Value::as_bool).unwrap_or_else(|| {
            self.mistake(field, "must be true or false, without quotes (1 or 0 in the database)");
            default
        })
    }

    pub(crate) fn choice<T: Copy>(&mut self, field: &str, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(field, |text| {
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
            let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            chosen.map(|(_, value)| *value).ok_or_else(|| format!("must be one of {}, not {text:?}", names()))
        })
    }

    /// A list of strings, or one string. An entry that `parse` refuses is a mistake of its own.
    pub(crate) fn list<T>(&mut self, field: &str, mut parse: impl FnMut(&'a str) -> Result<T, String>) -> Vec<T> {
        let values = match self.get(field) {
            None => return Vec::new(),
            Some(Value::Array(values)) => &values[..],
            Some(single) => std::slice::from_ref(single),
        };
        if values.is_empty() && (field == "only" || self.shape(field) == Some(Shape::Words)) {
            self.mistake(field, "is empty: give it a value, or leave it out");
        } else if values.len() > MAX_WORDS && self.shape(field) == Some(Shape::Words) {
            self.mistake(field, format!("can have {MAX_WORDS} values at most"));
        }
        let mut parsed = Vec::with_capacity(values.len());
        for (index, value) in values.iter().enumerate() {
            match self.checked_text(field, value).and_then(|text| parse(text.trim())) {
                Ok(value) => parsed.push(value),
                Err(message) => self.mistakes.push(Mistake { field: field.into(), index: Some(index), message }),
            }
        }
        parsed
    }

    fn shape(&self, field: &str) -> Option<Shape> {
        self.kind.fields().iter().find(|(name, _)| *name == field).map(|(_, shape)| *shape)
    }

    fn checked_text(&self, field: &str, value: &'a Value) -> Result<&'a str, String> {
        let text = value.as_str().ok_or("must be text in quotes")?;
        let is_label = matches!(self.shape(field), Some(Shape::Id(_))) || field == "service";
        Err(match self.shape(field) {
            _ if text.trim().is_empty() => "must not be empty".into(),
            _ if text.contains('\0') || field != "message" && text.contains(char::is_control) => {
                "must not hold a control character".into()
            }
            _ if is_label && text.trim() != text => "must not begin or end with a space".into(),
            _ if is_label && text.chars().count() > MAX_ID_LENGTH => {
                format!("is longer than {MAX_ID_LENGTH} characters")
            }
            _ if text.len() > MAX_TEXT_BYTES => format!("is longer than {MAX_TEXT_BYTES} bytes"),
            Some(Shape::Words) if text.contains(',') => {
                "must not hold a comma: write a list, such as [\"a\", \"b\"]".into()
            }
            Some(Shape::Words) if text.len() > MAX_ID_LENGTH => format!("is longer than {MAX_ID_LENGTH} bytes"),
            _ => return Ok(text),
        })
    }
}
