//! The command line.

mod explain;
mod overrides;
mod rules;
mod serve;

use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::{Parser, Subcommand};
use ratelimit_runtime::{Config, Limiter};

use crate::database::Location;

const AFTER_HELP: &str = "\
To begin:
  ratelimit-gateway rules import rules.toml     (`rules import --help` shows a file)
  ratelimit-gateway serve --upstream http://127.0.0.1:3000

Environment:
  RATELIMIT_REDIS_URL         Share counters between gateways, and reach annotated services
  RATELIMIT_TRUSTED_PROXIES   Addresses and ranges of the balancers in front, such as 10.0.0.0/8
  RATELIMIT_CLIENT_IP_HEADER  The header that they put the client in [default: x-forwarded-for]
  RATELIMIT_ADMIN_TOKEN       The admin port's bearer token [default: a new one, printed at start]
  RATELIMIT_REDIS_TIMEOUT, RATELIMIT_PREFIX, RATELIMIT_MAX_KEYS, RUST_LOG";

/// Rate limits for any HTTP service, from rules in a database.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// Where routes and rules are kept: sqlite://FILE (created when missing), postgres://… or mysql://…
    #[arg(
        long,
        global = true,
        env = "RATELIMIT_DATABASE_URL",
        hide_env_values = true,
        default_value = "sqlite://ratelimit.db",
        value_name = "URL"
    )]
    database: String,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy and its admin port. Changed rules take effect within two seconds.
    Serve(serve::Serve),
    /// Import, export or list the routes and rules.
    #[command(subcommand)]
    Rules(rules::Rules),
    /// Say what would happen to a request, and why. Charges nothing.
    Explain(explain::Explain),
    /// Change the limit of a #[repeat_limit] handler in running services.
    #[command(subcommand)]
    Override(overrides::Overrides),
}

impl Arguments {
    pub(crate) fn serves(&self) -> bool {
        matches!(self.command, Command::Serve(_))
    }

    pub(crate) async fn run(self) -> Result<()> {
        let database = Location::new(&self.database)?;
        if let Some(file) = database.file().filter(|file| !file.exists()) {
            eprintln!(
                "Creating the database {}. If a gateway has another one, name that with --database.",
                file.display()
            );
        }
        let output = match self.command {
            Command::Serve(serve) => return serve.run(database).await,
            Command::Rules(rules) => rules.run(&database).await?,
            Command::Explain(explain) => explain.run(&database).await?,
            Command::Override(overrides) => overrides.run(&database).await?,
        };
        match std::io::stdout().write_all(output.as_bytes()) {
            // As with `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

fn limiter() -> Result<&'static Limiter> {
    Ok(Config::from_env()?.install()?)
}

/// Rows as columns that line up.
fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ", width = width.min(80))).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// A field of a record for a table's cell.
fn cell(record: &crate::records::Record, field: &str, default: &str) -> String {
    use serde_json::Value;
    let text = match record.get(field) {
        None => default.into(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(words)) => words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","),
        Some(other) => other.to_string(),
    };
    text.replace(char::is_control, "\u{fffd}")
}
