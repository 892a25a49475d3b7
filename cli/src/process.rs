//! What a process that serves needs: an address, a log, open files and signals.

use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shufflebox_protocol::tls::{Identity, Listen};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::terminal::LogWriter;

// The flags that `coordinator` and `worker` share.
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

/// Makes the allocator return freed memory to the system soon, and turns off huge pages. A coordinator keeps only a
/// little of each large listing, and would otherwise hold the freed memory of several at a time.
pub fn release_memory_promptly() {
    // Long enough for the buffers of a file that is being served to be used again.
    set_purge_delay(40);
    let [on, unused]: [libc::c_ulong; 2] = [1, 0];
    // SAFETY: the call takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
}

/// Has freed memory never go back to the system. The allocator would otherwise return it piece by piece on exit.
pub fn keep_freed_memory() {
    set_purge_delay(-1);
}

fn set_purge_delay(milliseconds: libc::c_long) {
    /// `mi_option_purge_delay` in `mimalloc.h`, which the bindings do not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: the call takes only numbers. A thread that allocates meanwhile sees the old delay or the new one.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, milliseconds) };
}

/// Asks for huge pages for memory that is about to be filled. With small ones, the faults take four times as long as
/// reading a file into it does.
pub fn prefer_huge_pages(memory: &mut [MaybeUninit<u8>]) {
    let skipped = memory.as_ptr().align_offset(rustix::param::page_size());
    if let Some(pages) = memory.get_mut(skipped..) {
        // SAFETY: this advice changes no content, and no address.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
    }
}

/// The servers' default log filter. Libraries are kept to warnings, or they would log every request and retry.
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
    // A failure is ignored, since jobs also work within the lower limit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The signals that ask the process to stop.
///
/// While this lives, SIGINT, SIGHUP and SIGTERM are kept for `next`, and don't end the process.
pub struct Signals {
    /// None under `nohup`, and after the first SIGHUP: a terminal that closes may send several.
    hangup: Option<Signal>,
    interrupt: Signal,
    terminate: Signal,
}

/// How the process was asked to stop. A worker drains on `Terminate`, and stops at once on `Interrupt`.
#[derive(PartialEq)]
pub enum Stop {
    Interrupt,
    Terminate,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let hangup = (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self {
            hangup,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => {
                self.hangup = None;
                Stop::Interrupt
            }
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

/// Whether the process was started with SIGHUP ignored, as `nohup` does.
fn ignores_hangup() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only writes the present one into `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
