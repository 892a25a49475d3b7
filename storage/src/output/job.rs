//! A job's output folder, from the coordinator's side. Every step can be run again after a crash.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::store::{InputFile, Location, StagedFile, Staging};

use super::manifest::{self, Manifest};
use super::names;
use crate::listing::Given;
use crate::store::{Local, once};
use crate::{EntryKind, Store, Stores, path};

/// Is in the staging folder while attempts may write there.
pub(super) const CLAIM: &str = "claim";
/// Is in the staging folder while the output that it lists is being removed.
const REPLACED: &str = "replaced";
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
struct Claim {
    /// With `process`, it tells the leavings of a killed `shufflebox run` from the files of one that is running.
    machine: String,
    process: u32,
    /// The output folder is the job's to remove if it fails.
    made_folder: bool,
}

impl Claim {
    fn machine() -> String {
        rustix::system::uname().nodename().to_string_lossy().into()
    }

    fn is_abandoned(&self) -> bool {
        let process = self.process.try_into().ok().and_then(rustix::process::Pid::from_raw);
        self.machine == Self::machine()
            && process
                .is_some_and(|it| rustix::process::test_kill_process(it) == Err(rustix::io::Errno::SRCH))
    }
}

#[derive(Clone, Debug)]
pub struct JobOutput {
    store: Store,
    folder: Given,
    job: JobId,
    staging: String,
}

impl JobOutput {
    pub fn new(stores: &Stores, folder: Given, job: JobId) -> Fallible<Self> {
        let staging = path::staging_folder(&folder.location.path, job);
        Ok(Self { store: stores.get(&folder.location.store)?.clone(), folder, job, staging })
    }

    /// Refuses a folder that the job may not write to, and changes nothing.
    pub async fn check(&self, overwrite: bool, inputs: &[Location]) -> Fallible<()> {
        self.inspect(overwrite, inputs).await.map(drop)
    }

    /// Checks the folder, and opens it to the job's attempts.
    pub async fn prepare(&self, overwrite: bool, inputs: &[Location]) -> Fallible<()> {
        let abandoned = self.inspect(overwrite, inputs).await?;
        for staging in abandoned.iter().flatten() {
            self.store.remove_all(staging).await?;
        }
        if self.claim_in(&self.staging).await?.is_none() {
            let claim = Claim {
                machine: Claim::machine(),
                process: std::process::id(),
                made_folder: abandoned.is_none(),
            };
            let json = serde_json::to_vec(&claim).expect("a claim has only plain data");
            let claimed = self.store.write(&path::join(&self.staging, CLAIM), once(json)).await;
            // Of two jobs that claim at once, at least one sees the other now, which may be why its claim failed.
            if let Err(failure) = self.abandoned().await {
                return self.store.remove_all(&self.staging).await.and(Err(failure));
            }
            claimed?;
        }
        Ok(())
    }

    /// A stage's output, as the next stage's input.
    pub async fn handover(&self, file: &StagedFile) -> Fallible<InputFile> {
        let shown = path::join(&self.folder.shown, &file.name);
        let entry =
            if let Staging::File { path } = &file.staging { self.store.stat(path).await? } else { None };
        let entry = entry.filter(|entry| entry.size == file.size);
        let entry = entry.ok_or_else(|| self.lost(file))?;
        Ok(InputFile { name: file.name.clone(), ..entry.to_input(&self.folder.location.store, &shown) })
    }

    /// Drops staged files that will not be published.
    pub async fn remove(&self, files: &[StagedFile]) -> Fallible<()> {
        let removals = files
            .iter()
            .map(|file| async { self.store.unstage(&file.staging, &self.path(&file.name)).await });
        all(removals.collect()).await
    }

