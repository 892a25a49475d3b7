//! A job's output folder, from the coordinator's side: claiming it, committing to it and giving it up.
//!
//! Every operation can be run again after a crash.
//!
//! A job has the folder to itself, unless it replaces only its own partitions. Any number of those share a folder, and
//! hold its [lock](super::lock) while they claim it and while they commit.

use chrono::{DateTime, Utc};
use futures::future::BoxFuture;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::store::{InputFile, StagedFile, Staging};

use super::claim::{CLAIM_FILE, Claim};
use super::commit::{self, Commit};
use super::epoch::{self, EpochFolder};
use super::lock::{self, TableLock};
use super::manifest::{Manifest, OutputFacts, SUCCESS_FILE};
use super::partitions;
use crate::listing::{UserPath, unless_denied};
use crate::store::concurrently;
use crate::{EntryKind, Store, Stores, path};

/// One job's handle on its output folder.
#[derive(Clone, Debug)]
pub struct JobOutput {
    pub(super) store: Store,
    pub(super) folder: UserPath,
    pub(super) job: JobId,
    pub(super) staging: String,
    resumable: bool,
    by_partition: bool,
    incremental: bool,
}

/// A staging folder that another job left in the output folder.
enum Leftover {
    /// The job died before its commit, so its files are of no use.
    Abandoned(String),
    /// The job was cut short in its commit.
    Interrupted(String, Box<Commit>),
}

impl JobOutput {
    /// Does no I/O. By default the job is assumed to die with this process, as it does under `shufflebox run`.
    pub fn new(stores: &Stores, folder: UserPath, job: JobId) -> Result<Self> {
        let staging = path::staging_folder(&folder.location.path, job);
        Ok(Self {
            store: stores.get(&folder.location.store)?.clone(),
            folder,
            job,
            staging,
            resumable: false,
            by_partition: false,
            incremental: false,
        })
    }

    /// Sets whether the job outlives this process. If it does, other jobs leave its staged files alone.
    pub fn resumable(self, resumable: bool) -> Self {
        Self { resumable, ..self }
    }

    /// Sets whether the job replaces only the partitions that it writes, as under `--overwrite-partitions`.
    pub fn by_partition(self, by_partition: bool) -> Self {
        Self { by_partition, ..self }
    }

    /// Sets whether the job [keeps results](super::kept) for the next run, as under `--incremental`.
    pub fn incremental(self, incremental: bool) -> Self {
        Self { incremental, ..self }
    }

    /// Finishes any commit that was cut short in the folder, and clears what killed jobs have staged there.
    ///
    /// A job that shares the folder may have to wait for the lock first.
    pub async fn recover(&self) -> Result<()> {
        if !self.folder_exists().await? {
            return Ok(());
        }
        self.with_table_lock(Box::pin(self.clear_leftovers())).await
    }

    async fn clear_leftovers(&self) -> Result<()> {
        for leftover in self.leftovers().await? {
            if let Leftover::Interrupted(_, commit) = &leftover {
                self.finish_earlier(commit).await?;
            }
            let (Leftover::Abandoned(staging) | Leftover::Interrupted(staging, _)) = &leftover;
            self.remove_staging(staging).await?;
        }
        Ok(())
    }

    async fn finish_earlier(&self, commit: &Commit) -> Result<()> {
        commit.apply().await.map_err(|failure| {
            let (cause, folder) = (failure.message, &self.folder.shown);
            failure.kind.because(format_args!(
                "cannot finish an earlier job's commit: {cause}. Mend that, or remove {folder} to start afresh"
            ))
        })
    }

    /// Refuses a folder that the job may not write to, and changes nothing. Gives the manifest of the output that the
    /// job would replace, or replace partitions of.
    pub async fn check(&self, overwrite: bool) -> Result<Option<Manifest>> {
        self.refuse_partition_of_table().await?;
        if !self.folder_exists().await? {
            return Ok(None);
        }
        let interrupted = self.leftovers().await?.into_iter().find_map(|leftover| match leftover {
            Leftover::Interrupted(_, commit) => Some(commit.into_manifest()),
            Leftover::Abandoned(_) => None,
        });
        let is_settled = interrupted.is_none();
        let earlier = if is_settled { self.manifest().await? } else { interrupted };
        // Another job may be committing, so the files are compared with the manifest only under the lock.
        if self.by_partition {
            return Ok(earlier);
        }
        match &earlier {
            Some(earlier) if overwrite || (self.incremental && earlier.facts.incremental) => {}
            Some(_) if self.incremental => {
                return Err(self.refuse(
                    "holds the output of a job that was not incremental: choose another, or give --overwrite once",
                ));
            }
            Some(_) => {
                return Err(self.refuse(
                    "already holds a job's output: choose another, or give --overwrite or --overwrite-partitions",
                ));
            }
            None => {}
        }
        if is_settled {
            self.refuse_other_files(earlier.as_ref(), overwrite).await?;
        }
        Ok(earlier)
    }

