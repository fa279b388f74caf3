//! Records as rows. Only names from [`Kind::fields`] reach the text of a statement; values are bound.

use anyhow::{Result, bail};
use serde_json::Value;
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};

use super::Dialect;
use crate::records::{Kind, Record, Records, Shape};

/// Well under every database's limit on the values of one statement.
const VALUES_PER_STATEMENT: usize = 3000;
/// MySQL refuses a statement over 16 MB by default.
const BYTES_PER_STATEMENT: usize = 1 << 20;

pub(super) struct Change<'a> {
    pub(super) kind: Kind,
    pub(super) id: &'a str,
    pub(super) old: Option<&'a Record>,
    pub(super) new: Option<&'a Record>,
}

/// A value to bind. Even a NULL has a type in PostgreSQL.
enum Cell {
    Text(Option<String>),
    Number(Option<i64>),
}

fn text(text: impl Into<String>) -> Cell {
    Cell::Text(Some(text.into()))
}

/// Two fields have names that SQL keeps for itself.
fn column(field: &str) -> &str {
    match field {
        "order" => "sort_order",
        "by" => "count_by",
        other => other,
    }
}

fn columns(kind: Kind) -> impl Iterator<Item = (&'static str, Shape)> {
    kind.fields().iter().copied().filter(|(_, shape)| *shape != Shape::Entries)
}

fn column_list(kind: Kind) -> String {
    columns(kind).map(|(field, _)| column(field)).collect::<Vec<_>>().join(", ")
}

/// Whatever the cell holds: SQLite lets any column hold anything, and MySQL gives text as bytes.
pub(super) fn value(row: &AnyRow, index: usize) -> Value {
    let text = row.try_get::<Option<String>, _>(index).map(Value::from);
    text.or_else(|_| row.try_get::<i64, _>(index).map(Value::from))
        .or_else(|_| row.try_get::<Vec<u8>, _>(index).map(|bytes| String::from_utf8_lossy(&bytes).into()))
        .or_else(|_| row.try_get::<f64, _>(index).map(Value::from))
        .unwrap_or_else(|_| Record::new().into())
}

pub(super) async fn read(connection: &mut AnyConnection) -> Result<Records> {
    let mut records = Records::new();
    for kind in Kind::ALL {
        let sql = format!("SELECT {} FROM {}", column_list(kind), kind.table());
        for row in sqlx::query(AssertSqlSafe(sql)).fetch_all(&mut *connection).await? {
            let field = |(index, (field, shape)): (usize, (&str, Shape))| {
                let value = match (shape, value(&row, index)) {
                    (Shape::Flag, number) if number == 0 || number == 1 => (number == 1).into(),
                    (Shape::Words, Value::String(words)) => words.split(',').map(str::trim).collect(),
                    (_, value) => value,
                };
                (field.to_owned(), value)
            };
            let record: Record = columns(kind).enumerate().map(field).collect();
            records.insert((kind, kind.id(&record)), record);
        }
    }

    let sql = "SELECT rule_name, kind, entry FROM ratelimit_rule_entries ORDER BY id";
    for row in sqlx::query(sql).fetch_all(&mut *connection).await? {
        let [Value::String(rule), Value::String(field), entry] = [0, 1, 2].map(|index| value(&row, index)) else {
            bail!("a row of ratelimit_rule_entries has a `rule_name` or a `kind` that is not text");
        };
        // SQLite leaves a deleted rule's entries behind unless foreign keys are on.
        let Some(record) = records.get_mut(&(Kind::Rule, rule)) else { continue };
        let is_list = Kind::Rule.fields().contains(&(&field, Shape::Entries));
        // An unknown kind stays in the record, where it is reported as an unknown field.
        let field = if is_list { field } else { format!("entries of the kind {field}") };
        if let Value::Array(entries) = record.entry(field).or_insert(Value::Array(Vec::new())) {
            entries.push(entry);
        }
    }
    Ok(records.into_iter().map(|(id, record)| (id.clone(), id.0.canonical(record))).collect())
}

