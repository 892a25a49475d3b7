//! The results that an incremental run keeps for the next run, in a hidden folder of its output.
//!
//! ```text
//! OUTPUT/part-…                             the output, whose files the index refers to where they lie
//! OUTPUT/_shufflebox_kept/index             each kept task's key and result, in MessagePack and zstd
//! OUTPUT/_shufflebox_kept/JOB-ATTEMPT-N     a map's or a stage's output, or an output file of a run that failed
//! ```
//!
//! The index has the version that each file had when it was known to be whole, and a result counts only while all its
//! files still have theirs. So the index can be lost, stale or damaged at any moment, and the next run only does more
//! work. That is why it is written after the commit, and is no part of it.
//!
//! A run that commits keeps only the results that it used. A run that fails adds its finished tasks to those.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Read, Write};

use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{Digest, Phase};
use shufflebox_protocol::store::{StagedFile, Staging};
use shufflebox_protocol::work::{Done, TaskResult};

use super::claim::Claim;
use super::commit::{self, Commit};
use super::job::tidy;
use super::{JobOutput, OutputFacts, names};
use crate::store::concurrently;
use crate::{Entry, path};

const INDEX_FILE: &str = "index";
/// An index of another version is passed over.
const VERSION: u32 = 1;
/// Uncompressed. It is enough for some 200,000 tasks.
const MAX_INDEX_BYTES: u64 = 256 << 20;
/// Larger than any real counter of a task, and small enough that sums of counters cannot overflow.
const MAX_COUNT: u64 = 1 << 43;

/// Says which task a result is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskKey {
    /// The index of its stage.
    pub stage: u32,
    /// Whether it samples, maps or reduces.
    pub phase: Phase,
    /// A hash of everything that the task is given.
    pub digest: Digest,
}

/// One task's result in the index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptTask {
    /// The task.
    pub key: TaskKey,
    /// Its result, whose files are all [`Staging::Kept`].
    pub result: Done,
    /// Whether the committed output was made from this result. If not, a failed run left it.
    is_committed: bool,
}

/// A run's settings and inputs, which the next run uses to explain what has changed. They do not affect reuse.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Basis {
    /// Hashes of the settings that all the run's tasks share, each keyed by the message to show if it changes.
    pub settings: BTreeMap<String, Digest>,
    /// The number of reducers of each stage.
    pub reducers: Vec<u32>,
    /// The versions of its input files, by input and path.
    pub files: BTreeMap<String, BTreeMap<String, String>>,
}

/// The content of the index file.
#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    /// The latest run's settings and inputs.
    basis: Basis,
    /// Whether that run committed its output.
    has_finished: bool,
    tasks: Vec<KeptTask>,
}

/// A run of an incremental job that has come to its end.
#[derive(Debug, Default)]
pub struct FinishedRun {
    /// The run's settings and inputs.
    pub basis: Basis,
    /// The tasks that the run reached, each with its result if there is one to keep.
    pub tasks: Vec<(TaskKey, Option<Done>)>,
}

/// What earlier runs have left in an output folder.
#[derive(Default)]
pub struct KeptResults {
    /// What the latest run was given. None if there is no index that can be read.
    pub basis: Option<Basis>,
    /// Whether that run committed its output.
    pub has_finished: bool,
    /// The results whose files are all as they were left.
    pub intact: Vec<KeptTask>,
    /// The tasks whose results have lost a file, or had one changed.
    pub damaged: HashSet<TaskKey>,
}

/// The files in an output folder, kept ones included, by path.
type Present = HashMap<String, Entry>;

