//! The leader's state, and the setup that it is built from in each term.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use shufflebox_storage::data_folder;

use crate::components::Components;
use crate::disk_guard::DiskGuard;
use crate::engine::{self, Engine, PathResolver};
use crate::journal::{self, Journal};
use crate::places::{CallerPaths, OpenStores, TenantPaths};
use crate::quota::{RateLimiter, StoredBytes};
use crate::registry::{Registry, StoredCredentials};
use crate::store_key::{self, GivenStoreKey, StoreKeys};
use crate::tokens::OperatorTokens;
use crate::{COMPONENTS, Config, CoordinatorSettings, FileParser, HOMES, LOGS, Mode, heartbeat};

/// What a coordinator keeps for as long as its process runs, whether or not it leads.
pub struct Setup {
    pub mode: Mode,
    pub data_dir: PathBuf,
    pub config: Config,
    pub tokens: OperatorTokens,
    pub store_key: Option<GivenStoreKey>,
    pub parser: Arc<dyn FileParser>,
}

impl Setup {
    /// Makes a cluster's data folder and its tokens if they are missing, and refuses a folder that has other contents.
    pub fn prepare(settings: CoordinatorSettings) -> anyhow::Result<Self> {
        let CoordinatorSettings { data_dir, config, admin_token, join_token, store_key, parser, .. } =
            settings;
        let prepare_folder = || {
            data_folder::create(&data_dir)?;
            let has = |name: &&str| data_dir.join(name).is_file();
            if settings.journal.is_some() {
                let advice = "back it up, and restore that into a new folder with --journal";
                ensure!(
                    !journal::MARKS.iter().any(has),
                    "it has a journal of its own. To move that, {advice}"
                );
            } else {
                ensure!(!has(&heartbeat::MARK), "its journal is in PostgreSQL: give --journal");
            }
            let marks = [&journal::MARKS[..], &[heartbeat::MARK]].concat();
            let mut expected = vec![HOMES, "admin.token", "join.token", store_key::FILE];
            // The first leader may be writing its first heartbeat at this moment.
            expected.extend(settings.journal.as_ref().map(|_| COMPONENTS));
            data_folder::check(&data_dir, "coordinator", &marks, &expected)?;
            Ok(data_dir.canonicalize()?)
        };
        let data_dir = prepare_folder().with_context(|| unusable(&data_dir))?;
        let tokens = OperatorTokens::open(&data_dir, admin_token, join_token)?;
        Ok(Self { mode: Mode::Cluster, data_dir, config, tokens, store_key, parser })
    }

    /// The start of the message for any fault of the data folder.
    pub fn unusable(&self) -> String {
        unusable(&self.data_dir)
    }
}

fn unusable(data_dir: &Path) -> String {
    format!("cannot use the data folder {}", data_dir.display())
}

/// Waits up to a second for the tasks that measure homes at startup. Workers are waiting to rejoin, so slower tasks
/// finish in the background.
pub(crate) async fn wait_briefly<T>(tasks: impl IntoIterator<Item = tokio::task::JoinHandle<T>>) {
    let _ = tokio::time::timeout(Duration::from_secs(1), futures::future::join_all(tasks)).await;
}

/// The state that all HTTP routes share.
pub struct App {
    pub config: Config,
    pub tokens: OperatorTokens,
    pub journal: Journal,
    pub registry: Arc<Registry>,
    pub places: Arc<dyn PathResolver>,
    pub parser: Arc<dyn FileParser>,
    pub open_stores: OpenStores,
    pub components: Components,
    pub rate_limiter: RateLimiter,
    pub stored_bytes: StoredBytes,
    pub disk_guard: DiskGuard,
    pub engine: Engine,
}

impl App {
    /// Recovers from the journal, whose lock or lease keeps other coordinators from changing the data folder.
    pub async fn open(setup: &Setup, journal: Journal) -> anyhow::Result<Arc<Self>> {
        let Setup { mode, data_dir, config, tokens, store_key, parser } = setup;
        let keys = match mode {
            Mode::Cluster => {
                StoreKeys::open(data_dir, store_key.as_ref(), &StoredCredentials::of(&journal)?.keys)?
            }
            Mode::Local => StoreKeys::temporary(),
        };
        let components = Components::new(data_dir);
        if *mode == Mode::Cluster {
            components.make_folders().context("cannot open the folder of components")?;
            for folder in [HOMES, LOGS] {
                data_folder::create(&data_dir.join(folder)).with_context(|| setup.unusable())?;
            }
            // Every file and folder at the top of the data folder has been made by now.
            data_folder::make_private(data_dir).with_context(|| setup.unusable())?;
        }
        engine::restore::restart_jobs_if_restored(&journal, &data_dir.join(HOMES)).await?;
        let registry = Arc::new(Registry::open(journal.clone(), data_dir.join(HOMES), keys).await?);
        let places: Arc<dyn PathResolver> = match mode {
            Mode::Cluster => {
                // A backup leaves the homes out.
                registry.make_home_folders()?;
                Arc::new(TenantPaths(registry.clone()))
            }
            Mode::Local => Arc::new(CallerPaths::default()),
        };
        let policies = registry.tenants().into_iter().map(|tenant| (tenant.name, tenant.settings.policy));
        let scheduling = config.scheduling.clone();
        let engine = Engine::start(
            scheduling,
            journal.clone(),
            data_dir,
            places.clone(),
            parser.clone(),
            policies.collect(),
            &setup.tokens.join,
        )
        .await?;
        let (open_stores, rate_limiter, stored_bytes, disk_guard) = Default::default();
        let app = Self {
            config: config.clone(),
            tokens: tokens.clone(),
            parser: parser.clone(),
            journal,
            registry,
            places,
            open_stores,
            components,
            rate_limiter,
            stored_bytes,
            disk_guard,
            engine,
        };
        if let Err(error) = app.register_running_jobs().await {
            app.engine.stop().await;
            return Err(error);
        }
        let app = Arc::new(app);
        app.measure_after_restart().await;
        Ok(app)
    }
}
