//! The shuffle data that this worker keeps between attempts: its maps' output, and what stopped reducers had fetched.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use shufflebox_protocol::ids::{AttemptId, JobId, StageId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::Verdict;
use shufflebox_storage::scratch::{ReadAt, ScratchFolder};

use super::output_file::OutputFile;
use super::regroup::regroup;
use super::stage_map_outputs::StageMapOutputs;
use super::{Fetched, MapSet, Segment, Tuning};
use crate::disk::{JobAccount, Reclaimable, SpareRoom};
use crate::results::MapFile;

/// One map attempt's output file, and whose it is.
pub struct MapOutput {
    pub stage: StageId,
    pub map: u32,
    pub attempt: AttemptId,
    pub shuffle_token: Secret,
    pub account: Arc<JobAccount>,
    pub sorted: MapFile,
    /// The size of the stage's output if all its maps are like this one.
    pub expected_stage_bytes: u64,
}

/// The owners of files that are no longer needed. Dropping them deletes the files, which can be slow.
pub type Unwanted = Vec<Box<dyn Send>>;

/// All the shuffle data on this worker. An attempt's output is served only once the coordinator has said that it won.
pub struct MapOutputs {
    pub tuning: Tuning,
    pub metrics: ShuffleMetrics,
    /// Where regrouped files go.
    folder: PathBuf,
    /// No disk space may be claimed under this lock, since a claim can call [`Reclaimable::reclaim`].
    kept: Mutex<Kept>,
}

/// The shuffle's counters for Prometheus.
#[derive(Default)]
pub struct ShuffleMetrics {
    /// The reads of map output for reducers. A range that a reducer here reads in place counts as one.
    pub reads: Counter,
    pub served_bytes: Counter,
    pub regrouped_bytes: Counter,
}

#[derive(Default)]
struct Kept {
    awaiting_verdict: BTreeMap<AttemptId, MapOutput>,
    won: BTreeMap<StageId, StageMapOutputs>,
    /// What stopped reducers had fetched, by stage and partition, with the shuffle token that was used.
    fetched: BTreeMap<(StageId, u32), (Secret, Fetched)>,
    /// The stage that is being regrouped, and its disk allowance. One at a time bounds the memory and disk used.
    regrouping: Option<(StageId, Arc<SpareRoom>)>,
}

impl MapOutputs {
    pub fn new(folder: PathBuf, tuning: Tuning) -> Arc<Self> {
        Arc::new(Self { tuning, metrics: ShuffleMetrics::default(), folder, kept: Mutex::default() })
    }

    pub fn add(&self, output: MapOutput) {
        self.kept.lock().awaiting_verdict.insert(output.attempt, output);
    }

