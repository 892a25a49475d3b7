//! A job's output folder, from the coordinator's side: claiming it, committing to it and giving it up.
//!
//! Every operation can be run again after a crash.

use chrono::{DateTime, Utc};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::store::{InputFile, StagedFile, Staging};

use super::claim::{CLAIM_FILE, Claim};
use super::commit::{self, Commit};
use super::manifest::{Manifest, OutputFacts, SUCCESS_FILE};
use crate::listing::UserPath;
use crate::store::concurrently;
use crate::{EntryKind, Store, Stores, path};

/// One job's handle on its output folder.
#[derive(Clone, Debug)]
pub struct JobOutput {
    store: Store,
    folder: UserPath,
    job: JobId,
    staging: String,
    resumable: bool,
}

/// A staging folder that another job left in the output folder.
enum Leftover {
    /// The job died before its commit, so its files are of no use.
    Abandoned(String),
    /// The job was cut short in its commit.
    Interrupted(String, Box<Commit>),
}

impl JobOutput {
    /// Does no I/O. The job is taken to die with this process, as that of a `run` does.
    pub fn new(stores: &Stores, folder: UserPath, job: JobId) -> Result<Self> {
        let staging = path::staging_folder(&folder.location.path, job);
        Ok(Self {
            store: stores.get(&folder.location.store)?.clone(),
            folder,
            job,
            staging,
            resumable: false,
        })
    }

    /// Says whether the job goes on after this process has died, so that nobody clears its staged files meanwhile.
    pub fn resumable(self, resumable: bool) -> Self {
        Self { resumable, ..self }
    }

    /// Finishes any commit that was cut short in the folder, and clears what killed jobs have staged there.
    pub async fn recover(&self) -> Result<()> {
        if !self.folder_exists().await? {
            return Ok(());
        }
        for leftover in self.leftovers().await? {
            if let Leftover::Interrupted(_, commit) = &leftover {
                commit.apply().await.map_err(|failure| {
                    let (cause, folder) = (failure.message, &self.folder.shown);
                    failure.kind.because(format_args!(
                        "cannot finish an earlier job's commit: {cause}. Mend that, or remove {folder} to start afresh"
                    ))
                })?;
            }
            let (Leftover::Abandoned(staging) | Leftover::Interrupted(staging, _)) = &leftover;
            self.remove_staging(staging).await?;
        }
        Ok(())
    }

    /// Refuses a folder that the job may not write to, and changes nothing. Gives the manifest of the output that the
    /// job would replace.
    pub async fn check(&self, overwrite: bool) -> Result<Option<Manifest>> {
        if !self.folder_exists().await? {
            return Ok(None);
        }
        let interrupted = self.leftovers().await?.into_iter().find_map(|leftover| match leftover {
            Leftover::Interrupted(_, commit) => Some(commit.into_manifest()),
            Leftover::Abandoned(_) => None,
        });
        let is_settled = interrupted.is_none();
        let earlier = if is_settled { self.manifest().await? } else { interrupted };
        if earlier.is_some() && !overwrite {
            return Err(self.refuse("already holds a job's output: choose another, or give --overwrite"));
        }
        if is_settled {
            self.refuse_other_files(earlier.as_ref(), overwrite).await?;
        }
        Ok(earlier)
    }

    /// Recovers and checks the folder, and opens it to the job's attempts.
    pub async fn prepare(&self, overwrite: bool) -> Result<()> {
        let existed = self.folder_exists().await?;
        if existed {
            self.recover().await?;
            self.check(overwrite).await?;
        }
        self.claim(!existed).await
    }

    /// Prepares the folder for a job that a restore from a backup has started again.
    ///
    /// The folder is as it was at some later time than the backup. What the job had staged by then is removed, and
    /// what it had published stays. An output that another job wrote after `submitted_at` is never overwritten.
    pub async fn prepare_after_restore(&self, overwrite: bool, submitted_at: DateTime<Utc>) -> Result<()> {
        if !self.folder_exists().await? {
            return self.prepare(overwrite).await;
        }
        if let Some(commit) = Commit::find(&self.store, &self.folder, &self.staging).await? {
            commit.apply_or_abandon().await?;
        }
        self.remove_staging(&self.staging).await?;
        self.recover().await?;
        if self.manifest().await?.is_some_and(|manifest| manifest.job == self.job) {
            return self.claim(false).await;
        }
        let success = self.store.stat(&path::join(&self.folder.location.path, SUCCESS_FILE)).await?;
        if success.is_some_and(|success| success.modified > submitted_at) {
            return Err(
                self.refuse("has the output of a later job than this one, which was restored from a backup")
            );
        }
        self.prepare(overwrite).await
    }

    async fn claim(&self, made_folder: bool) -> Result<()> {
        if Claim::read(&self.store, &self.staging).await?.is_none() {
            let claimed = Claim::new(self.resumable, made_folder).write(&self.store, &self.staging).await;
            // Of two jobs that claim at once, at least one sees the other now, which may be why its claim failed.
            if let Err(failure) = self.leftovers().await {
                return self.store.remove_all(&self.staging).await.and(Err(failure));
            }
            claimed?;
        }
        Ok(())
    }

    /// The folder's `_SUCCESS`, whichever job wrote it.
    pub async fn manifest(&self) -> Result<Option<Manifest>> {
        let manifest = Manifest::read(&self.store, &self.folder.location.path, &self.folder.shown).await;
        manifest.map_err(|failure| match failure.kind {
            FailureKind::Input => FailureKind::Output.because(failure.message),
            _ => failure,
        })
    }