pub(super) async fn write(connection: &mut AnyConnection, dialect: Dialect, changes: &[Change<'_>]) -> Result<()> {
    for Change { kind, id, old, .. } in changes {
        if *kind == Kind::Rule {
            execute(connection, dialect, "DELETE FROM ratelimit_rule_entries WHERE rule_name = ?", vec![text(*id)])
                .await?;
        }
        if let Some(old) = old {
            let (conditions, cells): (Vec<_>, Vec<_>) =
                kind.id_fields(old).map(|(field, value)| (format!("{field} = ?"), text(value))).unzip();
            execute(
                connection,
                dialect,
                &format!("DELETE FROM {} WHERE {}", kind.table(), conditions.join(" AND ")),
                cells,
            )
            .await?;
        }
    }
    for kind in Kind::ALL {
        let rows =
            changes.iter().filter(|change| change.kind == kind).filter_map(|change| Some(cells(kind, change.new?)));
        insert(connection, dialect, &format!("{} ({})", kind.table(), column_list(kind)), rows.collect()).await?;
    }

    let mut entries = Vec::new();
    for Change { kind, id, new, .. } in changes {
        for (field, _) in kind.fields().iter().filter(|(_, shape)| *shape == Shape::Entries) {
            let list = new.and_then(|record| record.get(*field)?.as_array()).into_iter().flatten();
            entries.extend(list.filter_map(Value::as_str).map(|entry| vec![text(*id), text(*field), text(entry)]));
        }
    }
    insert(connection, dialect, "ratelimit_rule_entries (rule_name, kind, entry)", entries).await?;

    note(connection, dialect, changes.iter().map(|change| (change.kind.label(), change.id, change.old, change.new)))
        .await
}

/// Records changes, each as what kind of thing, which one, and its values before and after.
pub(super) async fn note<'a>(
    connection: &mut AnyConnection,
    dialect: Dialect,
    changes: impl IntoIterator<Item = (&'a str, &'a str, Option<&'a Record>, Option<&'a Record>)>,
) -> Result<()> {
    let time = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();
    let json = |record: Option<&Record>| Cell::Text(record.and_then(|record| serde_json::to_string(record).ok()));
    let notes =
        changes.into_iter().map(|(kind, id, old, new)| vec![text(&time), text(kind), text(id), json(old), json(new)]);
    insert(connection, dialect, "ratelimit_changes (changed_at, kind, name, old_value, new_value)", notes.collect())
        .await
}

fn cells(kind: Kind, record: &Record) -> Vec<Cell> {
    let cell = |(field, shape)| {
        let value: &Value = record.get(field).unwrap_or(&Value::Null);
        match (shape, value) {
            (Shape::Number | Shape::Flag, _) => Cell::Number(value.as_i64().or(value.as_bool().map(i64::from))),
            (Shape::Id(default), Value::Null) => text(default),
            (_, Value::Array(words)) => text(words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")),
            _ => Cell::Text(value.as_str().map(Into::into)),
        }
    };
    columns(kind).map(cell).collect()
}

async fn insert(connection: &mut AnyConnection, dialect: Dialect, target: &str, rows: Vec<Vec<Cell>>) -> Result<()> {
    let mut rows = rows.into_iter().peekable();
    while let Some(width) = rows.peek().map(Vec::len) {
        let (mut cells, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next_if(|_| cells.len() < VALUES_PER_STATEMENT && bytes < BYTES_PER_STATEMENT) {
            bytes +=
                row.iter().map(|cell| if let Cell::Text(Some(text)) = cell { text.len() } else { 0 }).sum::<usize>();
            cells.extend(row);
        }
        let row = format!("({})", vec!["?"; width].join(", "));
        let sql = format!("INSERT INTO {target} VALUES {}", vec![row; cells.len() / width].join(", "));
        execute(connection, dialect, &sql, cells).await?;
    }
    Ok(())
}

async fn execute(connection: &mut AnyConnection, dialect: Dialect, sql: &str, cells: Vec<Cell>) -> Result<()> {
    let sql = if dialect == Dialect::Postgres {
        sql.split('?')
            .enumerate()
            .map(|(index, text)| if index == 0 { text.into() } else { format!("${index}{text}") })
            .collect()
    } else {
        sql.to_owned()
    };
    let query = cells.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, cell| match cell {
        Cell::Text(text) => query.bind(text),
        Cell::Number(number) => query.bind(number),
    });
    query.execute(connection).await?;
    Ok(())
}
