use std::{
    fs::{self, File},
    net::TcpStream,
    process::{Child, Command, ExitStatus, Stdio},
};

use tempfile::NamedTempFile;

use crate::wait_until;

/// A child process that is killed when dropped.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(output.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn();
        let program = command.get_program();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {program:?}: {error}; see ./test.sh")), output }
    }

    /// Starts it and waits until it accepts connections on `port`.
    pub fn listening(command: &mut Command, port: u16) -> Self {
        let mut process = Self::start(command);
        wait_until("a server listens", || {
            assert!(process.exit_status().is_none(), "{command:?} ended:\n{}", process.output());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output and error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into()
    }

    /// Sends a signal such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status();
        assert!(kill.unwrap().success());
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs one of the examples, and returns its port. `cargo test --workspace` builds them beside the tests.
pub fn example(name: &str, environment: &[(&str, &str)]) -> (Process, u16) {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    let (port, mut command) = (crate::free_port(), Command::new(path));
    command.env_clear().env("PORT", port.to_string()).envs(environment.iter().copied());
    (Process::listening(&mut command, port), port)
}
