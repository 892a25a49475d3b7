//! `coordinator`, with its `backup` and `restore`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use shufflebox_coordinator::{Config, Coordinator, CoordinatorSettings, backup, restore};

use super::worker::ConfinementArgs;
use crate::connection::secret_from_env;
use crate::parser::InRunners;
use crate::process::{self, SERVER_LOG, ServerArgs, Signals, socket_address};
use crate::{WrongUsage, terminal};

#[derive(clap::Args)]
#[command(after_help = "The first start makes admin.token and join.token in the data folder. \
                        SHUFFLEBOX_ADMIN_TOKEN and SHUFFLEBOX_JOIN_TOKEN set them instead.")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Holds the journal, components, logs and tenants' homes (required)
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where it serves the API and the web interface. Port 0 is a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070", value_parser = socket_address)]
    listen: SocketAddr,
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
    /// Write the journal, tokens and components to one file, while the coordinator runs or not. Homes are left out
    Backup { file: PathBuf },
    /// Fill a new data folder from a backup
    Restore { file: PathBuf },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let data_dir = self.data_dir.ok_or(WrongUsage("the coordinator needs a folder: give --data-dir"))?;
        match self.action {
            Some(Action::Backup { file }) => return backup(&data_dir, &file).await,
            Some(Action::Restore { file }) => return restore(&file, &data_dir),
            None => process::prepare(self.server.log_format, SERVER_LOG),
        }
        process::release_memory_promptly();
        let settings = CoordinatorSettings {
            data_dir,
            listen: self.server.listen(self.listen),
            config: self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default(),
            admin_token: secret_from_env("SHUFFLEBOX_ADMIN_TOKEN"),
            join_token: secret_from_env("SHUFFLEBOX_JOIN_TOKEN"),
            parser: Arc::new(InRunners(self.confinement.runners())),
        };
        let mut signals = Signals::catch()?;
        let coordinator = Coordinator::start(settings).await?;
        terminal::print(coordinator.url().as_str().trim_end_matches('/'))?;
        if let Some(error) = signals.unless_stopped(coordinator.ended()).await {
            return Err(error);
        }
        // It survives a crash, so a second signal need not wait.
        signals.unless_stopped(coordinator.stop()).await;
        Ok(())
    }
}