    /// Replaces any earlier output with the winners' files, writes `_SUCCESS`, and removes all that is still staged.
    pub async fn publish(&self, files: &[StagedFile], counters: &Counters) -> Fallible<()> {
        let success = self.path(manifest::NAME);
        let present = Manifest::read(&self.store, &success).await?;
        if present.as_ref().is_none_or(|manifest| manifest.job != self.job) {
            let files = worth_publishing(files);
            self.check_staged(&files, present.is_none()).await?;
            self.remove_earlier(present).await?;
            if let Err(failure) = self.move_into_place(&files, counters).await {
                if !is_passing(&failure) {
                    // The job will fail, so as far as the store allows, it leaves no part behind.
                    for name in [manifest::NAME].into_iter().chain(files.iter().map(|file| &*file.name)) {
                        let _ = self.store.remove(&self.path(name)).await;
                    }
                }
                return Err(failure);
            }
        }
        // The output is whole, so a store that refuses to tidy up must not fail the job.
        self.discard().await.or_else(|failure| if is_passing(&failure) { Err(failure) } else { Ok(()) })
    }

    async fn move_into_place(&self, files: &[&StagedFile], counters: &Counters) -> Fallible<()> {
        let moves = files.iter().map(|file| async { self.store.publish(file, &self.path(&file.name)).await });
        all(moves.collect()).await?;
        for folder in folders_of(files.iter().map(|file| &file.name)) {
            self.store.sync_folder(&self.path(folder)).await?;
        }
        let manifest = Manifest::new(self.job, files, counters).to_json();
        self.store.write(&self.path(manifest::NAME), once(manifest)).await.map(drop)
    }

    /// Gives the folder up to other jobs, and drops the open uploads. Handovers can still be read.
    pub async fn release(&self) -> Fallible<()> {
        self.give_up_claim().await.map(drop)
    }

    /// Removes all that the job staged, and the folder if the job made it and it is empty.
    pub async fn discard(&self) -> Fallible<()> {
        let claim = self.give_up_claim().await?;
        self.store.remove_all(&self.staging).await?;
        if claim.is_some_and(|claim| claim.made_folder) && !self.folder.location.path.is_empty() {
            self.store.remove_if_empty(&self.folder.location.path).await?;
        }
        Ok(())
    }

    /// Without a claim, the uploads under the folder are another job's.
    async fn give_up_claim(&self) -> Fallible<Option<Claim>> {
        let Some(claim) = self.claim_in(&self.staging).await? else { return Ok(None) };
        // The first sweep is repeated after a crash. The second catches an attempt that last saw the claim in place.
        self.store.abort_uploads(&self.folder.location.path).await?;
        self.store.remove(&path::join(&self.staging, CLAIM)).await?;
        self.store.abort_uploads(&self.folder.location.path).await?;
        Ok(Some(claim))
    }

    /// The staging folders that were abandoned there, or none if the folder does not exist.
    async fn inspect(&self, overwrite: bool, inputs: &[Location]) -> Fallible<Option<Vec<String>>> {
        let folder = &self.folder.location;
        match self.store.stat(&folder.path).await?.map(|entry| entry.kind) {
            None => return Ok(None),
            Some(EntryKind::Folder) => {}
            Some(_) => return Err(self.refuse("exists, and is not a folder")),
        }
        let earlier = Manifest::read(&self.store, &self.path(manifest::NAME)).await?;
        if earlier.is_some() && !overwrite {
            return Err(self.refuse("already holds a job's output: choose another, or give --overwrite"));
        }
        if overwrite
            && inputs.iter().any(|it| it.store == folder.store && path::is_within(&it.path, &folder.path))
        {
            return Err(self.refuse("holds an input of this job, so it cannot be overwritten"));
        }
        let abandoned = self.abandoned().await?;
        let listed =
            earlier.iter().flat_map(|it| it.files.iter().map(|file| &*file.name).chain([manifest::NAME]));
        let listed: HashSet<_> = listed.map(|name| self.path(name)).collect();
        let files = self.store.walk(&folder.path, |name| !path::is_staged(name)).await?;
        if let Some(other) = files.iter().find(|file| !listed.contains(&file.path)) {
            let name = path::relative(&other.path, &folder.path).unwrap_or_default();
            let why = if overwrite { ", which no job wrote and --overwrite does not remove" } else { "" };
            return Err(self.refuse(&format!("is not empty: it holds {name}{why}")));
        }
        Ok(Some(abandoned))
    }