impl JobOutput {
    /// Reads the index, and checks its results against the files that are there.
    pub async fn kept_results(&self) -> Result<KeptResults> {
        let Some(Index { basis, has_finished, tasks, .. }) = self.read_index().await? else {
            return Ok(KeptResults::default());
        };
        let present = self.present_files().await?;
        let (intact, damaged): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| self.is_intact(&task.result, &present));
        let damaged = damaged.iter().map(|task| task.key).collect();
        Ok(KeptResults { basis: Some(basis), has_finished, intact, damaged })
    }

    /// Replaces any earlier output with the files of the run's tasks, and keeps their results for the next run. A file
    /// that is there already with the same bytes is left untouched.
    pub async fn publish_and_keep(&self, run: FinishedRun, facts: OutputFacts) -> Result<()> {
        let mut tasks = kept_tasks(run.tasks, true);
        self.prefer_files_in_place(&mut tasks).await?;
        let results = tasks.iter().filter_map(|task| task.result.task_result());
        let files = results.flat_map(|result| result.files.clone()).collect();
        if let Some(commit) = self.apply_commit(files, facts).await? {
            let index = Index { version: VERSION, basis: run.basis, has_finished: true, tasks };
            tidy(self.keep(index, Some(&commit)).await);
        }
        tidy(self.remove_staging(&self.staging).await);
        Ok(())
    }

    /// Adds the results of a run that failed or was cancelled to those that the output was made with.
    pub async fn keep_unfinished(&self, run: FinishedRun) -> Result<()> {
        self.revoke_earlier_leaders().await?;
        // With no claim, another job may have the folder by now. With an intent, the next job finishes the commit.
        if Claim::read(&self.store, &self.staging).await?.is_none()
            || Commit::exists(&self.store, &self.staging).await?
        {
            return Ok(());
        }
        let begun: HashSet<_> = run.tasks.iter().map(|(key, _)| (key.stage, key.phase)).collect();
        let wanted: HashSet<_> = run.tasks.iter().map(|(key, _)| *key).collect();
        let mut tasks = kept_tasks(run.tasks, false);
        tasks.retain(|task| task.result.task_result().is_none_or(|result| !result.is_reused));
        let fresh: HashSet<_> = tasks.iter().map(|task| task.key).collect();

        // Drop what earlier failed runs left once it is of no use, so that repeated failures do not pile up data.
        let is_of_use = |key: &TaskKey| {
            !begun.contains(&(key.stage, key.phase)) || (wanted.contains(key) && !fresh.contains(key))
        };
        let earlier = self.kept_results().await?.intact;
        tasks.extend(earlier.into_iter().filter(|task| task.is_committed || is_of_use(&task.key)));
        if tasks.is_empty() {
            return self.epoch_folder().remove_all(&self.kept_folder()).await;
        }
        self.keep(Index { version: VERSION, basis: run.basis, has_finished: false, tasks }, None).await
    }

    /// Moves a staged file to the kept data, unless that has been done, and gives its path there.
    pub(super) async fn move_to_kept(&self, staged: &str) -> Result<String> {
        let name = path::relative(staged, &self.staging).unwrap_or_default().replace('/', "-");
        let kept = path::join(&self.kept_folder(), &format!("{}-{name}", self.job));
        self.store.rename(staged, &kept).await.map(|_| kept)
    }

    pub(super) fn kept_folder(&self) -> String {
        path::join(&self.folder.location.path, path::KEPT_FOLDER)
    }

    /// Replaces each new file in the results with the already published file, if that has the same name and bytes.
    async fn prefer_files_in_place(&self, tasks: &mut [KeptTask]) -> Result<()> {
        let is_new = |file: &StagedFile| !commit::is_in_place(&self.folder, file);
        let mut new: Vec<_> =
            results_mut(tasks).flat_map(|it| &mut it.files).filter(|it| is_new(it)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let (index, present) = (self.read_index().await?, self.present_files().await?);
        let results =
            index.iter().flat_map(|index| &index.tasks).filter_map(|task| task.result.task_result());
        let in_place = results.flat_map(|it| &it.files).filter(|it| !is_new(it) && is_as_left(it, &present));
        let in_place: HashMap<_, _> = in_place.map(|file| (&file.name, file)).collect();
        for file in &mut new {
            if let Some(old) =
                in_place.get(&file.name).filter(|it| (it.size, it.checksum) == (file.size, file.checksum))
            {
                file.staging = old.staging.clone();
            }
        }
        Ok(())
    }

    /// Writes the index, moves its files to their lasting places, and removes all other kept data. `commit` is the one
    /// that has just published the output files.
    async fn keep(&self, mut index: Index, commit: Option<&Commit>) -> Result<()> {
        // 1. Find each file's lasting place, and move it there if the commit has not.
        let mut files: Vec<_> = results_mut(&mut index.tasks).flat_map(files_mut).collect();
        let places = files.iter().map(|(file, is_output)| {
            self.move_to_final_path(file, *is_output && commit.is_some_and(|commit| commit.lists(&file.name)))
        });
        let places = concurrently(places.collect()).await?;

        // 2. Note the versions of those that have moved. A result that is still not intact cannot be kept.
        let present = self.present_files().await?;
        for ((file, _), place) in files.iter_mut().zip(places) {
            if let Some(entry) = place.and_then(|path| present.get(&path)) {
                file.staging = Staging::Kept { path: entry.path.clone(), version: entry.version.clone() };
            }
        }
        index.tasks.retain(|task| self.is_intact(&task.result, &present));

        // 3. Write the index, and then remove what it does not refer to.
        let index_path = path::join(&self.kept_folder(), INDEX_FILE);
        let epoch = self.epoch_folder();
        epoch.write(&index_path, index.to_bytes()).await?;
        let results = index.tasks.iter().filter_map(|task| task.result.task_result());
        let used: HashSet<_> = results.flat_map(TaskResult::all_files).filter_map(kept_path).collect();
        let kept_folder = self.kept_folder();
        let is_unused = |path: &String| {
            path::is_within(path, &kept_folder) && *path != index_path && !used.contains(&**path)
        };
        epoch.remove_many(&Vec::from_iter(present.into_keys().filter(is_unused))).await
    }

    /// Moves a staged file to the kept data, unless the commit has published it, and returns its new path. Returns None
    /// if the file stays where it is.
    async fn move_to_final_path(&self, file: &StagedFile, is_published: bool) -> Result<Option<String>> {
        match &file.staging {
            _ if commit::is_in_place(&self.folder, file) => Ok(None),
            _ if is_published => Ok(Some(path::join(&self.folder.location.path, &file.name))),
            Staging::File { path } if self.store.can_rename(file.size) => {
                self.move_to_kept(path).await.map(Some)
            }
            Staging::File { .. } | Staging::Upload { .. } | Staging::Kept { .. } => Ok(None),
        }
    }

    async fn read_index(&self) -> Result<Option<Index>> {
        let bytes =
            self.store.read_small(&path::join(&self.kept_folder(), INDEX_FILE), MAX_INDEX_BYTES).await?;
        Ok(bytes.and_then(|bytes| Index::from_bytes(&bytes)))
    }

    async fn present_files(&self) -> Result<Present> {
        let files = self.store.walk(&self.folder.location.path, |name| !path::is_staged(name)).await?;
        Ok(files.into_iter().map(|entry| (entry.path.clone(), entry)).collect())
    }

    /// Whether a result's files are all as they were left. Anyone who can write to the folder can write an index, so
    /// this also checks that the result is one that a task could have had.
    fn is_intact(&self, result: &Done, present: &Present) -> bool {
        let Done::Ran(result) = result else { return matches!(result, Done::Sampled(_)) };
        let kept_folder = self.kept_folder();
        let is_in_kept =
            |file: &StagedFile| kept_path(file).is_some_and(|it| path::is_within(it, &kept_folder));
        let is_sound = |file: &StagedFile| {
            path::check(&file.name).is_ok()
                && names::is_part(path::name(&file.name))
                && file.records < MAX_COUNT
        };
        result.all_files().all(|file| is_as_left(file, present) && is_sound(file))
            && result.files.iter().all(|file| is_in_kept(file) || commit::is_in_place(&self.folder, file))
            && result.stage_output.iter().chain(&result.map_output).all(is_in_kept)
            && result.counters.built_in().all(|(_, count)| count < MAX_COUNT)
    }
}

