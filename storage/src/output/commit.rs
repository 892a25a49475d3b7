//! The commit protocol: how a job's staged files become the output folder's content.
//!
//! A commit is one *intent*, a file in the job's staging folder that lists what to add, what to remove and the
//! manifest that results. It is written before anything visible changes. Whoever finds one can apply it: the
//! coordinator after a restart, or the next job to use the folder.
//!
//! | Step                   | What a reader sees if we stop after it          |
//! |------------------------|-------------------------------------------------|
//! | Check the staged files | The old output. The job may still be discarded  |
//! | Write the intent       | The old output. The commit must now finish      |
//! | Remove `_SUCCESS`      | An unfinished folder, which is refused as input |
//! | Publish each new file  | Unfinished                                      |
//! | Remove each old file   | Unfinished                                      |
//! | Write `_SUCCESS`       | The new output                                  |
//! | Remove staging         | The new output                                  |
//!
//! Invariants:
//! - A folder that has `_SUCCESS` holds exactly the files that it lists.
//! - Between the intent and the new `_SUCCESS`, every new file is either staged or published. No error removes one.
//! - An old file goes only when a new one takes its name, or when all the new ones are in place.
//! - Every step can be taken twice.
//! - A folder has at most one intent. Jobs that share a table hold its [lock](super::lock) from before they read the
//!   manifest until the last step, and first finish and remove any intent that they find.
//! - Whoever applies an intent first [revokes](super::epoch) any earlier leader that was applying it.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::store::{StagedFile, Staging};

use super::epoch::{self, EpochFolder};
use super::manifest::{self, Checksum, Manifest, OutputFacts, SUCCESS_FILE};
use super::{names, partitions};
use crate::listing::UserPath;
use crate::store::concurrently;
use crate::{Store, path};

const INTENT_FILE: &str = "intent";
/// An intent holds two manifests and the list of staged files.
const MAX_INTENT_BYTES: u64 = 3 * manifest::MAX_BYTES;
/// Where a commit of version 0.1.0 kept the old manifest while it removed the old files.
const REPLACED_FILE: &str = "replaced";

/// The content of the intent file: all that is needed to finish a commit.
#[derive(Serialize, Deserialize)]
struct Intent {
    /// The new files, in the order of `manifest`.
    add: Vec<StagedFile>,
    /// The manifest of the output that is replaced. Its files are removed, unless `manifest` lists their names.
    replaced: Option<Manifest>,
    /// The new files, and the old ones that stay.
    manifest: Manifest,
}

/// A commit whose intent is written.
pub struct Commit {
    store: Store,
    folder: UserPath,
    staging: String,
    epoch: EpochFolder,
    intent: Intent,
}

