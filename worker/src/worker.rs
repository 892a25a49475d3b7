//! Starts and stops a worker: its data folder, its HTTP server and its agent.

mod certificate_check;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, ensure};
use axum::middleware::from_fn_with_state;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::WorkerId;
use shufflebox_protocol::server::Listener;
use shufflebox_protocol::tls::Listen;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::Resources;
use shufflebox_runner::Profile;
use shufflebox_storage::data_folder;
use tokio_util::sync::CancellationToken;
use url::Url;

pub(crate) use self::certificate_check::CertificateCheck;
use crate::agent::Agent;
use crate::attempt::WorkerContext;
use crate::cache::Cache;
use crate::compiler::Compiler;
use crate::disk::Disk;
use crate::runners::Runners;
use crate::server::{self, Metrics};
use crate::shuffle::{MapOutputs, Tuning};

/// How large each cache on disk, of compiled code and of side files, may grow by default.
pub const DEFAULT_CACHE_BYTES: Size = Size::gib(10);
/// The CPU time that compiling one component may take by default.
pub const DEFAULT_COMPILE_TIME: Span = Span::seconds(300);
/// The memory that compiling one component may take by default.
pub const DEFAULT_COMPILE_MEMORY: Size = Size::gib(2);

/// The folders in the data folder whose files mean nothing to a later worker.
const TRANSIENT: [&str; 2] = ["scratch", "shuffle"];
/// The lock file. It is made first and never removed, so it also marks the folder as a worker's.
const LOCK: &str = "worker.lock";

/// All that a worker needs to start.
pub struct WorkerSettings {
    /// The coordinator's client, with the join token.
    pub coordinator: Client,
    /// The folder for scratch files, map output and side files. No other worker may use it.
    pub data_dir: PathBuf,
    /// Where and how it serves map output.
    pub listen: Listen,
    /// Where other workers reach this one, if not at the address that it listens on.
    pub advertise: Option<Url>,
    /// The cores and memory that it offers for containers.
    pub capacity: Resources,
    /// The processes that run jobs' code.
    pub runners: Arc<Runners>,
    /// Compiles jobs' code, and caches the result.
    pub compiler: Compiler,
    /// How large the cache of side files may grow.
    pub side_file_bytes: Size,
    /// If given, collects samples of the guests' stacks.
    pub profile: Option<Profile>,
    /// Whether jobs must leave the disk's reserve free. A local `run` does not, since it has no other jobs to protect.
    pub keeps_disk_reserve: bool,
}

/// What a worker offers by default: every core, and three quarters of the memory. The rest is for the page cache, which
/// carries the shuffle.
pub fn machine_resources() -> Resources {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    Resources { cores, memory: Size(MACHINE_MEMORY.0 / 4 * 3) }
}

/// The machine's memory, or its control group's limit.
static MACHINE_MEMORY: LazyLock<Size> = LazyLock::new(|| {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    Size(system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory))
});

/// A running worker.
///
/// It needs tokio's multi-threaded runtime.
pub struct Worker {
    url: Url,
    drain: CancellationToken,
    stop: CancellationToken,
    ended: Shared<BoxFuture<'static, Result<(), String>>>,
}

impl Worker {
    /// Locks the data folder, checks that runners can be confined, and starts serving. It then joins the coordinator in the background.
    pub async fn start(settings: WorkerSettings) -> anyhow::Result<Self> {
        let WorkerSettings { coordinator, data_dir, listen, capacity, .. } = settings;
        let listener = Listener::bind(&listen).await?;
        let lock = lock_data_folder(&data_dir)
            .with_context(|| format!("cannot use the data folder {}", data_dir.display()))?;
        let address = listener.address();
        ensure!(
            settings.advertise.is_some() || !address.ip().is_unspecified(),
            "other workers cannot reach this one at {address}: give its URL with --advertise"
        );
        let url = settings.advertise.unwrap_or_else(|| listener.url().clone());

        let [scratch_folder, map_output_folder] = TRANSIENT.map(|name| data_dir.join(name));
        let side_files = Cache::new(data_dir.join("side-files"), settings.side_file_bytes);
        let tuning = Tuning::new(*MACHINE_MEMORY, address.ip(), url.clone());
        let outputs = MapOutputs::new(map_output_folder.clone(), tuning);
        let reclaimable = Arc::downgrade(&outputs);
        let (disk, evictions) =
            Disk::new(data_dir.clone(), side_files, reclaimable, settings.keeps_disk_reserve);
        let runners = settings.runners.clone();
        let confinement = tokio::task::spawn_blocking(move || runners.hello()).await??.confinement;
        let worker = Arc::new(WorkerContext {
            id: WorkerId::random(),
            coordinator,
            runners: settings.runners,
            confinement,
            compiler: settings.compiler,
            disk,
            scratch_folder,
            map_output_folder,
            profile: settings.profile,
            jobs: Default::default(),
            outputs,
            metrics: Metrics::default(),
        });
        let certificate = CertificateCheck::start(&listener, &url);
        let health = from_fn_with_state(certificate.clone(), CertificateCheck::guard_health);
        let serving = listener.serve(server::routes(worker.clone()).layer(health))?;
        let (drain, stop) = (CancellationToken::new(), CancellationToken::new());
        let agent = Agent::new(worker, url.clone(), certificate, capacity, evictions)
            .run(drain.clone(), stop.clone());
        let life = tokio::spawn(async move {
            let outcome = agent.await;
            serving.abort();
            let _ = tokio::task::spawn_blocking(move || remove_transient(&data_dir)).await;
            drop(lock);
            outcome.map_err(|refusal| format!("the coordinator turned this worker away: {refusal}"))
        });
        let ended = life.map(|joined| joined.unwrap_or_else(|panic| Err(panic.to_string()))).boxed().shared();
        Ok(Self { url, drain, stop, ended })
    }

    /// Where other workers reach this one.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Tells the worker to take no new work, and to end once its attempts have ended and no reducer needs its output.
    pub fn drain(&self) {
        self.drain.cancel();
    }

    /// Waits until it has drained, or the coordinator has turned it away.
    pub async fn ended(&self) -> anyhow::Result<()> {
        self.ended.clone().await.map_err(|message| anyhow!(message))
    }

    /// Ends its attempts, and deletes their files.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.ended.await;
    }
}

/// Locks the data folder, and clears what a crash left in it.
fn lock_data_folder(data_dir: &Path) -> anyhow::Result<File> {
    data_folder::create(data_dir)?;
    data_folder::check(data_dir, "worker", &[LOCK], &[])?;
    let lock = File::create(data_dir.join(LOCK))?;
    lock.try_lock().context("another worker is using it")?;
    remove_transient(data_dir)?;
    TRANSIENT.iter().try_for_each(|name| data_folder::create(&data_dir.join(name)))?;
    data_folder::make_private(data_dir)?;
    Ok(lock)
}

fn remove_transient(data_dir: &Path) -> io::Result<()> {
    TRANSIENT
        .iter()
        .map(|name| data_dir.join(name))
        .filter(|folder| folder.exists())
        .try_for_each(fs::remove_dir_all)
}
