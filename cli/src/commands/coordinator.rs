//! `coordinator`, with its `backup` and `restore`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use shufflebox_coordinator::{
    Config, Coordinator, CoordinatorSettings, GivenStoreKey, PostgresAddress, RestoreCredentials, backup,
    restore,
};
use url::Url;

use super::worker::ConfinementArgs;
use crate::connection::{http_url, secret_from_env};
use crate::parser::InRunners;
use crate::process::{self, SERVER_LOG, ServerArgs, Signals, socket_address};
use crate::{WrongUsage, terminal};

#[derive(clap::Args)]
#[command(after_help = "The first start makes admin.token, join.token and store.key in the data folder. \
                        SHUFFLEBOX_ADMIN_TOKEN, SHUFFLEBOX_JOIN_TOKEN and SHUFFLEBOX_STORE_KEY set them instead.")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Holds the journal, components, logs and tenants' homes (required)
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep the journal in PostgreSQL, so that other coordinators can stand by. All need the same --data-dir.
    /// PGPASSWORD holds the password
    #[arg(
        long,
        global = true,
        value_name = "postgres://…",
        env = "SHUFFLEBOX_JOURNAL",
        hide_env_values = true
    )]
    journal: Option<String>,
    /// The key that encrypts stores' credentials, if it is not store.key in the data folder
    #[arg(long, global = true, value_name = "FILE")]
    store_key_file: Option<PathBuf>,
    /// Where it serves the API and the web interface. Port 0 is a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070", value_parser = socket_address)]
    listen: SocketAddr,
    /// Where standbys send clients while it leads [default: the address that it listens on]
    #[arg(long, value_name = "URL", env = "SHUFFLEBOX_ADVERTISE", value_parser = http_url, requires = "journal")]
    advertise: Option<Url>,
    /// A TOML file of limits and time-outs
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    confinement: ConfinementArgs,
}

// What is done to the data folder instead of serving from it.
#[derive(clap::Subcommand)]
enum Action {
    /// Write the journal, tokens and components to one file, while the coordinator runs or not. Homes and the store
    /// key are left out
    Backup { file: PathBuf },
    /// Fill a new data folder from a backup, and with --journal an empty database
    Restore {
        file: PathBuf,
        /// Do without the store key. Stores that had credentials must then be added again
        #[arg(long)]
        without_store_credentials: bool,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let data_dir = self.data_dir.ok_or(WrongUsage("the coordinator needs a folder: give --data-dir"))?;
        let from_env = || secret_from_env("SHUFFLEBOX_STORE_KEY").map(GivenStoreKey::Text);
        let store_key = self.store_key_file.map(GivenStoreKey::File).or_else(from_env);
        // Parsed here and not by clap, whose error for a bad URL would print any password in it.
        let journal = self.journal.map(|url| PostgresAddress::parse(&url, secret_from_env("PGPASSWORD")));
        let journal = journal.transpose().context("cannot use --journal")?;
        match self.action {
            Some(Action::Backup { file }) => return back_up(&data_dir, journal.as_ref(), &file).await,
            Some(Action::Restore { file, without_store_credentials: true }) => {
                return restore_from(&file, &data_dir, journal.as_ref(), RestoreCredentials::Drop);
            }
            Some(Action::Restore { file, .. }) => {
                return restore_from(&file, &data_dir, journal.as_ref(), RestoreCredentials::Keep(store_key));
            }
            None => process::prepare(self.server.log_format, SERVER_LOG),
        }
        process::release_memory_promptly();
        let settings = CoordinatorSettings {
            data_dir,
            journal,
            advertise: self.advertise,
            listen: self.server.listen(self.listen),
            config: self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default(),
            admin_token: secret_from_env("SHUFFLEBOX_ADMIN_TOKEN"),
            join_token: secret_from_env("SHUFFLEBOX_JOIN_TOKEN"),
            store_key,
            parser: Arc::new(InRunners(self.confinement.runners())),
        };
        let mut signals = Signals::catch()?;
        let Some(coordinator) = signals.unless_stopped(Coordinator::start(settings)).await.transpose()?
        else {
            return Ok(());
        };
        terminal::print(coordinator.url().as_str().trim_end_matches('/'))?;
        if let Some(error) = signals.unless_stopped(coordinator.ended()).await {
            return Err(error);
        }
        // The coordinator survives a crash, so a second signal may cut its clean stop short.
        signals.unless_stopped(coordinator.stop()).await;
        Ok(())
    }
}

async fn back_up(data_dir: &Path, journal: Option<&PostgresAddress>, file: &Path) -> Result<()> {
    let credentials = backup(data_dir, journal, file).await?;
    for key in credentials.keys {
        terminal::say(format_args!(
            "A restore needs the store key {key}, which is not in the backup. By default it is {}: keep a copy elsewhere.",
            data_dir.join("store.key").display()
        ));
    }
    if credentials.some_are_plain {
        terminal::say(
            "warning: this journal is an earlier release's, so the backup holds stores' credentials unencrypted. \
             The coordinator's next start encrypts them",
        );
    }
    Ok(())
}

fn restore_from(
    file: &Path,
    data_dir: &Path,
    journal: Option<&PostgresAddress>,
    choice: RestoreCredentials,
) -> Result<()> {
    let credentials = restore(file, data_dir, journal, &choice)?;
    match choice {
        RestoreCredentials::Drop => {
            for name in credentials.store_names() {
                terminal::say(format_args!(
                    "The store {name} has lost its credentials: `store add` it again."
                ));
            }
        }
        RestoreCredentials::Keep(_) => {
            for key in credentials.keys {
                terminal::say(format_args!(
                    "The coordinator needs the store key {key} to start on this folder."
                ));
            }
        }
    }
    Ok(())
}
