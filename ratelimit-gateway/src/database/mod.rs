//! The record of routes, rules and overrides: SQLite, PostgreSQL or MySQL.

mod rows;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sqlx::{
    AnyConnection, AssertSqlSafe, Connection, Row, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use crate::records::{Kind, Record, Records};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

/// Where the database is. Not `Debug`, because of the password.
#[derive(Clone)]
pub(crate) struct Location {
    url: String,
    dialect: Dialect,
}

pub(crate) struct Database {
    connection: AnyConnection,
    dialect: Dialect,
    /// Of a SQLite file, when it was opened.
    file: Option<(PathBuf, Option<u64>)>,
}

impl Location {
    pub(crate) fn new(url: &str) -> Result<Self> {
        let dialect = match url.split(':').next() {
            Some("sqlite") => Dialect::Sqlite,
            Some("postgres" | "postgresql") => Dialect::Postgres,
            Some("mysql" | "mariadb") => Dialect::MySql,
            _ => bail!("--database must start with sqlite://, postgres:// or mysql://"),
        };
        if dialect == Dialect::Sqlite && (url.contains(":memory:") || url.contains("mode=memory")) {
            bail!("--database must name a file: a database in memory would lose its rules at once");
        }
        sqlx::any::install_default_drivers();
        Ok(Self { url: url.into(), dialect })
    }

    /// Connects, and creates what is missing. Only a program's first connection does this, so that a
    /// database that has vanished is an error and not an empty set of rules.
    pub(crate) async fn open(&self) -> Result<Database> {
        let mut creating = self.clone();
        if self.dialect == Dialect::Sqlite && !self.url.contains("mode=") {
            creating.url += if self.url.contains('?') { "&mode=rwc" } else { "?mode=rwc" };
        }
        let mut database = creating.connect().await?;
        let mut migrated = database.migrate().await;
        // SQLite has no lock for migrations: of two first connections, one fails while the other works.
        for _ in 0..if self.dialect == Dialect::Sqlite { 5 } else { 0 } {
            if migrated.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
                database = creating.connect().await?;
                migrated = database.migrate().await;
            }
        }
        migrated.context("cannot create the database's tables")?;
        Ok(database)
    }

    /// The file of a SQLite database.
    pub(crate) fn file(&self) -> Option<PathBuf> {
        let options =
            self.url.parse::<sqlx::sqlite::SqliteConnectOptions>().ok().filter(|_| self.dialect == Dialect::Sqlite)?;
        Some(options.get_filename().into())
    }

    pub(crate) async fn connect(&self) -> Result<Database> {
        let connection = tokio::time::timeout(CONNECT_TIMEOUT, AnyConnection::connect(&self.url)).await;
        let connection =
            connection.context("the database does not answer")?.context("cannot connect to the database")?;
        Ok(Database { connection, dialect: self.dialect, file: self.file().map(|path| (path.clone(), inode(&path))) })
    }
}

