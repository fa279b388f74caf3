//! Routes, rules and overrides as people write them.
//!
//! A TOML table, a JSON object and a database row all become a [`Record`], so one reader checks them.

mod fields;
pub(crate) mod file;

use std::collections::BTreeMap;

pub(crate) use fields::{Fields, Mistake};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(crate) type Record = serde_json::Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Route,
    Rule,
    Override,
}

/// Everything that is stored, by kind and [id](Kind::id).
pub(crate) type Records = BTreeMap<(Kind, String), Record>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Text that is part of the record's id, and what it is when left out.
    Id(&'static str),
    Text,
    Number,
    Flag,
    /// A short list, stored in one column with commas.
    Words,
    /// A list of any length, stored in a table of its own.
    Entries,
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::Route, Self::Rule, Self::Override];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Route => "route",
            Self::Rule => "rule",
            Self::Override => "override",
        }
    }

    pub(crate) fn fields(self) -> &'static [(&'static str, Shape)] {
        use Shape::{Entries, Flag, Id, Number, Text, Words};
        match self {
            Self::Route => &[("service", Text), ("host", Id("")), ("path", Id("/")), ("upstreams", Words)],
            Self::Rule => &[
                ("name", Id("")),
                ("order", Number),
                ("enabled", Flag),
                ("service", Text),
                ("methods", Words),
                ("path", Text),
                ("exact", Flag),
                ("except_paths", Entries),
                ("by", Words),
                ("mode", Text),
                ("list", Entries),
                ("exempt", Entries),
                ("only", Entries),
                ("algorithm", Text),
                ("lock_time", Text),
                ("lock_num", Number),
                ("burst", Number),
                ("cost", Number),
                ("refund_on", Text),
                ("message", Text),
                ("on_outage", Text),
                ("shadow", Flag),
                ("status", Number),
            ],
            Self::Override => &[
                ("service", Id("")),
                ("name", Id("")),
                ("variant", Id("")),
                ("lock_num", Number),
                ("shadow", Flag),
                ("replace_computed", Flag),
            ],
        }
    }

    /// Each field of the record's id, with its value.
    pub(crate) fn id_fields(self, record: &Record) -> impl Iterator<Item = (&'static str, &str)> {
        self.fields().iter().filter_map(|&(field, shape)| match shape {
            Shape::Id(default) => Some((field, record.get(field).and_then(Value::as_str).unwrap_or(default))),
            _ => None,
        })
    }

    /// A rule's name, a route's host and path, or an override's service, name and variant.
    pub(crate) fn id(self, record: &Record) -> String {
        let parts: Vec<_> = self.id_fields(record).map(|(_, value)| value).filter(|value| !value.is_empty()).collect();
        parts.join(if self == Self::Route { "" } else { " " })
    }

    /// The one spelling of a record, which it also has when it comes back from the database.
    pub(crate) fn canonical(self, mut record: Record) -> Record {
        let spell = |&(field, shape): &(&str, Shape)| {
            let value = match (shape, record.remove(field).unwrap_or_default()) {
                (Shape::Id(default), Value::Null) if !default.is_empty() => default.into(),
                (_, Value::Null) => return None,
                (Shape::Id(_), Value::String(text)) if text.is_empty() => return None,
                (Shape::Entries, Value::Array(entries)) if entries.is_empty() => return None,
                (Shape::Text, Value::Number(seconds)) if field == "lock_time" => format!("{seconds}s").into(),
                (Shape::Words, Value::Array(mut words)) if field == "by" && words.len() == 1 => words.remove(0),
                (Shape::Words | Shape::Entries, word @ Value::String(_)) if field != "by" => vec![word].into(),
                (_, value) => value,
            };
            Some((field.to_owned(), value))
        };
        let mut canonical: Record = self.fields().iter().filter_map(spell).collect();
        // Unknown fields stay, to be reported.
        canonical.append(&mut record);
        canonical
    }
}

/// Changes whenever the record does, by whatever means, so that an editor can say what it saw.
pub(crate) fn revision(record: &Record) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(record).unwrap_or_default())[..8])
}

pub(crate) fn of_kind(records: &Records, kind: Kind) -> impl Iterator<Item = (&str, &Record)> {
    records.iter().filter(move |((found, _), _)| *found == kind).map(|((_, id), record)| (id.as_str(), record))
}
