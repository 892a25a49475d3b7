//! `replay`: one task of a cluster's job, again, on this machine.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::{JobId, TaskId};
use shufflebox_runner::Profile;
use shufflebox_worker::Replayed;

use super::fs::download;
use super::run::save_profile;
use super::worker::CompilingArgs;
use crate::process::Signals;
use crate::report;
use crate::scratch::Scratch;
use crate::terminal::{self, Out, say};

#[derive(clap::Args)]
pub struct Args {
    /// The finished job
    id: JobId,
    /// The task, as a failure message names it, such as s0-map-12
    task: TaskId,
    /// Write a profile of the job's functions and the host's work, as folded stacks
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Where the task's temporary input and output go [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<PathBuf>,
    #[command(flatten)]
    compiling: CompilingArgs,
}

impl Args {
    pub async fn run(self, client: &Client, out: Out) -> Result<ExitCode> {
        let scratch = Scratch::new(&self.scratch_dir.clone().unwrap_or_else(std::env::temp_dir))?;
        let profile = self.profile.is_some().then(Profile::default);
        let replaying = self.replay(client, scratch.path(), profile.clone());
        let Replayed { outcome, log } =
            Signals::catch()?.unless_stopped(replaying).await.context("interrupted")??;
        if let Some((profile, path)) = profile.zip(self.profile) {
            save_profile(&profile, &path)?;
        }
        if !log.is_empty() {
            say(log.trim_end());
        }
        match &outcome {
            Ok(_) => say(format_args!("Task {} succeeded.", self.task)),
            Err(failure) => terminal::error(report::failure_in_full(failure)),
        }
        let result =
            json!({ "counters": outcome.as_ref().ok(), "failure": outcome.as_ref().err(), "log": log });
        report::exit_code(outcome.is_ok(), out.show_json(&result))
    }

    async fn replay(&self, client: &Client, scratch: &Path, profile: Option<Profile>) -> Result<Replayed> {
        let client = &client.for_files_of(client.status(self.id).await?.tenant);
        say(format_args!("A worker is packing task {}.", self.task));
        let (remote, pack) = (client.pack(self.id, self.task).await?, scratch.join("pack"));
        let fetched = download(client, &remote, &pack, None).await;
        let removed = client.remove_file(&remote, false).await;
        fetched.with_context(|| format!("cannot get {remote}"))?;
        if let Err(error) = removed {
            say(format_args!("warning: cannot remove {remote} from the cluster: {error}"));
        }
        shufflebox_worker::replay(
            &pack,
            scratch,
            self.compiling.confinement.runners(),
            self.compiling.compiler(&self.compiling.user_cache(scratch)),
            profile,
        )
        .await
    }
}
