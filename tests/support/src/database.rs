use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::Command,
};

use tempfile::TempDir;

use crate::{Process, free_port, wait_until};

const NOBODY: u32 = 65534;

/// A throwaway PostgreSQL or MariaDB with one empty database.
pub struct SqlServer {
    pub url: String,
    command: Command,
    /// What it logs once it takes queries, and the signal that stops it at once.
    ready: &'static str,
    stop_signal: &'static str,
    port: u16,
    process: Option<Process>,
    _directory: TempDir,
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; see ./test.sh"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl SqlServer {
    pub fn postgres() -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        // Debian keeps these off the PATH, and they refuse to run as root.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs = versions.map(|version| version.path().join("bin")).max().unwrap_or_default();
        let is_root = directory.path().metadata().unwrap().uid() == 0;
        if is_root {
            std::os::unix::fs::chown(directory.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let program = |name| {
            let mut command = Command::new(programs.join(name));
            command.current_dir(directory.path()).args(["-D", "data"]);
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        run(program("initdb").args(["--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C"]));
        let mut command = program("postgres");
        command.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        let url = format!("postgres://test@127.0.0.1:{port}/postgres");
        Self::started(url, command, ("ready to accept connections", "INT"), port, directory)
    }

    pub fn mariadb() -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let path = directory.path().display();
        let mut common = vec![
            "--no-defaults".into(),
            format!("--datadir={path}/data"),
            format!("--tmpdir={path}"),
            "--innodb-log-file-size=16M".into(),
        ];
        common.extend((directory.path().metadata().unwrap().uid() == 0).then(|| "--user=root".into()));
        run(Command::new("mariadb-install-db").args(&common).arg("--auth-root-authentication-method=normal"));
        let mut command = Command::new("mariadbd");
        command.args(&common).args([
            "--bind-address=127.0.0.1",
            &format!("--port={port}"),
            &format!("--socket={path}/socket"),
        ]);
        Self::started(
            format!("mysql://root@127.0.0.1:{port}/test"),
            command,
            ("ready for connections", "KILL"),
            port,
            directory,
        )
    }

    fn started(
        url: String,
        command: Command,
        (ready, stop_signal): (&'static str, &'static str),
        port: u16,
        directory: TempDir,
    ) -> Self {
        let mut server = Self { url, command, ready, stop_signal, port, process: None, _directory: directory };
        server.start();
        server
    }

    pub fn start(&mut self) {
        let process = Process::listening(&mut self.command, self.port);
        wait_until("the database takes queries", || process.output().contains(self.ready));
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(self.stop_signal);
            wait_until("the database has stopped", || process.exit_status().is_some());
        }
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        self.stop();
    }
}