    /// Refuses a folder in which another job may still be staging files.
    async fn abandoned(&self) -> Fallible<Vec<String>> {
        let mut abandoned = Vec::new();
        for entry in self.store.children(&self.folder.location.path).await? {
            let name = path::name(&entry.path);
            if entry.kind != EntryKind::Folder || !path::is_staged(name) || entry.path == self.staging {
                continue;
            }
            // Only `run` writes as its caller, and only its jobs die with their process.
            let is_run = matches!(self.store.as_local(), Some(Local::Caller));
            match self.claim_in(&entry.path).await? {
                Some(claim) if !(is_run && claim.is_abandoned()) => {
                    return Err(self.refuse(&format!(
                        "is in use by another job. If none is running, remove its {name}"
                    )));
                }
                None if !is_run => {}
                _ => abandoned.push(entry.path),
            }
        }
        Ok(abandoned)
    }

    /// No new file is published until this is done, so it never removes one that took an old one's name.
    async fn remove_earlier(&self, present: Option<Manifest>) -> Fallible<()> {
        let replaced = path::join(&self.staging, REPLACED);
        if let Some(present) = &present {
            self.store.write(&replaced, once(present.to_json())).await?;
            self.store.remove(&self.path(manifest::NAME)).await?;
            self.store.sync_folder(&self.folder.location.path).await?;
        }
        let Some(earlier) = Manifest::read(&self.store, &replaced).await? else { return Ok(()) };
        all(earlier
            .files
            .iter()
            .map(|file| async { self.store.remove(&self.path(&file.name)).await })
            .collect())
        .await?;
        for folder in folders_of(earlier.files.iter().map(|file| &file.name)).into_iter().rev() {
            self.store.remove_if_empty(&self.path(folder)).await?;
        }
        self.store.remove(&replaced).await?;
        self.store.sync_folder(&self.staging).await
    }

    /// So that a loss is found before an earlier output is removed, or a part is published.
    async fn check_staged(&self, files: &[&StagedFile], may_be_published: bool) -> Fallible<()> {
        let uploads = self.store.open_uploads(&self.folder.location.path).await?;
        let uploads: HashSet<_> = uploads.iter().map(|(_, id)| id).collect();
        let check = async |file: &StagedFile| {
            let is_at = async |path: &str| {
                Ok::<_, Box<Failure>>(self.store.stat(path).await?.is_some_and(|it| it.size == file.size))
            };
            let is_staged = match &file.staging {
                Staging::File { path } => is_at(path).await?,
                Staging::Upload { id, .. } => uploads.contains(id),
            };
            if is_staged || (may_be_published && is_at(&self.path(&file.name)).await?) {
                Ok(())
            } else {
                Err(self.lost(file))
            }
        };
        all(files.iter().map(|file| check(file)).collect()).await
    }

    fn lost(&self, file: &StagedFile) -> Box<Failure> {
        self.refuse(&format!("has lost the staged file {}", file.name))
    }

    async fn claim_in(&self, staging: &str) -> Fallible<Option<Claim>> {
        let json = self.store.read_small(&path::join(staging, CLAIM), 4096).await?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    fn path(&self, name: &str) -> String {
        path::join(&self.folder.location.path, name)
    }

    fn refuse(&self, fault: &str) -> Box<Failure> {
        FailureKind::Output.because(format_args!("the output folder {} {fault}", self.folder.shown))
    }
}

/// Whether publishing is tried again after this.
fn is_passing(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::StoreUnavailable | FailureKind::Disk)
}

/// In name order. Where the main output lies in `name=value` folders, Hive's readers would trip on empty parts above them.
fn worth_publishing(files: &[StagedFile]) -> Vec<&StagedFile> {
    let has_folders =
        files.iter().any(|file| file.name.contains('/') && names::output_of(&file.name).is_none());
    let mut files: Vec<_> = files.iter().filter(|file| !has_folders || file.records > 0).collect();
    files.sort_unstable_by_key(|file| &file.name);
    files
}

/// Each folder on the way to some files, the top one included, and each before those in it.
fn folders_of<'a>(files: impl Iterator<Item = &'a String>) -> BTreeSet<&'a str> {
    files.flat_map(|file| path::ancestors(file)).collect()
}

async fn all(requests: Vec<impl Future<Output = Fallible<()>>>) -> Fallible<()> {
    stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}
