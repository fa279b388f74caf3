use std::{fs, process::Command};

use tempfile::TempDir;

use crate::Process;

/// A throwaway nginx of one process.
pub struct Nginx {
    pub process: Process,
    _directory: TempDir,
}

impl Nginx {
    /// `top` goes at the top of its configuration, and `http`, which must listen on `port`, in that block.
    pub fn start(port: u16, top: &str, http: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let common =
            "daemon off; master_process off; pid pid; error_log stderr crit; events { worker_connections 4096; }";
        let path = directory.path().join("nginx.conf");
        fs::write(&path, format!("{top} {common} http {{ access_log off; {temporary}\n{http}\n}}")).unwrap();
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-p"]).arg(directory.path()).arg("-c").arg(path);
        Self { process: Process::listening(&mut command, port), _directory: directory }
    }
}