    /// Checks the job's format against the table's, so that a mismatch fails early and not at the commit. The columns
    /// are checked too, if they are final.
    pub async fn check_fit(&self, facts: &OutputFacts, columns_are_final: bool) -> Result<()> {
        let Some(table) = self.manifest().await? else { return Ok(()) };
        partitions::check_format(&table, facts).map_err(|fault| self.refuse(&fault))?;
        if columns_are_final {
            partitions::check_columns(&table, facts).map_err(|fault| self.refuse(&fault))?;
        }
        Ok(())
    }

    /// Recovers and checks the folder, and opens it to the job's attempts.
    pub async fn prepare(&self, overwrite: bool) -> Result<()> {
        let existed = self.folder_exists().await?;
        self.with_table_lock(Box::pin(self.check_and_claim(overwrite, existed))).await
    }

    async fn check_and_claim(&self, overwrite: bool, existed: bool) -> Result<()> {
        self.revoke_earlier_leaders().await?;
        if self.by_partition {
            self.clear_leftovers().await?;
            self.refuse_other_files(self.manifest().await?.as_ref(), true).await?;
        } else if existed {
            self.clear_leftovers().await?;
            self.check(overwrite).await?;
        }
        self.claim(!existed).await
    }

    /// Prepares the folder for a job that a restore from a backup has started again.
    ///
    /// The folder's content may be newer than the backup. What the job has staged there is removed, and what it has
    /// published stays. An output that another job wrote after `submitted_at` is never overwritten.
    pub async fn prepare_after_restore(&self, overwrite: bool, submitted_at: DateTime<Utc>) -> Result<()> {
        if !self.folder_exists().await? {
            return self.prepare(overwrite).await;
        }
        self.with_table_lock(Box::pin(self.claim_after_restore(overwrite, submitted_at))).await
    }

    async fn claim_after_restore(&self, overwrite: bool, submitted_at: DateTime<Utc>) -> Result<()> {
        self.revoke_earlier_leaders().await?;
        // Look for `_SUCCESS` first, since abandoning a commit may write one for the partitions that stay.
        let success = self.store.stat(&path::join(&self.folder.location.path, SUCCESS_FILE)).await?;
        let own_commit = Commit::find(&self.store, &self.folder, &self.staging).await?;
        let was_committing = own_commit.is_some() && success.is_none();
        if let Some(commit) = own_commit {
            commit.apply_or_abandon().await?;
        }
        self.empty_own_staging().await?;
        self.clear_leftovers().await?;
        if self.manifest().await?.is_some_and(|manifest| manifest.has_commit_of(self.job)) {
            return self.claim(false).await;
        }
        let success = self.store.stat(&path::join(&self.folder.location.path, SUCCESS_FILE)).await?;
        if !was_committing && success.is_some_and(|success| success.modified > submitted_at) {
            return Err(
                self.refuse("has the output of a later job than this one, which was restored from a backup")
            );
        }
        self.check_and_claim(overwrite, true).await
    }

    /// Does the work under the folder's lock, if the job shares the folder.
    async fn with_table_lock(&self, work: BoxFuture<'_, Result<()>>) -> Result<()> {
        if self.by_partition { self.lock().hold(work).await } else { work.await }
    }

