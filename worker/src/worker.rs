//! Starting and stopping a worker.

use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::WorkerId;
use shufflebox_protocol::tls::Listen;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::Resources;
use shufflebox_storage::data_folder;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::agent::Agent;
use crate::attempt::Site;
use crate::cache::Cache;
use crate::sandbox::{Compiler, Profile};
use crate::server::{self, Metrics};

pub const DEFAULT_CACHE_BYTES: Size = Size::gib(10);
pub const DEFAULT_COMPILE_TIME: Span = Span::seconds(300);
pub const DEFAULT_COMPILE_MEMORY: Size = Size::gib(2);

/// The folders in the data folder whose files mean nothing to a later worker.
const TRANSIENT: [&str; 2] = ["scratch", "shuffle"];
/// It is made first and never removed, so it also marks the folder as a worker's.
const LOCK: &str = "worker.lock";

pub struct Settings {
    /// With the join token.
    pub coordinator: Client,
    pub data_dir: PathBuf,
    pub listen: Listen,
    /// Where other workers reach this one, if not at the address that it listens on.
    pub advertise: Option<Url>,
    pub capacity: Resources,
    pub compiler: Compiler,
    /// How large the cache of side files may grow.
    pub side_file_bytes: Size,
    pub profile: Option<Profile>,
}

/// Every core, and three quarters of the memory: the page cache carries the shuffle, and needs the rest.
pub fn machine_resources() -> Resources {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    Resources { cores, memory: Size(memory / 4 * 3) }
}

/// It needs tokio's multi-threaded runtime, and a program that calls `compile_in_child` when asked to.
pub struct Worker {
    url: Url,
    drain: CancellationToken,
    stop: CancellationToken,
    ended: Shared<BoxFuture<'static, Result<(), String>>>,
}

impl Worker {
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let Settings { coordinator, data_dir, listen, capacity, .. } = settings;
        listen.check()?;
        let lock =
            claim(&data_dir).with_context(|| format!("cannot use the data folder {}", data_dir.display()))?;
        let listener = TcpListener::bind(listen.address)
            .with_context(|| format!("cannot listen on {}", listen.address))?;
        let address = listener.local_addr()?;
        ensure!(
            settings.advertise.is_some() || !address.ip().is_unspecified(),
            "other workers cannot reach this one at {address}: give its URL with --advertise"
        );
        let url =
            settings.advertise.map_or_else(|| format!("{}://{address}", listen.scheme()).parse(), Ok)?;

        let [scratch_folder, map_output_folder] = TRANSIENT.map(|name| data_dir.join(name));
        let site = Arc::new(Site {
            id: WorkerId::random(),
            coordinator,
            compiler: settings.compiler,
            side_files: Cache::new(data_dir.join("side-files"), settings.side_file_bytes),
            scratch_folder,
            map_output_folder,
            // Within one machine, copying is cheaper than compressing.
            compress_map_output: !address.ip().is_loopback(),
            profile: settings.profile,
            jobs: Default::default(),
            outputs: Arc::default(),
            metrics: Metrics::default(),
        });
        let serving = server::serve(listener, listen.tls, site.clone()).await?;
        let (drain, stop) = (CancellationToken::new(), CancellationToken::new());
        let agent = Agent::new(site, url.clone(), capacity).run(drain.clone(), stop.clone());
        let life = tokio::spawn(async move {
            let outcome = agent.await;
            serving.shutdown();
            let _ = tokio::task::spawn_blocking(move || remove_transient(&data_dir)).await;
            drop(lock);
            outcome.map_err(|refusal| format!("the coordinator turned this worker away: {refusal}"))
        });
        let ended = life.map(|joined| joined.unwrap_or_else(|panic| Err(panic.to_string()))).boxed().shared();
        Ok(Self { url, drain, stop, ended })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Takes no new work, and ends once nobody needs what it has.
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
fn claim(data_dir: &Path) -> anyhow::Result<File> {
    data_folder::create(data_dir)?;
    data_folder::check(data_dir, "worker", &[LOCK], &[])?;
    let lock = File::create(data_dir.join(LOCK))?;
    lock.try_lock().context("another worker is using it")?;
    remove_transient(data_dir)?;
    TRANSIENT.iter().try_for_each(|name| data_folder::create(&data_dir.join(name)))?;
    Ok(lock)
}

fn remove_transient(data_dir: &Path) -> io::Result<()> {
    TRANSIENT
        .iter()
        .map(|name| data_dir.join(name))
        .filter(|folder| folder.exists())
        .try_for_each(fs::remove_dir_all)
}
