//! The coordinator accepts jobs, schedules their tasks on workers, and commits their output.
//!
//! The HTTP API is in front, the `engine` drives the [`scheduler`] behind it, and the [`journal`] lies under both.
//!
//! It never compiles or runs a guest, parses no input, and carries no shuffle data.

pub mod journal;
pub mod scheduler;

mod backup;
mod components;
mod config;
mod disk_guard;
mod engine;
mod error;
mod http;
mod parser;
mod places;
mod quota;
mod registry;
mod tokens;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::server::{Listener, Server};
use shufflebox_protocol::tls::Listen;
use shufflebox_storage::data_folder;
use url::Url;

pub use crate::backup::{backup, restore};
use crate::components::Components;
pub use crate::config::Config;
use crate::disk_guard::DiskGuard;
use crate::engine::{Engine, PathResolver};
use crate::journal::Journal;
pub use crate::parser::{FileParser, TenantFiles};
use crate::places::{CallerPaths, OpenStores, TenantPaths};
use crate::quota::{RateLimiter, StoredBytes};
use crate::registry::Registry;
use crate::tokens::OperatorTokens;

/// The folder of tenants' homes, in the data folder. An operator may copy it there before the first start.
const HOMES: &str = "homes";
/// The folder of attempts' logs, in the data folder.
const LOGS: &str = "logs";

/// What a cluster's coordinator is started with.
pub struct CoordinatorSettings {
    /// The folder for the journal, tokens, components, logs and homes. It is made if it is missing.
    pub data_dir: PathBuf,
    /// The address of the API and the web interface, and their TLS certificate.
    pub listen: Listen,
    /// The limits and time-outs, as `--config` gives them.
    pub config: Config,
    /// The admin's token. Without one, that in `admin.token` in the data folder, which the first start makes.
    pub admin_token: Option<Secret>,
    /// The workers' token. Without one, that in `join.token` in the data folder, which the first start makes.
    pub join_token: Option<Secret>,
    /// What looks into tenants' files for it.
    pub parser: Arc<dyn FileParser>,
}

/// Whom a coordinator serves.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Tenants, each confined to its home and grants. Its state outlasts the process.
    Cluster,
    /// The caller of `shufflebox run`, whose own paths it takes. Nothing of its state has to outlast it.
    Local,
}

/// The state that all HTTP routes share.
struct App {
    config: Config,
    tokens: OperatorTokens,
    journal: Journal,
    registry: Arc<Registry>,
    places: Arc<dyn PathResolver>,
    parser: Arc<dyn FileParser>,
    open_stores: OpenStores,
    components: Components,
    rate_limiter: RateLimiter,
    stored_bytes: StoredBytes,
    disk_guard: DiskGuard,
    engine: Engine,
}

/// A running coordinator: its state, and the HTTP server in front of it.
pub struct Coordinator {
    app: Arc<App>,
    server: Server,
}

impl Coordinator {
    /// Recovers from the journal and starts to serve.
    pub async fn start(settings: CoordinatorSettings) -> anyhow::Result<Self> {
        Self::start_as(Mode::Cluster, settings).await
    }

    /// Starts the coordinator of a `shufflebox run`, for one user's files. `data_dir` can be thrown away afterwards.
    pub async fn start_local(
        data_dir: &Path,
        listen: Listen,
        parser: Arc<dyn FileParser>,
    ) -> anyhow::Result<Self> {
        let (admin_token, join_token) = (Some(Secret::random()), Some(Secret::random()));
        let settings = CoordinatorSettings {
            data_dir: data_dir.into(),
            listen,
            config: Config::local(),
            admin_token,
            join_token,
            parser,
        };
        Self::start_as(Mode::Local, settings).await
    }

    async fn start_as(mode: Mode, settings: CoordinatorSettings) -> anyhow::Result<Self> {
        let listener = Listener::bind(&settings.listen).await?;
        let app = Arc::new(App::open(mode, settings).await?);
        app.register_running_jobs().await?;
        let server = listener.serve(http::router(app.clone()))?;
        tracing::info!("listening on {}", server.url());
        Ok(Self { app, server })
    }

    /// The URL that it serves, with the port that it was given if it asked for port 0.
    pub fn url(&self) -> &Url {
        self.server.url()
    }

    /// The admin's token, whether it was given or read from the data folder.
    pub fn admin_token(&self) -> &Secret {
        &self.app.tokens.admin
    }

    /// The workers' token, whether it was given or read from the data folder.
    pub fn join_token(&self) -> &Secret {
        &self.app.tokens.join
    }

    /// Signs a browser in as the admin. The token is in the fragment, which browsers send to nobody.
    pub fn sign_in_url(&self) -> Url {
        let mut url = self.url().clone();
        url.set_fragment(Some(&format!("token={}", self.admin_token().expose())));
        url
    }

    /// Resolves only if the coordinator cannot go on, because its journal failed or its engine panicked.
    /// The caller must then end the process.
    pub async fn ended(&self) -> anyhow::Error {
        self.app.journal.failed().await.into()
    }

    /// Stops serving, and finishes the journal's writes. The next start goes on with unfinished jobs.
    pub async fn stop(self) {
        self.app.engine.stop().await;
        self.server.stop().await;
        self.app.journal.close().await;
    }
}

impl App {
    async fn open(mode: Mode, settings: CoordinatorSettings) -> anyhow::Result<Self> {
        let CoordinatorSettings { data_dir, config, admin_token, join_token, parser, .. } = settings;
        let unusable = || format!("cannot use the data folder {}", data_dir.display());
        data_folder::create(&data_dir).with_context(unusable)?;
        let data_dir = data_dir.canonicalize().with_context(unusable)?;
        data_folder::check(&data_dir, "coordinator", &journal::MARKS, &[HOMES, "admin.token", "join.token"])
            .with_context(unusable)?;
        // This locks the folder, so it comes before all else that writes there.
        let journal = if mode == Mode::Local { Journal::in_memory() } else { Journal::open(&data_dir)? };
        let tokens = OperatorTokens::open(&data_dir, admin_token, join_token)?;
        let components = Components::open(&data_dir, mode).context("cannot open the folder of components")?;
        for folder in [HOMES, LOGS] {
            data_folder::create(&data_dir.join(folder)).with_context(unusable)?;
        }
        // Every file and folder at the top of the data folder has been made by now.
        data_folder::make_private(&data_dir).with_context(unusable)?;
        engine::restore::restart_jobs_if_restored(&journal, &data_dir.join(HOMES)).await?;
        let registry = Arc::new(Registry::open(journal.clone(), data_dir.join(HOMES))?);
        let places: Arc<dyn PathResolver> = match mode {
            Mode::Cluster => Arc::new(TenantPaths(registry.clone())),
            Mode::Local => Arc::new(CallerPaths::default()),
        };
        let policies = registry.tenants().into_iter().map(|tenant| (tenant.name, tenant.settings.policy));
        let scheduling = config.scheduling.clone();
        let engine = Engine::start(
            scheduling,
            journal.clone(),
            &data_dir,
            places.clone(),
            parser.clone(),
            policies.collect(),
        )
        .await?;
        let (open_stores, rate_limiter, stored_bytes) = Default::default();
        Ok(Self {
            config,
            tokens,
            journal,
            registry,
            places,
            parser,
            open_stores,
            components,
            rate_limiter,
            stored_bytes,
            disk_guard: DiskGuard::default(),
            engine,
        })
    }
}
