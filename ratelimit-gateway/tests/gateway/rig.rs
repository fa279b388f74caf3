//! A database, an upstream, and gateways on them.

use std::{
    process::{Command, Output},
    time::Duration,
};

use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection};
use tempfile::TempDir;
use test_support::{Process, Request, free_port, wait_until};

use crate::upstream::Upstream;

pub(crate) const TOKEN: &str = "test-token";

pub(crate) struct Rig {
    pub(crate) upstream: Upstream,
    pub(crate) database: String,
    pub(crate) environment: Vec<(&'static str, String)>,
    pub(crate) directory: TempDir,
}

pub(crate) struct Gateway {
    pub(crate) port: u16,
    pub(crate) admin: u16,
    pub(crate) process: Process,
}

impl Rig {
    /// On SQLite, and trusting loopback, so that a test can choose its caller's address.
    pub(crate) fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let environment = [
            ("RATELIMIT_ADMIN_TOKEN", TOKEN),
            ("RATELIMIT_TRUSTED_PROXIES", "127.0.0.1"),
            ("RATELIMIT_REDIS_TIMEOUT", "20s"),
        ];
        Self {
            upstream: Upstream::start(None),
            database: format!("sqlite://{}/rules.db", directory.path().display()),
            environment: environment.map(|(name, value)| (name, value.into())).into(),
            directory,
        }
    }

    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.environment.retain(|(found, _)| *found != name);
        self
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ratelimit-gateway"));
        command.env_clear().envs(self.environment.clone()).env("RATELIMIT_DATABASE_URL", &self.database);
        command.current_dir(self.directory.path()).args(arguments);
        command
    }

    /// Its standard output if it succeeds, or else its standard error.
    pub(crate) fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        if status.success() { Ok(String::from_utf8(stdout).unwrap()) } else { Err(String::from_utf8(stderr).unwrap()) }
    }

    pub(crate) fn import(&self, rules: &str) -> Result<String, String> {
        std::fs::write(self.directory.path().join("rules.toml"), rules).unwrap();
        self.run(&["rules", "import", "rules.toml"])
    }

    pub(crate) fn export(&self) -> String {
        self.run(&["rules", "export"]).unwrap()
    }

    pub(crate) fn sql(&self, statement: &str) {
        sqlx::any::install_default_drivers();
        block_on(async {
            let mut connection = sqlx::AnyConnection::connect(&self.database).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
        });
    }

    pub(crate) fn start(&self, options: &[&str]) -> Gateway {
        let (port, admin) = (free_port(), free_port());
        let mut command = self.command(&[
            "serve",
            "--listen",
            &format!("127.0.0.1:{port}"),
            "--admin-listen",
            &format!("127.0.0.1:{admin}"),
        ]);
        Gateway { port, admin, process: Process::listening(command.args(options), port) }
    }

    /// Imports `rules`, and serves the upstream under them.
    pub(crate) fn serve(&self, rules: &str) -> Gateway {
        self.import(rules).unwrap();
        self.start(&["--upstream", &self.upstream.url()])
    }
}

impl Gateway {
    /// Each row is `[METHOD ]target[ | header: value]...[ | >body]` and the status that it must get.
    #[track_caller]
    pub(crate) fn expect(&self, rows: &[(&str, u16)]) {
        for (row, status) in rows {
            let response = request(row).send(self.port);
            assert_eq!(response.status, *status, "{row}: {}", response.body);
        }
    }

    pub(crate) fn until(&self, row: &str, status: u16) {
        wait_until(row, || {
            std::thread::sleep(Duration::from_millis(20));
            request(row).send(self.port).status == status
        });
    }

    pub(crate) fn api(&self, request: Request) -> (u16, Value) {
        let response = request.header("authorization", &format!("Bearer {TOKEN}")).send(self.admin);
        (response.status, serde_json::from_str(&response.body).unwrap_or(response.body.into()))
    }

    pub(crate) fn until_logged(&self, text: &str) {
        wait_until(text, || self.process.output().contains(text));
    }
}

/// A row of [`Gateway::expect`]. `ip` is short for `x-forwarded-for`.
pub(crate) fn request(row: &str) -> Request {
    let mut parts = row.split(" | ");
    let start = parts.next().unwrap();
    let (method, target) = start.split_once(' ').unwrap_or(("GET", start));
    parts.fold(Request::new(method, target), |request, part| match (part.strip_prefix('>'), part.split_once(": ")) {
        (Some(body), _) if body.starts_with('{') => request.json(body),
        (Some(body), _) => request.body("application/x-www-form-urlencoded", body),
        (None, Some(("ip", address))) => request.header("x-forwarded-for", address),
        (None, header) => request.header(header.unwrap().0, header.unwrap().1),
    })
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}
