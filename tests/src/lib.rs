//! The harness of the end-to-end tests: the real `shufflebox` binary, in real processes on loopback.

mod browser;
mod case;
mod cluster;
mod command;
pub mod handmade;
mod http;
mod output;
mod postgres;
mod server;
mod stores;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use case::Case;
pub use cluster::{Cluster, ClusterBuilder};
pub use command::{Cmd, Outcome, Running, run, shufflebox};
pub use http::{Ask, Reply};
pub use output::{Output, assert_counters_add_up, files_under};
pub use postgres::PostgresServer;
pub use rustix::process::Signal;
pub use server::{Server, children, peak_memory, status_field};
pub use stores::{HdfsServer, S3Client, S3Server, java};
pub use xtask::shell::root;

/// How long a test waits for anything. Only a hang takes this long, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// The built form of `examples/NAME` or `tests/jobs/NAME`, brought up to date on first use.
pub fn job(name: &str) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let build = || xtask::examples::build(name).unwrap_or_else(|error| panic!("{error:#}"));
    built.entry(name.into()).or_insert_with(build).clone()
}

/// A random loopback address, on which every port is free.
pub fn own_loopback_ip() -> String {
    format!("127.{}.{}.{}", fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255))
}

/// Calls `answer` until it gives a value. Panics after [`PATIENCE`], saying `what` was awaited.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

/// Calls `holds` until it is true, as [`wait_for`] does.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Lets a plain `#[test]` use the HTTP client.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

/// A folder that is removed at the end of the test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// Makes an empty one in the system's temporary folder.
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("shufflebox-test-").tempdir().unwrap())
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The path of something in the folder, which need not exist.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, with any folders above it, and gives its path.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `shufflebox run JOB --input input --output OUTPUT`, in this folder.
    pub fn run(&self, job: impl AsRef<Path>, output: &str) -> Cmd {
        run(job, "input", output).dir(self.path())
    }

    /// Reads the output of a job that succeeded, from the subfolder `name`.
    pub fn output(&self, name: &str) -> Output {
        Output::read(self.join(name))
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}
