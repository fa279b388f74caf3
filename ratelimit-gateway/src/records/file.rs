//! The rule file: TOML with `[[route]]` and `[[rule]]` tables.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{Kind, Record, Records, of_kind};
use crate::rules;

const KINDS: [Kind; 2] = [Kind::Route, Kind::Rule];

/// A byte offset in the file, and what is wrong there.
type Problem = (usize, String);

/// The records of a file, or every mistake in it as `(line, message)`.
pub(crate) fn parse(text: &str) -> Result<Records, Vec<(usize, String)>> {
    let (document, errors) = DeTable::parse_recoverable(text);
    let syntax = |error: &toml::de::Error| (error.span().map_or(0, |span| span.start), error.message().to_owned());
    let mut problems: Vec<Problem> = errors.iter().map(syntax).collect();
    let mut records = Records::new();
    // What follows a syntax error may be misread, and would give mistakes that are none.
    if problems.is_empty() {
        for (name, value) in document.get_ref() {
            match (KINDS.into_iter().find(|kind| kind.label() == name.get_ref()), value.get_ref().as_array()) {
                (Some(kind), Some(tables)) => read_tables(kind, tables, &mut records, &mut problems),
                _ => problems
                    .push((name.span().start, format!("expected [[route]] or [[rule]], not {:?}", name.get_ref()))),
            }
        }
    }
    if problems.is_empty() {
        return Ok(records);
    }
    problems.sort();
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    Err(problems
        .into_iter()
        .map(|(offset, message)| (line_ends.partition_point(|end| *end < offset) + 1, message))
        .collect())
}

fn read_tables(kind: Kind, tables: &[Spanned<DeValue<'_>>], records: &mut Records, problems: &mut Vec<Problem>) {
    let mut identities = HashMap::new();
    for table in tables {
        let start = table.span().start;
        let Some(fields) = table.get_ref().as_table() else {
            problems.push((start, format!("a {} must be a table", kind.label())));
            continue;
        };
        // What JSON cannot hold becomes an object, which no field takes.
        let json = |value: &Spanned<DeValue<'_>>| {
            let value = Value::deserialize(ValueDeserializer::from(value.clone()));
            value.ok().filter(|value| !value.is_null()).unwrap_or(Value::Object(Record::new()))
        };
        let record: Record = fields.iter().map(|(name, value)| (name.get_ref().to_string(), json(value))).collect();
        let id = kind.id(&record);

        for mistake in rules::check(kind, &record).err().unwrap_or_default() {
            let value = fields.get(mistake.field.as_str());
            let entry = value.zip(mistake.index).and_then(|(value, index)| value.get_ref().get(index));
            problems.push((
                entry.or(value).map_or(start, |value| value.span().start),
                format!("{} {id:?}: {mistake}", kind.label()),
            ));
        }
        if let Some(first) = identities.insert(rules::identity(kind, &record), id.clone()).filter(|_| !id.is_empty()) {
            problems.push((start, format!("{} {id:?} repeats the {0} {first:?} above", kind.label())));
        }
        records.insert((kind, id), kind.canonical(record));
    }
}

pub(crate) fn write(records: &Records) -> Result<String, toml::ser::Error> {
    let mut document = Record::new();
    for kind in KINDS {
        let mut tables: Vec<_> = of_kind(records, kind).map(|(_, record)| record.clone()).collect();
        tables.sort_by_key(|record| record.get("order").and_then(Value::as_i64).unwrap_or(0));
        if !tables.is_empty() {
            document.insert(kind.label().into(), tables.into());
        }
    }
    toml::to_string_pretty(&document)
}
