//! A real PostgreSQL server, which can be crashed and started again.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Cmd, Running, Scratch, Signal, own_loopback_ip, wait_until};

/// A server with a new, empty database, on a loopback address of its own. Dropping it ends it.
pub struct PostgresServer {
    process: Option<Running>,
    address: SocketAddr,
    folder: Scratch,
}

impl PostgresServer {
    /// The password of the user `postgres`.
    pub const PASSWORD: &str = "hunter2";

    /// Starts one without TLS.
    pub fn start() -> Self {
        let address: SocketAddr = format!("{}:5432", own_loopback_ip()).parse().unwrap();
        let mut server = Self { process: None, address, folder: Scratch::new() };
        let password = server.folder.write("password", Self::PASSWORD);
        let flags = ["--username=postgres", "--auth=scram-sha-256", "--locale=C", "--no-sync", "--pwfile"];
        program("initdb").args(flags).arg(password).arg(server.data_dir()).ok();
        // With `synchronous_commit` off, a crash loses recent commits unless the coordinator turns it on for itself.
        let config = format!(
            "listen_addresses = '{}'\nunix_socket_directories = ''\nfsync = off\nsynchronous_commit = off\n\
             shared_buffers = 8MB\n",
            address.ip()
        );
        fs::write(server.data_dir().join("postgresql.conf"), config).unwrap();
        server.restart();
        server
    }

    fn data_dir(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of its first database, with the password.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@{}/postgres", Self::PASSWORD, self.address)
    }

    /// Runs a statement with `psql`, and gives what it prints.
    pub fn sql(&self, statement: &str) -> String {
        let flags = ["--no-psqlrc", "--no-align", "--tuples-only", "--command", statement, &self.url()];
        program("psql").args(flags).ok().stdout.trim().into()
    }

    /// Ends it at once, as a crash does.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Unlike SIGKILL, this ends its children too.
            process.signal(Signal::QUIT);
            process.wait();
        }
    }

    /// Crashes it if it runs, starts it, and waits until it has recovered.
    pub fn restart(&mut self) {
        self.crash();
        let mut process = program("postgres").arg("-D").arg(self.data_dir()).spawn();
        wait_until("PostgreSQL to start", || {
            assert!(process.is_running(), "{}", process.stderr());
            process.stderr().contains("ready to accept connections")
        });
        self.process = Some(process);
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.crash();
    }
}

/// A call of a PostgreSQL program. These refuse to run as root, so a user namespace maps root to another user.
fn program(name: &str) -> Cmd {
    let command = Cmd::program(xtask::servers::postgres().unwrap().join(name));
    if rustix::process::geteuid().is_root() { command.under(["unshare", "--map-user=1"]) } else { command }
}