/// One request of a commit. Paths are under the output folder.
#[derive(Clone, Copy, Debug)]
pub enum CommitStep<'a> {
    /// Removes a file if it is there.
    Remove(&'a str),
    /// Gives a staged file its name.
    Publish(&'a StagedFile),
    /// Makes the changes to a folder's names last through a loss of power.
    Sync(&'a str),
    /// Removes a folder that only old files were in.
    RemoveFolder(&'a str),
    /// Writes the new `_SUCCESS`.
    WriteManifest,
}

impl Commit {
    fn new(store: &Store, folder: &UserPath, staging: &str, intent: Intent) -> Self {
        let epoch = EpochFolder::new(store, staging);
        Self { store: store.clone(), folder: folder.clone(), staging: staging.into(), epoch, intent }
    }

    /// Checks the staged files and writes the intent, or resumes an intent that is already there. Fails if a staged
    /// file is lost. Returns None if the job's commit has already finished.
    ///
    /// With `by_partition`, the old files stay unless the job has written to their folders.
    pub(super) async fn begin(
        store: &Store,
        folder: &UserPath,
        job: JobId,
        files: Vec<StagedFile>,
        facts: OutputFacts,
        by_partition: bool,
    ) -> Result<Option<Self>> {
        let staging = path::staging_folder(&folder.location.path, job);
        epoch::revoke_others(store, &staging).await?;
        if let Some(commit) = Self::find(store, folder, &staging).await? {
            return Ok(Some(commit));
        }
        let present = Manifest::read(store, &folder.location.path, &folder.shown).await?;
        let may_be_half_published = present.is_none();
        let replaced = match present {
            Some(present) if present.has_commit_of(job) => return Ok(None),
            Some(present) => Some(present),
            None => {
                let json =
                    store.read_small(&path::join(&staging, REPLACED_FILE), manifest::MAX_BYTES).await?;
                json.map_or(Ok(None), |json| Manifest::parse(&json, &folder.shown))?
            }
        };
        let add = worth_publishing(files, by_partition);
        let mut manifest = Manifest::new(job, &folder.location.path, &add, facts);
        if by_partition {
            manifest =
                partitions::merge(replaced.as_ref(), manifest).map_err(|fault| refuse(folder, &fault))?;
        }
        let (in_place, add): (Vec<_>, Vec<_>) = add.into_iter().partition(|file| is_in_place(folder, file));
        let intent = Intent { add, replaced, manifest };
        let commit = Self::new(store, folder, &staging, intent);
        let files = commit.intent.add.iter().map(|file| (file, may_be_half_published));
        let files = files.chain(in_place.iter().map(|file| (file, false)));
        concurrently(
            files.map(|(file, may_be_published)| commit.check_staged(file, may_be_published)).collect(),
        )
        .await?;
        let json = serde_json::to_vec(&commit.intent).expect("an intent has only plain data");
        commit.epoch.write(&path::join(&staging, INTENT_FILE), json).await?;
        Ok(Some(commit))
    }

    /// The commit whose intent lies in this staging folder.
    pub(super) async fn find(store: &Store, folder: &UserPath, staging: &str) -> Result<Option<Self>> {
        let Some(json) = store.read_small(&path::join(staging, INTENT_FILE), MAX_INTENT_BYTES).await? else {
            return Ok(None);
        };
        let intent = serde_json::from_slice::<Intent>(&json).ok().filter(|intent| intent.is_sound(staging));
        let damaged = || refuse(folder, &format!("has a damaged commit in {}", path::name(staging)));
        Ok(Some(Self::new(store, folder, staging, intent.ok_or_else(damaged)?)))
    }

    /// Whether this staging folder holds an intent, which is cheaper to learn than [`Self::find`].
    pub(super) async fn exists(store: &Store, staging: &str) -> Result<bool> {
        Ok(store.stat(&path::join(staging, INTENT_FILE)).await?.is_some())
    }

    /// Whether the output will have a file of this name.
    pub(super) fn lists(&self, name: &str) -> bool {
        self.intent.manifest.file(name).is_some()
    }

    /// The manifest that the folder will have.
    pub(super) fn into_manifest(self) -> Manifest {
        self.intent.manifest
    }

    /// The steps that follow the intent, in rounds. Those of one round may be taken in any order, or at once.
    pub fn rounds(&self) -> Vec<Vec<CommitStep<'_>>> {
        let Intent { add, replaced, manifest } = &self.intent;
        let old = replaced.iter().flat_map(|replaced| &replaced.files).map(|file| &*file.name);
        let old: Vec<&str> = old.filter(|name| manifest.file(name).is_none()).collect();
        let new_folders: BTreeSet<&str> = add.iter().flat_map(|file| path::ancestors(&file.name)).collect();
        let old_folders: BTreeSet<&str> = old.iter().flat_map(|name| path::ancestors(name)).collect();

        let mut rounds = Vec::new();
        if replaced.is_some() {
            rounds.extend([vec![CommitStep::Remove(SUCCESS_FILE)], vec![CommitStep::Sync("")]]);
        }
        rounds.push(add.iter().map(CommitStep::Publish).collect());
        rounds.push(old.into_iter().map(CommitStep::Remove).collect());
        rounds.push(new_folders.union(&old_folders).map(|folder| CommitStep::Sync(folder)).collect());
        // The deepest go first, so that those above them are empty in their turn.
        let mut emptied: Vec<_> = old_folders.difference(&new_folders).filter(|it| !it.is_empty()).collect();
        emptied.sort_by_key(|folder| std::cmp::Reverse(path::depth(folder)));
        let levels = emptied.chunk_by(|a, b| path::depth(a) == path::depth(b));
        rounds.extend(levels.map(|level| level.iter().map(|it| CommitStep::RemoveFolder(it)).collect()));
        rounds.push(vec![CommitStep::WriteManifest]);
        rounds.retain(|round: &Vec<_>| !round.is_empty());
        rounds
    }

    /// Takes all the steps that follow the intent.
    pub(super) async fn apply(&self) -> Result<()> {
        epoch::revoke_others(&self.store, &self.staging).await?;
        for round in self.rounds() {
            if self.is_over().await? {
                break;
            }
            concurrently(round.into_iter().map(|step| self.take(step)).collect()).await?;
        }
        Ok(())
    }

    /// Applies the commit, unless a new file is neither staged nor published, as in a copy of the folder that was made
    /// while the files moved. An unfinished folder is then emptied of the new files and of those that they replace,
    /// for the job to run again.
    pub(super) async fn apply_or_abandon(&self) -> Result<()> {
        let add = &self.intent.add;
        match concurrently(add.iter().map(|file| self.check_staged(file, true)).collect()).await {
            Ok(_) => self.apply().await,
            Err(failure) if failure.kind != FailureKind::Output => Err(failure),
            Err(_) if self.store.stat(&self.path(SUCCESS_FILE)).await?.is_some() => Ok(()),
            Err(_) => self.abandon().await,
        }
    }

    /// Leaves only the partitions that the commit does not touch, with a manifest if there are any.
    async fn abandon(&self) -> Result<()> {
        let Intent { replaced, manifest, .. } = &self.intent;
        // The files that an incremental job reuses are not a complete output on their own, so they go too.
        let stays = |name: &str| {
            !manifest.facts.incremental && manifest.file(name).is_some() && !self.intent.adds(name)
        };
        let files = replaced.iter().chain([manifest]).flat_map(|manifest| &manifest.files);
        let removed: Vec<_> =
            files.filter(|file| !stays(&file.name)).map(|file| self.path(&file.name)).collect();
        self.epoch.remove_many(&removed).await?;
        if let Some(mut rest) = replaced.clone() {
            rest.files.retain(|file| stays(&file.name));
            if !rest.files.is_empty() {
                self.epoch.write(&self.path(SUCCESS_FILE), rest.to_json()).await?;
            }
        }
        Ok(())
    }

    /// Whether `_SUCCESS` is this commit's or a later one's. Another process may be applying the same intent.
    async fn is_over(&self) -> Result<bool> {
        let present = Manifest::read(&self.store, &self.folder.location.path, &self.folder.shown).await?;
        let replaced_job = self.intent.replaced.as_ref().map(|replaced| replaced.job);
        Ok(present.is_some_and(|present| Some(present.job) != replaced_job))
    }

    /// Takes one step.
    pub async fn take(&self, step: CommitStep<'_>) -> Result<()> {
        match step {
            CommitStep::Remove(name) => self.epoch.remove(&self.path(name)).await,
            CommitStep::Publish(file) => self.publish(file).await,
            CommitStep::Sync(folder) => match self.store.sync_folder(&self.path(folder)).await {
                // An earlier try may have removed the folder.
                Err(_) if self.store.stat(&self.path(folder)).await?.is_none() => Ok(()),
                result => result,
            },
            CommitStep::RemoveFolder(folder) => self.store.remove_if_empty(&self.path(folder)).await,
            CommitStep::WriteManifest => self.write_manifest().await,
        }
    }

    async fn publish(&self, file: &StagedFile) -> Result<()> {
        let target = self.path(&file.name);
        // The second try is for a new folder that a deposed leader's late request removed while it was still empty.
        let is_there = self.store.publish(file, &target).await?
            || self.is_published(file).await?
            || self.store.publish(file, &target).await?;
        if is_there { Ok(()) } else { Err(lost(&self.folder, file)) }
    }

    async fn write_manifest(&self) -> Result<()> {
        let target = self.path(SUCCESS_FILE);
        let is_written = self.epoch.try_write(&target, self.intent.manifest.to_json()).await?;
        // Another process that applies this intent removes the staging folder when it is done.
        if is_written || self.is_over().await? { Ok(()) } else { Err(epoch::taken_over(&target)) }
    }

    /// Fails if a new file is lost. With `may_be_published`, a published file counts too: the commit may be half
    /// applied, even with no intent if version 0.1.0 began it.
    async fn check_staged(&self, file: &StagedFile, may_be_published: bool) -> Result<()> {
        let is_there = self.store.is_staged(file, &self.path(&file.name)).await?
            || (may_be_published && self.is_published(file).await?);
        if is_there { Ok(()) } else { Err(lost(&self.folder, file)) }
    }

    /// Whether the output folder has the new file under its name, and not the old output's file of that name.
    async fn is_published(&self, file: &StagedFile) -> Result<bool> {
        let entry = self.store.stat(&self.path(&file.name)).await?;
        let Some(entry) = entry.filter(|entry| entry.size == file.size) else { return Ok(false) };
        let new = self.intent.manifest.file(&file.name).expect("the manifest lists every new file");
        let old = self.intent.replaced.as_ref().and_then(|replaced| replaced.file(&file.name));
        if old.is_none_or(|old| old.size != new.size || old.xxh3 == new.xxh3) {
            return Ok(true);
        }
        // Only the bytes can tell the two apart.
        let mut checksum = Checksum::default();
        let mut content = self.store.read(&entry.to_input("", &file.name), 0..entry.size);
        while let Some(chunk) = content.try_next().await? {
            checksum.update(&chunk);
        }
        Ok(checksum.matches(&new.xxh3))
    }

    fn path(&self, name: &str) -> String {
        path::join(&self.folder.location.path, name)
    }
}

impl Intent {
    /// Whether the intent is consistent, and moves no file from outside the output folder. It is untrusted, since
    /// anyone who can write to the folder can write one.
    fn is_sound(&self, staging: &str) -> bool {
        let kept = path::join(path::parent(staging), path::KEPT_FOLDER);
        let is_staged_here = |file: &StagedFile| match &file.staging {
            Staging::File { path } => path::check(path).is_ok() && path::is_within(path, staging),
            Staging::Kept { path, .. } => path::check(path).is_ok() && path::is_within(path, &kept),
            Staging::Upload { .. } => true,
        };
        let is_old = |name: &str| self.replaced.as_ref().is_some_and(|old| old.file(name).is_some());
        self.replaced.iter().chain([&self.manifest]).all(Manifest::is_sound)
            && self.add.is_sorted_by(|a, b| a.name < b.name)
            && self.add.iter().all(|file| self.manifest.file(&file.name).is_some() && is_staged_here(file))
            && self.manifest.files.iter().all(|file| self.adds(&file.name) || is_old(&file.name))
    }

    fn adds(&self, name: &str) -> bool {
        self.add.binary_search_by(|file| file.name.as_str().cmp(name)).is_ok()
    }
}

/// Whether an earlier run has published the file, so that it is left untouched.
pub(super) fn is_in_place(folder: &UserPath, file: &StagedFile) -> bool {
    matches!(&file.staging, Staging::Kept { path, .. } if *path == path::join(&folder.location.path, &file.name))
}

/// Returns the files to publish, in name order. If the output is in `name=value` folders, files with no records are
/// left out: Hive's readers fail on empty part files above those folders.
fn worth_publishing(mut files: Vec<StagedFile>, by_partition: bool) -> Vec<StagedFile> {
    if by_partition
        || files.iter().any(|file| file.name.contains('/') && names::output_of(&file.name).is_none())
    {
        files.retain(|file| file.records > 0);
    }
    files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    files
}

pub(super) fn lost(folder: &UserPath, file: &StagedFile) -> Box<Failure> {
    refuse(folder, &format!("has lost the staged file {}", file.name))
}

pub(super) fn refuse(folder: &UserPath, fault: &str) -> Box<Failure> {
    FailureKind::Output.because(format_args!("the output folder {} {fault}", folder.shown))
}
