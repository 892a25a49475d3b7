//! The coordinator: the HTTP API in front, the `engine` behind it, and the [`journal`] under both.
//!
//! It never compiles or runs a guest, and carries no shuffle data.

pub mod journal;
pub mod scheduler;

mod components;
mod config;
mod engine;
mod error;
mod http;
mod places;
mod quota;
mod registry;
mod tokens;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::tls::Listen;
use shufflebox_storage::data_folder;
use url::Url;

use crate::components::Components;
pub use crate::config::Config;
use crate::engine::{Engine, Places};
use crate::http::{Server, Socket};
use crate::journal::Journal;
use crate::places::{CallerPlaces, OpenStores, TenantPlaces};
use crate::quota::{Rates, StoredBytes};
use crate::registry::Registry;
use crate::tokens::OperatorTokens;

/// In the data folder. An operator may copy it there before anything else.
const HOMES: &str = "homes";

#[derive(Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub listen: Listen,
    pub config: Config,
    /// Without one, the token in the data folder, which the first start makes.
    pub admin_token: Option<Secret>,
    /// Likewise.
    pub join_token: Option<Secret>,
}

/// Whom a coordinator serves.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Cluster,
    /// The caller of `shufflebox run`, whose own paths it takes. Nothing of its state has to outlast it.
    Local,
}

/// All that the routes work with.
struct App {
    config: Config,
    tokens: OperatorTokens,
    journal: Journal,
    registry: Arc<Registry>,
    places: Arc<dyn Places>,
    open_stores: OpenStores,
    components: Components,
    rates: Rates,
    stored_bytes: StoredBytes,
    engine: Engine,
}

pub struct Coordinator {
    app: Arc<App>,
    server: Server,
}

impl Coordinator {
    /// Recovers from the journal and starts to serve.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        Self::start_as(Mode::Cluster, settings).await
    }

    /// The same coordinator, for one user's files. `data_dir` can be thrown away afterwards.
    pub async fn start_local(data_dir: &Path, listen: Listen) -> anyhow::Result<Self> {
        let (admin_token, join_token) = (Some(Secret::random()), Some(Secret::random()));
        let settings =
            Settings { data_dir: data_dir.into(), listen, config: Config::local(), admin_token, join_token };
        Self::start_as(Mode::Local, settings).await
    }

    async fn start_as(mode: Mode, settings: Settings) -> anyhow::Result<Self> {
        let socket = Socket::bind(&settings.listen).await?;
        let app = Arc::new(App::open(mode, settings).await?);
        let server = socket.serve(http::router(app.clone()))?;
        tracing::info!("listening on {}", server.url());
        Ok(Self { app, server })
    }

    pub fn url(&self) -> &Url {
        self.server.url()
    }

    pub fn admin_token(&self) -> &Secret {
        &self.app.tokens.admin
    }

    pub fn join_token(&self) -> &Secret {
        &self.app.tokens.join
    }

    /// Signs a browser in as the admin. The token is in the fragment, which browsers send to nobody.
    pub fn sign_in_url(&self) -> Url {
        let mut url = self.url().clone();
        url.set_fragment(Some(&format!("token={}", self.admin_token().expose())));
        url
    }

    /// Resolves only if the coordinator cannot go on.
    pub async fn ended(&self) -> anyhow::Error {
        self.app.journal.failed().await.into()
    }

    pub async fn stop(self) {
        self.app.engine.stop().await;
        self.server.stop().await;
        self.app.journal.close().await;
    }
}

impl App {
    async fn open(mode: Mode, settings: Settings) -> anyhow::Result<Self> {
        let Settings { data_dir, config, admin_token, join_token, .. } = settings;
        let unusable = || format!("cannot use the data folder {}", data_dir.display());
        data_folder::create(&data_dir).with_context(unusable)?;
        let data_dir = data_dir.canonicalize().with_context(unusable)?;
        data_folder::check(&data_dir, "coordinator", &journal::MARKS, &[HOMES, "admin.token", "join.token"])
            .with_context(unusable)?;
        // This locks the folder, so it comes before all else that writes there.
        let journal = if mode == Mode::Local { Journal::in_memory() } else { Journal::open(&data_dir)? };
        let tokens = OperatorTokens::open(&data_dir, admin_token, join_token)?;
        let components = Components::open(&data_dir, mode).context("cannot open the folder of components")?;
        let registry = Arc::new(Registry::open(journal.clone(), data_dir.join(HOMES))?);
        let places: Arc<dyn Places> = match mode {
            Mode::Cluster => Arc::new(TenantPlaces(registry.clone())),
            Mode::Local => Arc::new(CallerPlaces::default()),
        };
        let policies = registry.tenants().into_iter().map(|tenant| (tenant.name, tenant.settings.policy));
        let scheduling = config.scheduling.clone();
        let engine =
            Engine::start(scheduling, journal.clone(), &data_dir, places.clone(), policies.collect()).await?;
        let (open_stores, rates, stored_bytes) = Default::default();
        Ok(Self {
            config,
            tokens,
            journal,
            registry,
            places,
            open_stores,
            components,
            rates,
            stored_bytes,
            engine,
        })
    }
}