    /// The stages with winning map output or fetched segments here. They stay until the coordinator releases them.
    pub fn stages(&self) -> Vec<StageId> {
        let kept = self.kept.lock();
        let stages = kept.won.keys().chain(kept.fetched.keys().map(|(stage, _)| stage));
        stages.copied().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The size of the winning maps' output.
    pub fn bytes(&self) -> u64 {
        self.kept.lock().won.values().map(StageMapOutputs::bytes).sum()
    }

    /// Whether the next map of a stage should compress its output.
    pub fn should_compress(&self, stage: StageId) -> bool {
        self.tuning.should_compress(self.expected_bytes(stage))
    }

    /// A guess at the size of a stage's output, from the maps that have won here.
    pub fn expected_bytes(&self, stage: StageId) -> u64 {
        self.kept.lock().won.get(&stage).map_or(0, StageMapOutputs::expected_bytes)
    }

    /// Applies the coordinator's orders.
    #[must_use]
    pub fn update(
        self: &Arc<Self>,
        verdicts: &[Verdict],
        discard: &[AttemptId],
        release: &[StageId],
    ) -> Unwanted {
        let (mut kept, mut unused, mut unwanted) = (self.kept.lock(), Vec::new(), Unwanted::new());
        for verdict in verdicts {
            match kept.awaiting_verdict.remove(&verdict.attempt) {
                Some(output) if verdict.won => {
                    let stage = kept.won.entry(output.stage).or_insert_with(|| StageMapOutputs::new(&output));
                    unused.extend(stage.add(&output));
                }
                lost => unwanted.extend(lost.map(boxed)),
            }
        }
        for &attempt in discard {
            unused.extend(kept.won.values_mut().flat_map(|stage| stage.mark_damaged(attempt)));
        }
        unwanted.extend(unused.into_iter().map(boxed));
        unwanted.extend(kept.remove_stages(|stage| release.contains(&stage)));
        if !verdicts.is_empty() {
            self.start_regrouping(&mut kept);
        }
        unwanted
    }

    /// Takes out all of a job's data.
    #[must_use]
    pub fn remove_job(&self, job: JobId) -> Unwanted {
        let mut kept = self.kept.lock();
        let mut unwanted = kept.remove_stages(|stage| stage.job == job);
        unwanted.extend(kept.awaiting_verdict.extract_if(.., |_, output| output.stage.job == job).map(boxed));
        unwanted
    }

    /// One partition of each winning map but those in `except`, in the order in which they lie in their files. It blocks.
    ///
    /// To a wrong token, the stage looks as if it did not exist. The maps of a file whose index cannot be read are left out,
    /// so the reducer reports them all as missing.
    pub fn segments(
        self: &Arc<Self>,
        (stage, partition): (StageId, u32),
        token: &Secret,
        except: &MapSet,
    ) -> Vec<Segment> {
        let mut kept = self.kept.lock();
        let Some(stage) = kept.won.get_mut(&stage).filter(|it| it.shuffle_token == *token) else {
            return Vec::new();
        };
        stage.final_regroup_due = true;
        let (files, retired) = (stage.files.clone(), stage.retired.clone());
        self.start_regrouping(&mut kept);
        drop(kept);

        let is_wanted = |map, attempt| !except.contains(map) && !retired.contains(&attempt);
        let files = files.iter().filter(|file| {
            (partition as usize) < file.ends.len()
                && file.members.iter().any(|it| is_wanted(it.map, it.attempt))
        });
        let segments = files.filter_map(|file| file.segments(partition as usize, &self.metrics.reads));
        segments.flatten().filter(|it| is_wanted(it.header.map, it.header.attempt)).collect()
    }

    /// Whether this worker has output of the stage, and `token` is the stage's shuffle token.
    pub fn is_opened_by(&self, stage: StageId, token: &Secret) -> bool {
        self.kept.lock().won.get(&stage).is_some_and(|it| it.shuffle_token == *token)
    }

    /// Keeps what a reducer has fetched, for the next attempt of its task.
    pub fn keep_fetched(&self, partition: (StageId, u32), token: &Secret, mut fetched: Fetched) {
        fetched.extend(self.take_fetched(partition, token).0.into_values());
        if !fetched.0.is_empty() {
            self.kept.lock().fetched.insert(partition, (token.clone(), fetched));
        }
    }

    /// Takes out what earlier attempts of a reducer have fetched.
    pub fn take_fetched(&self, partition: (StageId, u32), token: &Secret) -> Fetched {
        let kept = self.kept.lock().fetched.remove(&partition);
        kept.filter(|(its_token, _)| its_token == token).map(|(_, fetched)| fetched).unwrap_or_default()
    }

    /// Starts a thread that regroups some files, unless one is running or none are worth it.
    fn start_regrouping(self: &Arc<Self>, kept: &mut Kept) {
        if kept.regrouping.is_some() {
            return;
        }
        let chosen = kept.won.iter_mut().find_map(|(&id, stage)| {
            stage.files_to_regroup(&self.tuning).map(|files| (id, SpareRoom::new(&stage.account), files))
        });
        let Some((stage, room, files)) = chosen else { return };
        let (outputs, its_room) = (self.clone(), room.clone());
        let thread = std::thread::Builder::new().name("regroup".into());
        if thread.spawn(move || outputs.regroup(stage, &its_room, files)).is_ok() {
            kept.regrouping = Some((stage, room));
        }
    }

    fn regroup(self: &Arc<Self>, id: StageId, room: &Arc<SpareRoom>, files: Vec<Arc<OutputFile>>) {
        let folder = ScratchFolder::unlimited(&self.folder).metered(room.clone());
        let bytes = files.iter().map(|it| it.file.size()).sum();
        let regrouped = room.check_is_ample(bytes).and_then(|()| regroup(&files, &folder));

        let mut kept = self.kept.lock();
        let unwanted = match (kept.won.get_mut(&id), regrouped) {
            (Some(stage), Ok(regrouped)) if !room.is_withdrawn() => {
                self.metrics.regrouped_bytes.inc_by(bytes);
                stage.replace(&files, regrouped)
            }
            (Some(stage), Err(failure)) => {
                tracing::info!(job = %id.job, "a stage's map output stays as it is: {failure}");
                stage.may_regroup = false;
                Vec::new()
            }
            (_, regrouped) => regrouped.into_iter().map(Arc::new).collect(),
        };
        drop(kept);
        // Delete the redundant copy before clearing `regrouping`, which is what keeps claims on a full disk waiting.
        drop((unwanted, files));
        let mut kept = self.kept.lock();
        kept.regrouping = None;
        self.start_regrouping(&mut kept);
    }

    #[cfg(test)]
    pub(super) fn is_regrouping(&self) -> bool {
        self.kept.lock().regrouping.is_some()
    }
}

/// Fetched segments can be fetched again, and map output need not be regrouped.
impl Reclaimable for MapOutputs {
    fn reclaim(&self) -> bool {
        let mut kept = self.kept.lock();
        let fetched = std::mem::take(&mut kept.fetched);
        let is_regrouping = kept.regrouping.as_ref().inspect(|(_, room)| room.withdraw()).is_some();
        drop(kept);
        is_regrouping || !fetched.is_empty()
    }
}

impl Kept {
    fn remove_stages(&mut self, is_removed: impl Fn(StageId) -> bool) -> Unwanted {
        if let Some((_, room)) = self.regrouping.as_ref().filter(|(stage, _)| is_removed(*stage)) {
            room.withdraw();
        }
        let won = self.won.extract_if(.., |stage, _| is_removed(*stage)).map(boxed);
        won.chain(self.fetched.extract_if(.., |(stage, _), _| is_removed(*stage)).map(boxed)).collect()
    }
}

fn boxed(unwanted: impl Send + 'static) -> Box<dyn Send> {
    Box::new(unwanted)
}