impl Index {
    fn to_bytes(&self) -> Vec<u8> {
        let compress = || {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
            encoder.include_checksum(true)?;
            encoder.write_all(&rmp_serde::to_vec_named(self).expect("an index has only plain data"))?;
            encoder.finish()
        };
        compress().expect("compressing in memory does not fail")
    }

    fn from_bytes(compressed: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        zstd::Decoder::new(compressed).ok()?.take(MAX_INDEX_BYTES).read_to_end(&mut bytes).ok()?;
        rmp_serde::from_slice::<Self>(&bytes).ok().filter(|index| index.version == VERSION)
    }
}

fn kept_tasks(tasks: Vec<(TaskKey, Option<Done>)>, is_committed: bool) -> Vec<KeptTask> {
    tasks
        .into_iter()
        .filter_map(|(key, result)| Some(KeptTask { key, result: result?, is_committed }))
        .collect()
}

fn results_mut(tasks: &mut [KeptTask]) -> impl Iterator<Item = &mut TaskResult> {
    tasks
        .iter_mut()
        .filter_map(|task| if let Done::Ran(result) = &mut task.result { Some(&mut **result) } else { None })
}

/// All of a result's files, each with whether it is for the job's output.
fn files_mut(result: &mut TaskResult) -> impl Iterator<Item = (&mut StagedFile, bool)> {
    let others = result.stage_output.iter_mut().chain(&mut result.map_output);
    result.files.iter_mut().map(|file| (file, true)).chain(others.map(|file| (file, false)))
}

fn kept_path(file: &StagedFile) -> Option<&str> {
    if let Staging::Kept { path, .. } = &file.staging { Some(path) } else { None }
}

fn is_as_left(file: &StagedFile, present: &Present) -> bool {
    let Staging::Kept { path, version } = &file.staging else { return false };
    !version.is_empty() && present.get(path).is_some_and(|it| it.size == file.size && it.version == *version)
}
