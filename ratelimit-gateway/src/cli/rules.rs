//! `rules import`, `export` and `list`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::Value;

use super::{cell, table};
use crate::{
    database::Location,
    records::{Kind, Record, Records, file, of_kind},
};

const MAX_FILE_BYTES: u64 = 64 << 20;

const FORMAT: &str = r#"A file:

  [[route]]                        # optional with `serve --upstream`
  service = "shop"
  host = "shop.example.com"        # optional
  path = "/"                       # a prefix of whole segments; the longest match wins
  upstreams = ["http://127.0.0.1:9001", "http://127.0.0.1:9002"]

  [[rule]]
  name = "login"
  methods = ["POST"]               # optional, as are `service` and `path`
  path = "/login"                  # {id} stands for any one segment; `exact = true` for no prefix
  by = "ip"                        # or url, query, query:x, body:x, path:x, header:x, cookie:x
  mode = "deny_list"               # allow_all (default), block_all, allow_list, deny_list
  list = ["203.0.113.0/24"]
  lock_time = "1m"                 # with lock_num; leave both out to check only the list
  lock_num = 20

A rule also takes: order, enabled, except_paths, exempt, only, algorithm, burst, cost, refund_on,
message, on_outage, shadow, status."#;

#[derive(Subcommand)]
pub(super) enum Rules {
    /// Replace all routes and rules with those of a TOML file, or report its mistakes and change nothing.
    #[command(after_help = FORMAT)]
    Import {
        /// The file, or - for standard input.
        file: PathBuf,
    },
    /// Print the routes and rules as a file that `import` takes.
    Export,
    /// Print the routes and rules as a table.
    List,
}

impl Rules {
    pub(super) async fn run(self, database: &Location) -> Result<String> {
        match self {
            Self::Import { file } => import(&file, database).await,
            Self::Export => Ok(file::write(&database.open().await?.load().await?)?),
            Self::List => Ok(list(&database.open().await?.load().await?)),
        }
    }
}

fn read(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    let text = std::io::read_to_string(source.take(MAX_FILE_BYTES + 1))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than 64 MiB");
    Ok(text)
}

async fn import(path: &Path, database: &Location) -> Result<String> {
    let text = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let imported = match file::parse(&text) {
        Ok(imported) => imported,
        Err(mistakes) => {
            let lines: String = mistakes
                .iter()
                .map(|(line, message)| format!("\n{}: line {line}: {message}", path.display()))
                .collect();
            bail!("nothing was imported{lines}");
        }
    };
    let [routes, rules] = [Kind::Route, Kind::Rule].map(|kind| of_kind(&imported, kind).count());
    let unrouted = crate::rules::services_without_route(&imported).into_iter();
    let warnings: String = unrouted
        .map(|service| format!("No route has the service {service:?}, so its rules apply to nothing.\n"))
        .collect();
    let replace = |records: &mut Records| {
        // A failed `export > file` leaves an empty file, which must not switch every limit off.
        ensure!(
            !text.trim().is_empty() || records.keys().all(|(kind, _)| *kind == Kind::Override),
            "{} is empty. To remove everything, import a file that holds `rule = []`",
            path.display()
        );
        records.retain(|(kind, _), _| *kind == Kind::Override);
        records.extend(imported);
        Ok(())
    };
    database.open().await?.edit(replace).await?;
    Ok(format!("Imported: routes {routes}, rules {rules}.\n{warnings}"))
}

fn list(records: &Records) -> String {
    let mut routes = vec![["SERVICE", "HOST", "PATH", "UPSTREAMS"].map(String::from)];
    let fields = [("service", ""), ("host", "any"), ("path", "/"), ("upstreams", "")];
    routes.extend(
        of_kind(records, Kind::Route).map(|(_, route)| fields.map(|(field, default)| cell(route, field, default))),
    );

    let mut sorted: Vec<_> = of_kind(records, Kind::Rule).map(|(_, rule)| rule).collect();
    sorted.sort_by_key(|rule| rule.get("order").and_then(Value::as_i64).unwrap_or(0));
    let mut rules =
        vec![["RULE", "ORDER", "STATE", "SERVICE", "METHODS", "PATH", "BY", "MODE", "LIMIT"].map(String::from)];
    rules.extend(sorted.into_iter().map(rule_row));
    format!("{}\n{}", table(&routes), table(&rules))
}

fn rule_row(rule: &Record) -> [String; 9] {
    let cell = |field, default| cell(rule, field, default);
    let state = match (&*cell("enabled", "true"), &*cell("shadow", "false")) {
        ("false", _) => "off",
        (_, "true") => "shadow",
        _ => "on",
    };
    let entries = rule.get("list").and_then(Value::as_array).map_or(String::new(), |list| format!(" ({})", list.len()));
    let limit = format!("{} per {} {}", cell("lock_num", ""), cell("lock_time", ""), cell("algorithm", ""));
    [
        cell("name", ""),
        cell("order", "0"),
        state.into(),
        cell("service", "any"),
        cell("methods", "any"),
        cell("path", "/"),
        cell("by", "all"),
        cell("mode", "allow_all") + &entries,
        if rule.contains_key("lock_num") { limit } else { "none".into() },
    ]
}
