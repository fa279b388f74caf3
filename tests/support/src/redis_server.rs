use std::{env, fs, path::PathBuf, process::Command, time::Duration};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Process, free_port, wait_until};

/// A throwaway Redis: the program that `TEST_REDIS_SERVER` names, or else `redis-server`.
pub struct Redis {
    pub port: u16,
    pub process: Process,
    directory: TempDir,
    is_sentinel: bool,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of a configuration file; later ones win.
    pub fn with(settings: &str) -> Self {
        Self::on(free_port(), settings)
    }

    pub fn on(port: u16, settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let (path, is_sentinel) = (directory.path().display(), settings.contains("sentinel monitor"));
        let storage = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0" };
        let common = format!("bind 127.0.0.1\nport {port}\ndir {path}\nunixsocket {path}/socket\n{storage}\n");
        fs::write(directory.path().join("redis.conf"), common + settings).unwrap();
        Self { port, process: launch(&directory, port, is_sentinel), directory, is_sentinel }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    /// Kills it if it runs, and starts it again, empty unless it saved.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.directory, self.port, self.is_sentinel);
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = self.connect()?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let connection = redis::Client::open(format!("unix://{}", self.socket().display()))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(connection)
    }

    /// The limiter's counters.
    pub fn counters(&self) -> Vec<String> {
        self.run::<Vec<String>>("KEYS *}:?[0-9]*")
    }

    /// A field of `INFO`.
    pub fn info(&self, field: &str) -> String {
        let info: String = self.run("INFO all");
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    /// How many times a script has been called.
    pub fn script_calls(&self) -> u64 {
        self.info("cmdstat_evalsha").split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }
}

fn launch(directory: &TempDir, port: u16, is_sentinel: bool) -> Process {
    let mut command = Command::new(env::var("TEST_REDIS_SERVER").unwrap_or("redis-server".into()));
    command.arg(directory.path().join("redis.conf")).args(is_sentinel.then_some("--sentinel"));
    let process = Process::listening(&mut command, port);
    wait_until("Redis has its socket", || {
        std::os::unix::net::UnixStream::connect(directory.path().join("socket")).is_ok()
    });
    process
}
