//! `worker`

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use shufflebox_protocol::client::{Client, CoordinatorUrls};
use shufflebox_protocol::tls::Listen;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::Resources;
use shufflebox_worker::{
    Compiler, DEFAULT_CACHE_BYTES, DEFAULT_COMPILE_MEMORY, DEFAULT_COMPILE_TIME, Runners, Worker,
    WorkerSettings,
};
use url::Url;

use crate::connection::{Credentials, http_url};
use crate::job_args::set;
use crate::process::{self, SERVER_LOG, ServerArgs, Signals, Stop, socket_address};
use crate::user_cache::cache_dir;
use crate::{WrongUsage, terminal};

#[derive(clap::Args)]
#[command(
    after_help = "SHUFFLEBOX_JOIN_TOKEN holds the join token. SIGTERM drains the worker; Ctrl-C stops it."
)]
pub struct Args {
    /// The coordinator to join, or several with commas between them
    #[arg(long, value_name = "URL", env = "SHUFFLEBOX_URL")]
    coordinator: CoordinatorUrls,
    /// Holds spills and map output. Nothing in it needs to last
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where it serves map output. Port 0 is a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = socket_address)]
    listen: SocketAddr,
    /// How other workers reach it [default: the address that it listens on]
    #[arg(long, value_name = "URL", value_parser = http_url)]
    advertise: Option<Url>,
    /// How many tasks it runs at a time [default: the machine's cores]
    #[arg(long, value_name = "N")]
    cores: Option<NonZeroU32>,
    /// Memory for all its tasks together [default: from the machine's]
    #[arg(long, value_name = "SIZE")]
    total_memory: Option<Size>,
    #[command(flatten)]
    compiling: CompilingArgs,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    server: ServerArgs,
}

// The flags for the compiler and its cache, which `worker`, `run` and `replay` share.
#[derive(Clone, clap::Args)]
pub struct CompilingArgs {
    /// Keeps compiled jobs. Nobody else may be able to write to it
    #[arg(long, value_name = "DIR", env = "SHUFFLEBOX_WORKER_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
    /// How large that cache may grow, and the cache of side files too
    #[arg(long, value_name = "SIZE", default_value_t = DEFAULT_CACHE_BYTES)]
    cache_size: Size,
    /// How long compiling one component may take
    #[arg(long, value_name = "TIME", default_value_t = DEFAULT_COMPILE_TIME)]
    compile_time: Span,
    /// How much memory compiling one component may take
    #[arg(long, value_name = "SIZE", default_value_t = DEFAULT_COMPILE_MEMORY)]
    compile_memory: Size,
    #[command(flatten)]
    pub confinement: ConfinementArgs,
}

// The flag of every command that starts runners.
#[derive(Clone, clap::Args)]
pub struct ConfinementArgs {
    /// Do not confine the processes that handle jobs' code and data, for a machine that forbids seccomp
    #[arg(long, env = "SHUFFLEBOX_UNCONFINED", value_parser = clap::builder::BoolishValueParser::new())]
    unconfined: bool,
}

impl ConfinementArgs {
    pub fn runners(&self) -> Arc<Runners> {
        Runners::new(!self.unconfined)
    }
}

impl CompilingArgs {
    /// The folder in which `run` and `replay` cache compiled code. If the user's cache cannot be made, it is in
    /// `scratch`, and the job is compiled each time.
    pub fn user_cache(&self, scratch: &Path) -> PathBuf {
        self.cache_dir.clone().unwrap_or_else(|| {
            let lasting = cache_dir().ok().filter(|folder| std::fs::create_dir_all(folder).is_ok());
            lasting.unwrap_or_else(|| scratch.into()).join("worker")
        })
    }

    pub fn compiler(&self, default_cache: &Path) -> Compiler {
        let cache_dir = self.cache_dir.clone().unwrap_or_else(|| default_cache.into());
        Compiler::new(cache_dir, self.cache_size, self.compile_time, self.compile_memory)
    }

    /// The settings of a worker that listens on loopback.
    pub fn settings(
        &self,
        (coordinator, runners): (Client, Arc<Runners>),
        data_dir: PathBuf,
        default_cache: &Path,
        capacity: Resources,
    ) -> WorkerSettings {
        WorkerSettings {
            coordinator,
            data_dir,
            listen: Listen::loopback(),
            advertise: None,
            capacity,
            runners,
            compiler: self.compiler(default_cache),
            side_file_bytes: self.cache_size,
            profile: None,
            keeps_disk_reserve: true,
        }
    }
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let token = self.credentials.token(&["SHUFFLEBOX_JOIN_TOKEN", "SHUFFLEBOX_TOKEN"])?;
        let token = token
            .ok_or(WrongUsage("there is no join token: set SHUFFLEBOX_JOIN_TOKEN, or give --token-file"))?;
        let coordinator = self.credentials.client(self.coordinator, token)?;
        let mut capacity = shufflebox_worker::machine_resources();
        set(&mut capacity.cores, self.cores);
        set(&mut capacity.memory, self.total_memory);
        process::prepare(self.server.log_format, SERVER_LOG);

        let cache = self.data_dir.join("cache");
        let runners = self.compiling.confinement.runners();
        let settings = self.compiling.settings((coordinator, runners), self.data_dir, &cache, capacity);
        let settings =
            WorkerSettings { listen: self.server.listen(self.listen), advertise: self.advertise, ..settings };
        let mut signals = Signals::catch()?;
        let Some(worker) = signals.unless_stopped(Worker::start(settings)).await.transpose()? else {
            return Ok(());
        };
        terminal::print(worker.url().as_str().trim_end_matches('/'))?;
        let result = serve(&worker, &mut signals).await;
        worker.stop().await;
        result
    }
}

async fn serve(worker: &Worker, signals: &mut Signals) -> Result<()> {
    tokio::select! {
        result = worker.ended() => return result,
        stop = signals.next() => if stop == Stop::Interrupt { return Ok(()) },
    }
    worker.drain();
    signals.unless_stopped(worker.ended()).await.unwrap_or(Ok(()))
}
