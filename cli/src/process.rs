//! What a process that serves needs: an address, a log, open files and signals.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shufflebox_protocol::tls::{Identity, Listen};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::terminal::LogWriter;

#[derive(clap::Args)]
pub struct ServerArgs {
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow listening beyond loopback without TLS
    #[arg(long)]
    insecure: bool,
    /// How the log on stderr is written. SHUFFLEBOX_LOG sets its level
    #[arg(long, value_name = "FORMAT", env = "SHUFFLEBOX_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl ServerArgs {
    pub fn listen(self, address: SocketAddr) -> Listen {
        let tls = self.tls_cert.zip(self.tls_key).map(|(cert, key)| Identity { cert, key });
        Listen { address, tls, insecure: self.insecure }
    }
}

pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first.ok_or("expected a host and a port, such as 127.0.0.1:7070")
}

/// Libraries tell of each retry and request, which drowns what an operator needs.
pub const SERVER_LOG: &str = "warn,shufflebox=info";

/// Starts the log, and lifts the limit on open files as far as the process may.
pub fn prepare(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_env("SHUFFLEBOX_LOG").unwrap_or_else(|_| default_filter.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(|| LogWriter);
    match format {
        LogFormat::Text => log.with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Jobs also work within the lower limit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// While this lives, SIGINT and SIGTERM are kept for `next`, and don't end the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

#[derive(PartialEq)]
pub enum Stop {
    Interrupt,
    Terminate,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.interrupt.recv() => Stop::Interrupt,
            _ = self.terminate.recv() => Stop::Terminate,
        }
    }

    /// The work's result, unless a signal comes first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = work => Some(result),
            _ = self.next() => None,
        }
    }
}