impl Database {
    async fn migrate(&mut self) -> Result<()> {
        let tables = match self.dialect {
            Dialect::Sqlite => include_str!("../../migrations/sqlite/1_tables.sql"),
            Dialect::Postgres => include_str!("../../migrations/postgres/1_tables.sql"),
            Dialect::MySql => include_str!("../../migrations/mysql/1_tables.sql"),
        };
        if self.dialect == Dialect::Sqlite {
            // Readers then never wait for an import.
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut self.connection).await?;
        }
        let migration = Migration::new(1, "tables".into(), MigrationType::Simple, tables.into_sql_str(), false);
        let mut migrator = Migrator::with_migrations(vec![migration]);
        // The database may be shared with an application that has migrations of its own.
        migrator.dangerous_set_table_name("ratelimit_migrations");
        Ok(migrator.run_direct(None, &mut self.connection, false).await?)
    }

    /// Differs, on one connection, after any change by any means. Far cheaper than [`load`](Self::load).
    pub(crate) async fn version(&mut self) -> Result<Vec<Value>> {
        if let Some((path, opened)) = &self.file {
            ensure!(inode(path) == *opened, "{} was removed or replaced", path.display());
        }
        const TABLES: [&str; 4] =
            ["ratelimit_routes", "ratelimit_rules", "ratelimit_rule_entries", "ratelimit_overrides"];
        let sql = match self.dialect {
            Dialect::Sqlite => "PRAGMA data_version".into(),
            // `xmin` is the transaction that last wrote a row.
            Dialect::Postgres => TABLES
                .map(|table| format!("SELECT count(*) || ' ' || sum(xmin::text::bigint) FROM {table}"))
                .join(" UNION ALL "),
            Dialect::MySql => format!("CHECKSUM TABLE {}", TABLES.join(", ")),
        };
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection).await?;
        Ok(rows.iter().map(|row| rows::value(row, row.len().saturating_sub(1))).collect())
    }

    /// Everything, as of one moment.
    pub(crate) async fn load(&mut self) -> Result<Records> {
        let begin = match self.dialect {
            Dialect::Sqlite => "BEGIN",
            Dialect::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            Dialect::MySql => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION",
        };
        let mut transaction = self.connection.begin_with(begin).await?;
        let records = rows::read(&mut transaction).await?;
        transaction.commit().await?;
        Ok(records)
    }

    /// Stores what `change` does to the records, and a note of each difference, or else nothing.
    pub(crate) async fn edit<T, E: From<anyhow::Error>>(
        &mut self,
        change: impl FnOnce(&mut Records) -> Result<T, E>,
    ) -> Result<T, E> {
        let dialect = self.dialect;
        let mut transaction = self.connection.begin().await.context("cannot start a transaction")?;
        let take_turn = sqlx::raw_sql("UPDATE ratelimit_edit_lock SET edits = edits + 1");
        take_turn.execute(&mut *transaction).await.context("cannot lock the rules")?;
        let before = rows::read(&mut transaction).await?;
        let mut after = before.clone();
        let result = change(&mut after)?;

        let ids = before.keys().chain(after.keys().filter(|id| !before.contains_key(id)));
        let changes: Vec<_> = ids
            .map(|id| rows::Change { kind: id.0, id: &id.1, old: before.get(id), new: after.get(id) })
            .filter(|change| change.old != change.new)
            .collect();
        rows::write(&mut transaction, dialect, &changes).await.context("cannot write the rules")?;
        transaction.commit().await.context("cannot commit the rules")?;
        Ok(result)
    }

    pub(crate) async fn note_reset(&mut self, counter: &str, used: u64) -> Result<()> {
        let [before, after] = [used, 0].map(|used| Record::from_iter([("used".into(), used.into())]));
        rows::note(&mut self.connection, self.dialect, [("counter", counter, Some(&before), Some(&after))]).await
    }

    /// The latest changes, the newest first.
    pub(crate) async fn changes(&mut self) -> Result<Vec<Value>> {
        let sql =
            "SELECT changed_at, kind, name, old_value, new_value FROM ratelimit_changes ORDER BY id DESC LIMIT 100";
        let rows = sqlx::query(sql).fetch_all(&mut self.connection).await?;
        let change = |row| {
            let [time, kind, id, before, after] = [0, 1, 2, 3, 4].map(|index| rows::value(row, index));
            let parse = |text: Value| text.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            json!({"time": time, "kind": kind, "id": id, "before": parse(before), "after": parse(after)})
        };
        Ok(rows.iter().map(change).collect())
    }
}

#[cfg(unix)]
fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
}

/// Elsewhere an open file cannot be replaced.
#[cfg(not(unix))]
fn inode(_: &Path) -> Option<u64> {
    None
}

impl Kind {
    fn table(self) -> String {
        format!("ratelimit_{}s", self.label())
    }
}