    /// A stage's output, as the next stage's input.
    pub async fn stage_output(&self, file: &StagedFile) -> Result<InputFile> {
        let shown = path::join(&self.folder.shown, &file.name);
        let entry =
            if let Staging::File { path } = &file.staging { self.store.stat(path).await? } else { None };
        let entry = entry.filter(|entry| entry.size == file.size);
        let entry = entry.ok_or_else(|| commit::lost(&self.folder, file))?;
        Ok(InputFile { name: file.name.clone(), ..entry.to_input(&self.folder.location.store, &shown) })
    }

    /// Drops staged files that will not be published.
    pub async fn remove(&self, files: &[StagedFile]) -> Result<()> {
        let removals = files.iter().map(|file| async {
            self.store.unstage(&file.staging, &path::join(&self.folder.location.path, &file.name)).await
        });
        concurrently(removals.collect()).await.map(drop)
    }

    /// Writes the intent to publish the winners' files. Gives none if they are published already.
    pub async fn begin_commit(&self, files: Vec<StagedFile>, facts: OutputFacts) -> Result<Option<Commit>> {
        Commit::begin(&self.store, &self.folder, self.job, files, facts).await
    }

    /// Replaces any earlier output with the winners' files, writes `_SUCCESS`, and removes all that is still staged.
    pub async fn publish(&self, files: Vec<StagedFile>, facts: OutputFacts) -> Result<()> {
        if let Some(commit) = self.begin_commit(files, facts).await? {
            commit.apply().await.map_err(|mut failure| {
                failure.message += &format!(
                    ". The new output is kept: the next job that writes to {} finishes this commit first",
                    self.folder.shown
                );
                failure
            })?;
        }
        // The output is whole, so a store that fails to tidy up must not fail the job. `discard` tries again.
        self.remove_staging(&self.staging).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        Ok(())
    }

    /// Gives the folder up to other jobs, and drops the open uploads. Stages' outputs can still be read.
    pub async fn release(&self) -> Result<()> {
        if let Some(claim) = Claim::read(&self.store, &self.staging).await? {
            claim.note_release(&self.store, &self.staging).await?;
        }
        self.give_up_claim(&self.staging).await
    }

    /// Removes all that the job staged, and the folder if the job made it and it is empty. The files of an unfinished
    /// commit stay, for the next job to publish.
    pub async fn discard(&self) -> Result<()> {
        if Commit::exists(&self.store, &self.staging).await?
            && self.manifest().await?.is_none_or(|manifest| manifest.job != self.job)
        {
            return self.store.remove(&path::join(&self.staging, CLAIM_FILE)).await;
        }
        let made_folder = Claim::job_made_folder(&self.store, &self.staging).await?;
        self.remove_staging(&self.staging).await?;
        if made_folder && !self.folder.location.path.is_empty() {
            self.store.remove_if_empty(&self.folder.location.path).await?;
        }
        Ok(())
    }

    async fn remove_staging(&self, staging: &str) -> Result<()> {
        self.give_up_claim(staging).await?;
        self.store.remove_all(staging).await
    }

    /// An attempt keeps its upload only if it sees the claim afterwards. So once the claim is gone, one sweep finds
    /// every upload that was kept.
    async fn give_up_claim(&self, staging: &str) -> Result<()> {
        self.store.remove(&path::join(staging, CLAIM_FILE)).await?;
        self.store.abort_uploads(&self.folder.location.path, staging).await
    }

    async fn folder_exists(&self) -> Result<bool> {
        match self.store.stat(&self.folder.location.path).await?.map(|entry| entry.kind) {
            None => Ok(false),
            Some(EntryKind::Folder) => Ok(true),
            Some(_) => Err(self.refuse("exists, and is not a folder")),
        }
    }

    async fn refuse_other_files(&self, earlier: Option<&Manifest>, overwrite: bool) -> Result<()> {
        let folder = &self.folder.location.path;
        let files = self.store.walk(folder, |name| !path::is_staged(name)).await?;
        let is_listed =
            |name: &str| earlier.is_some_and(|it| name == SUCCESS_FILE || it.file(name).is_some());
        match files.iter().filter_map(|file| path::relative(&file.path, folder)).find(|name| !is_listed(name))
        {
            Some(name) => {
                let why = if overwrite { ", which no job wrote and --overwrite does not remove" } else { "" };
                Err(self.refuse(&format!("is not empty: it holds {name}{why}")))
            }
            None => Ok(()),
        }
    }

    /// What other jobs have left in the folder. Refuses a folder in which one may still be at work.
    async fn leftovers(&self) -> Result<Vec<Leftover>> {
        let mut leftovers = Vec::new();
        for entry in self.store.children(&self.folder.location.path).await? {
            let (staging, kind) = (entry.path, entry.kind);
            let name = path::name(&staging);
            if kind != EntryKind::Folder || !path::is_staged(name) || staging == self.staging {
                continue;
            }
            let claim = Claim::read(&self.store, &staging).await?;
            if claim.as_ref().is_some_and(Claim::is_alive_elsewhere) {
                return Err(self.refuse("is in use by another job"));
            }
            match (Commit::find(&self.store, &self.folder, &staging).await?, claim) {
                (Some(commit), _) => leftovers.push(Leftover::Interrupted(staging, commit.into())),
                (None, Some(claim)) if !claim.is_abandoned() => {
                    let fault = format!("is in use by another job. If none is running, remove its {name}");
                    return Err(self.refuse(&fault));
                }
                // A cluster keeps a failed job's data for replay, and removes it in its own time.
                (None, None) if self.resumable => {}
                (None, _) => leftovers.push(Leftover::Abandoned(staging)),
            }
        }
        Ok(leftovers)
    }

    fn refuse(&self, fault: &str) -> Box<Failure> {
        commit::refuse(&self.folder, fault)
    }
}
