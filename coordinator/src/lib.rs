//! The coordinator accepts jobs, schedules their tasks on workers, and commits their output.
//!
//! The HTTP API is in front, the `engine` drives the [`scheduler`] behind it, and the [`journal`] lies under both.
//! Coordinators that share a journal hold an `election`, and all but the leader stand by.
//!
//! It never compiles or runs a guest, parses no input, and carries no shuffle data.

pub mod journal;
pub mod scheduler;

mod app;
mod backup;
mod components;
mod config;
mod disk_guard;
mod election;
mod engine;
mod error;
mod heartbeat;
mod http;
mod local;
mod parser;
mod places;
mod quota;
mod registry;
mod role;
mod store_key;
mod submission;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::server::{Listener, Server};
use shufflebox_protocol::tls::Listen;
use url::Url;

use crate::app::{App, Setup};
pub use crate::backup::{RestoreCredentials, backup, restore};
pub use crate::config::Config;
use crate::election::Election;
pub use crate::engine::parts as engine_parts;
use crate::journal::Journal;
use crate::journal::postgres::Candidate;
pub use crate::journal::postgres::PostgresAddress;
pub use crate::local::LocalCoordinator;
pub use crate::parser::{FileParser, TenantFiles};
pub use crate::registry::StoredCredentials;
use crate::role::{Role, RoleTask};
pub use crate::store_key::GivenStoreKey;

/// The folder of tenants' components, in the data folder.
const COMPONENTS: &str = "components";
/// The folder of tenants' homes, in the data folder. An operator may copy it there before the first start.
const HOMES: &str = "homes";
/// The folder of attempts' logs, in the data folder.
const LOGS: &str = "logs";

/// What a cluster's coordinator is started with.
pub struct CoordinatorSettings {
    /// The folder for the journal, tokens, components, logs and homes. It is made if it is missing.
    pub data_dir: PathBuf,
    /// The database that holds the journal instead. Other coordinators may then share it, and the data folder too.
    pub journal: Option<PostgresAddress>,
    /// The URL that standbys point clients to while this coordinator leads. By default, that of `listen`.
    pub advertise: Option<Url>,
    /// The address of the API and the web interface, and their TLS certificate.
    pub listen: Listen,
    /// The limits and time-outs, as `--config` gives them.
    pub config: Config,
    /// The admin's token. Without one, that in `admin.token` in the data folder, which the first start makes.
    pub admin_token: Option<Secret>,
    /// The workers' token. Without one, that in `join.token` in the data folder, which the first start makes.
    pub join_token: Option<Secret>,
    /// The key for stores' credentials. Without one, that in `store.key` in the data folder, which the first start makes.
    pub store_key: Option<GivenStoreKey>,
    /// Parses tenants' files for the coordinator, in a confined process.
    pub parser: Arc<dyn FileParser>,
}

/// Whom a coordinator serves.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Tenants, each confined to its home and grants. Its state outlasts the process.
    Cluster,
    /// The user of `shufflebox run`, with that user's own paths. Its state ends with the process.
    Local,
}

/// A cluster's running coordinator: its role, and the HTTP server in front of it.
pub struct Coordinator {
    role: Role,
    server: Server,
    task: RoleTask,
}

impl Coordinator {
    /// Recovers from the journal and starts to serve, or stands by if another coordinator leads.
    pub async fn start(settings: CoordinatorSettings) -> anyhow::Result<Self> {
        let listener = Listener::bind(&settings.listen).await?;
        let (database, advertise) = (settings.journal.clone(), settings.advertise.clone());
        ensure!(
            database.is_none() || advertise.is_some() || !listener.address().ip().is_unspecified(),
            "a standby cannot point clients to {}: give --advertise",
            listener.url()
        );
        let (setup, role) = (Arc::new(Setup::prepare(settings)?), Role::default());
        let (server, task) = match database {
            Some(database) => {
                let candidate =
                    Candidate::new(&database, advertise.unwrap_or_else(|| listener.url().clone()));
                let candidate = candidate.map_err(|error| anyhow!("cannot use {database}: {error}"))?;
                // Joining may wait for a dead leader's lease to lapse, and clients should know to wait too.
                let server = listener.serve(role.routes())?;
                (server, RoleTask::spawn(Election::join(setup, candidate, role.clone()).await?))
            }
            None => {
                let leading = role.lead(App::open(&setup, Journal::open(&setup.data_dir)?).await?);
                (listener.serve(role.routes())?, RoleTask::spawn(leading))
            }
        };
        tracing::info!("listening on {}", server.url());
        Ok(Self { role, server, task })
    }

    /// The URL that it serves, with the port that it was given if it asked for port 0.
    pub fn url(&self) -> &Url {
        self.server.url()
    }

    /// Resolves only if the coordinator cannot go on, because its journal failed or its engine panicked.
    /// The caller must then end the process.
    pub async fn ended(&self) -> anyhow::Error {
        self.task.failure().await
    }

    /// Stops serving, finishes the journal's writes, and gives up any lease. The next leader goes on with unfinished jobs.
    pub async fn stop(self) {
        self.role.stop(Some(self.server)).await;
        self.task.join().await;
    }
}