    fn lock(&self) -> TableLock<'_> {
        TableLock::new(&self.store, &self.folder, self.job)
    }

    /// A new epoch folder, through which one operation makes the changes that would do harm if they arrived late.
    pub(super) fn epoch_folder(&self) -> EpochFolder {
        EpochFolder::new(&self.store, &self.staging)
    }

    /// Call this before reading anything that an earlier leader of the job could still change.
    pub(super) async fn revoke_earlier_leaders(&self) -> Result<()> {
        epoch::revoke_others(&self.store, &self.staging).await
    }

    /// As [`Self::remove_staging`], for a job that will stage files there again.
    async fn empty_own_staging(&self) -> Result<()> {
        let epoch = self.epoch_folder();
        epoch.remove(&path::join(&self.staging, CLAIM_FILE)).await?;
        self.store.abort_uploads(&self.folder.location.path, &self.staging).await?;
        epoch.remove_all(&self.staging).await?;
        epoch.close().await
    }

    async fn claim(&self, made_folder: bool) -> Result<()> {
        if Claim::read(&self.store, &self.staging).await?.is_none() {
            let claim = Claim::new(self.resumable, made_folder, self.by_partition);
            let epoch = self.epoch_folder();
            let claimed = epoch.write(&path::join(&self.staging, CLAIM_FILE), claim.to_json()).await;
            // If two jobs claim at once, at least one sees the other here. The conflict may also be why the write
            // failed, so it is reported first.
            if let Err(failure) = self.leftovers().await {
                return epoch.remove_all(&self.staging).await.and(Err(failure));
            }
            claimed?;
            epoch.close().await?;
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
        let entry = match &file.staging {
            // It moves before any task reads it, so that a replay still finds it when the job has ended.
            Staging::File { path } if self.incremental && self.store.can_rename(file.size) => {
                self.store.stat(&self.move_to_kept(path).await?).await?
            }
            Staging::File { path } => self.store.stat(path).await?,
            Staging::Kept { path, version } => {
                self.store.stat(path).await?.filter(|it| it.version == *version)
            }
            Staging::Upload { .. } => None,
        };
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
    ///
    /// It takes no lock: [`Self::publish`] holds one around the whole commit.
    pub async fn begin_commit(&self, files: Vec<StagedFile>, facts: OutputFacts) -> Result<Option<Commit>> {
        if self.by_partition {
            self.finish_interrupted_commits().await?;
        }
        Commit::begin(&self.store, &self.folder, self.job, files, facts, self.by_partition).await
    }

    /// Finishes any commit that was cut short since the job claimed the table, so that the manifest can be built on.
    async fn finish_interrupted_commits(&self) -> Result<()> {
        for staging in self.other_staging_folders().await? {
            if let Some(commit) = Commit::find(&self.store, &self.folder, &staging).await? {
                self.finish_earlier(&commit).await?;
                self.remove_staging(&staging).await?;
            }
        }
        // If someone has removed the manifest, a new one would leave out the other partitions.
        if !Commit::exists(&self.store, &self.staging).await? && self.manifest().await?.is_none() {
            self.refuse_other_files(None, true).await?;
        }
        Ok(())
    }

    /// Replaces any earlier output with the winners' files, writes `_SUCCESS`, and removes all that is still staged.
    pub async fn publish(&self, files: Vec<StagedFile>, facts: OutputFacts) -> Result<()> {
        self.with_table_lock(Box::pin(self.commit(files, facts))).await
    }

    async fn commit(&self, files: Vec<StagedFile>, facts: OutputFacts) -> Result<()> {
        if self.apply_commit(files, facts).await?.is_some() {
            tidy(self.epoch_folder().remove_all(&self.kept_folder()).await);
        }
        tidy(self.remove_staging(&self.staging).await);
        Ok(())
    }

    /// Publishes the files, and returns the commit. Returns None if they were published already.
    pub(super) async fn apply_commit(
        &self,
        files: Vec<StagedFile>,
        facts: OutputFacts,
    ) -> Result<Option<Commit>> {
        let Some(commit) = self.begin_commit(files, facts).await? else { return Ok(None) };
        commit.apply().await.map_err(|mut failure| {
            failure.message += &format!(
                ". The new output is kept: the next job that writes to {} finishes this commit first",
                self.folder.shown
            );
            failure
        })?;
        Ok(Some(commit))
    }

    /// Gives the folder up to other jobs, and drops the open uploads. Stages' outputs can still be read.
    pub async fn release(&self) -> Result<()> {
        self.revoke_earlier_leaders().await?;
        if let Some(claim) = Claim::read(&self.store, &self.staging).await? {
            claim.note_release(&self.store, &self.staging).await?;
        }
        self.give_up_claim(&self.staging).await
    }

    /// Removes all that the job staged, and the folder if the job made it and it is empty. The files of an unfinished
    /// commit stay, for the next job to publish.
    pub async fn discard(&self) -> Result<()> {
        self.revoke_earlier_leaders().await?;
        if self.by_partition {
            self.lock().clear().await?;
        }
        if Commit::exists(&self.store, &self.staging).await?
            && self.manifest().await?.is_none_or(|manifest| !manifest.has_commit_of(self.job))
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

    pub(super) async fn remove_staging(&self, staging: &str) -> Result<()> {
        self.give_up_claim(staging).await?;
        self.store.remove_all(staging).await
    }

    /// Removes the claim, and then aborts the job's open uploads. An attempt keeps an upload only if it still sees the
    /// claim afterwards, so in this order no upload is missed.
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
        let files =
            self.store.walk(folder, |name| !path::is_staged(name) && name != path::KEPT_FOLDER).await?;
        let is_listed =
            |name: &str| earlier.is_some_and(|it| name == SUCCESS_FILE || it.file(name).is_some());
        match files.iter().filter_map(|file| path::relative(&file.path, folder)).find(|name| !is_listed(name))
        {
            Some(name) => {
                let why = match (self.by_partition, overwrite) {
                    (true, _) => {
                        ", which no job wrote to this table. --overwrite-partitions needs a folder that is \
                                  new, or is all one job's output"
                    }
                    (false, true) => ", which no job wrote and --overwrite does not remove",
                    (false, false) => "",
                };
                Err(self.refuse(&format!("is not empty: it holds {name}{why}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses a `name=value` folder of another output, whose manifest would no longer match its files.
    async fn refuse_partition_of_table(&self) -> Result<()> {
        let folder = &self.folder.location.path;
        if !path::is_partition(path::name(folder)) {
            return Ok(());
        }
        // The table is at or under the nearest plain folder above, unless that is one of its named outputs.
        let plain =
            path::ancestors(folder).find(|it| !path::is_partition(path::name(it))).unwrap_or_default();
        let nearest: Vec<_> =
            path::ancestors(folder).take(path::depth(folder) - path::depth(plain) + 1).collect();
        for table in nearest {
            let is_main_output = path::is_within(table, plain);
            let is_table = match unless_denied(Manifest::read(&self.store, table, table).await)? {
                Some(manifest) => is_main_output || manifest.files_under(path::name(plain)).next().is_some(),
                None if is_main_output => {
                    let entries = unless_denied(self.store.children(table).await)?;
                    entries.iter().any(|entry| path::is_job_staging(path::name(&entry.path)))
                }
                None => false,
            };
            if is_table {
                let partition = path::relative(folder, table).unwrap_or_default();
                let shown = self.folder.shown.trim_end_matches('/').strip_suffix(partition);
                let shown = shown.map_or("TABLE", |above| above.strip_suffix('/').unwrap_or("."));
                return Err(self.refuse(&format!(
                    "is a partition of a table, whose {SUCCESS_FILE} must list its files. Have the job write its \
                     records to the folder {partition}, and give --output {shown} --overwrite-partitions"
                )));
            }
        }
        Ok(())
    }

    /// The staging folders of other jobs. For a job that takes no lock, lock flags are included, since each is one more
    /// claim on the folder.
    async fn other_staging_folders(&self) -> Result<Vec<String>> {
        let mut entries = self.store.children(&self.folder.location.path).await?;
        entries.retain(|entry| {
            let name = path::name(&entry.path);
            entry.kind == EntryKind::Folder
                && path::is_staged(name)
                && entry.path != self.staging
                && !(self.by_partition && lock::is_flag(name))
        });
        Ok(entries.into_iter().map(|entry| entry.path).collect())
    }

    /// What other jobs have left in the folder. Refuses a folder in which one may still be at work, unless both jobs
    /// share it.
    async fn leftovers(&self) -> Result<Vec<Leftover>> {
        let mut leftovers = Vec::new();
        for staging in self.other_staging_folders().await? {
            let name = path::name(&staging);
            let claim = Claim::read(&self.store, &staging).await?;
            let is_shared = self.by_partition && claim.as_ref().is_some_and(|claim| claim.shared);
            if !is_shared && claim.as_ref().is_some_and(Claim::is_alive_elsewhere) {
                return Err(self.refuse("is in use by another job"));
            }
            match (Commit::find(&self.store, &self.folder, &staging).await?, claim) {
                (Some(commit), _) => leftovers.push(Leftover::Interrupted(staging, commit.into())),
                (None, Some(claim)) if is_shared && !claim.is_abandoned() => {}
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

/// Logs and ignores a failure to tidy up after a commit. The output is complete, so the job must not fail.
pub(super) fn tidy(outcome: Result<()>) {
    outcome.unwrap_or_else(|failure| tracing::debug!("{failure}"));
}
