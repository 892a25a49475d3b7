//! The conversation between a worker and the coordinator, in MessagePack with named fields.
//!
//! A worker sends its whole state in a [`Poll`], and the [`Orders`] that answer it say how that state
//! differs from what the coordinator wants. So a message that is lost, late or repeated does no harm:
//! the next exchange says the same again. The coordinator holds a poll until it has orders or a
//! heartbeat is due. A worker with news polls again at once, and then ignores the answer to its
//! earlier poll, which the coordinator sends empty.
//!
//! Both sides state an [`Epoch`]. A coordinator answers a poll of another epoch with its own epoch and no orders. The
//! worker then follows that epoch if it is newer, and polls again with a [`Claim`] for each attempt that it has.

use std::cmp::Ordering;
use std::ops::{Add, Sub};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use url::Url;
use utoipa::ToSchema;

use crate::column::{StoredColumn, TableReport};
use crate::counters::Counters;
use crate::description::Description;
use crate::failure::{Failure, Result};
use crate::graph::Sizes;
use crate::ids::{AttemptId, Digest, JobId, StageId, TaskId, TenantName, WorkerId};
use crate::plan::Split;
use crate::secret::Secret;
use crate::spec::JobSpec;
use crate::store::{InputFile, StagedFile, StoreConfig};
use crate::units::{Size, Span};

/// The version of this protocol. A worker and its coordinator must have the same.
pub const VERSION: u32 = 5;
/// The header in which a worker sends its [`VERSION`].
pub const VERSION_HEADER: &str = "shufflebox-worker-protocol";

/// Cores and memory: what a worker has, or what a container takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    /// Whole CPU cores.
    pub cores: u32,
    /// Memory in bytes.
    pub memory: Size,
}

impl Resources {
    /// Whether `other` fits within these.
    pub fn holds(self, other: Self) -> bool {
        other.cores <= self.cores && other.memory <= self.memory
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let memory = Size(self.memory.0.saturating_add(other.memory.0));
        Self { cores: self.cores.saturating_add(other.cores), memory }
    }
}

/// Subtracts each resource, stopping at zero.
impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let memory = Size(self.memory.0.saturating_sub(other.memory.0));
        Self { cores: self.cores.saturating_sub(other.cores), memory }
    }
}

/// What isolates a worker's runners, the processes that run tenants' code, from the rest of their machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    /// Nothing: the worker was started with `--unconfined`.
    #[default]
    None,
    /// A seccomp filter, on a kernel without Landlock.
    Seccomp,
    /// A seccomp filter, and Landlock behind it.
    SeccompAndLandlock,
}

impl std::fmt::Display for Confinement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Seccomp => "seccomp",
            Self::SeccompAndLandlock => "seccomp and Landlock",
        })
    }
}

/// One coordinator's time as the leader, from its start or takeover until it stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Identifies the journal, so successive coordinators share it. A new or restored journal gets a new value.
    pub history: u64,
    /// Higher for each of those coordinators than for the one before. The first has 1.
    pub boot: u32,
}

/// How a worker treats a coordinator, given that coordinator's epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochRelation {
    /// It is the coordinator that the worker follows. Obey it.
    Same,
    /// It has taken over. Follow it, and claim the attempts that are here.
    Successor,
    /// It has been replaced, and may not know. Refuse its orders.
    Deposed,
    /// It has another journal history, and may reuse attempt ids. Drop all attempts and data, and then follow it.
    Unrelated,
}

impl Epoch {
    /// What a worker that follows this epoch makes of `other`.
    pub fn relation_to(self, other: Self) -> EpochRelation {
        match other.boot.cmp(&self.boot) {
            _ if other.history != self.history => EpochRelation::Unrelated,
            Ordering::Equal => EpochRelation::Same,
            Ordering::Greater => EpochRelation::Successor,
            Ordering::Less => EpochRelation::Deposed,
        }
    }
}

/// A worker's whole state. It is also the worker's heartbeat, and its request for orders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    /// The sender. Its first poll joins it to the cluster.
    pub worker: WorkerId,
    /// Rises with each poll, so that a late one can be ignored.
    pub sequence: u64,
    /// The epoch that it follows, which is the default until a coordinator has answered.
    pub epoch: Epoch,
    /// Where other workers fetch its map output.
    pub url: Url,
    /// All that it offers to containers.
    pub capacity: Resources,
    /// What confines its runners.
    pub confinement: Confinement,
    /// Whether its certificate fails to cover the host in `url`, so that it must get no tasks.
    pub bad_certificate: bool,
    /// Whether it takes no new work, and leaves once it runs and holds nothing.
    pub draining: bool,
    /// Whether this is its last poll: it has stopped, and whatever it had is gone.
    pub leaving: bool,
    /// Every attempt that still occupies a container, even one that was told to stop.
    pub running: Vec<Running>,
    /// The reports of attempts that have ended. Each is repeated until its [`Verdict`] comes.
    pub finished: Vec<Report>,
    /// A claim for each attempt in `running` and `finished` that an earlier epoch started, unless it was told to stop.
    pub claims: Vec<Claim>,
    /// The stages whose map output it keeps.
    pub holding: Vec<StageId>,
    /// The jobs whose data it has evicted from its disk. Repeated until a poll is answered.
    #[serde(default)]
    pub evicted: Vec<Eviction>,
}

/// What a coordinator needs to know to adopt an attempt that an earlier one started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// The attempt's id.
    pub attempt: AttemptId,
    /// The job that it belongs to.
    pub job: JobId,
    /// The task that it runs.
    pub task: TaskId,
    /// How long it has run so far, or ran in all if it has finished.
    pub ran_for: Span,
}

/// A job that took the most of a worker's full disk. The worker has deleted its data, and the job must fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    /// The job, which need not have an attempt running on the worker.
    pub job: JobId,
    /// What the job fails with.
    pub failure: Box<Failure>,
}

/// The progress of an attempt that occupies a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    /// The attempt's id.
    pub attempt: AttemptId,
    /// What it takes of the worker's capacity.
    pub container: Resources,
    /// The part of its work that is done, from 0 to 1.
    pub progress: f32,
    /// Whether it is a reducer that is still fetching map output from other workers.
    pub fetching: bool,
    /// What it has written for the output folder so far, which counts towards its tenant's quota.
    pub written_bytes: u64,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The attempt's id.
    pub attempt: AttemptId,
    /// Its result, or why it failed.
    pub outcome: Result<Done>,
    /// The CPU time that it used.
    pub cpu_time: Span,
    /// What the guest logged, within the job's `log_bytes`.
    pub log: String,
}

/// The result of an attempt that succeeded. The kind matches its [`Work`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Done {
    /// The component's description of itself.
    Described(Box<Description>),
    /// The keys that a sample task drew.
    Sampled(Sample),
    /// What a map or a reduce task wrote.
    Ran(Box<TaskResult>),
    /// The replay pack is in the tenant's home.
    Packed,
    /// What an inspect task found in the inputs' files.
    Inspected(Box<Inspection>),
}

impl Done {
    /// What the task learned as it ran. None for the kinds of task that are never reused.
    pub fn observed(&self) -> Option<&Observed> {
        match self {
            Self::Sampled(sample) => Some(&sample.observed),
            Self::Ran(result) => Some(&result.observed),
            Self::Described(_) | Self::Packed | Self::Inspected(_) => None,
        }
    }

    /// The result of a map or a reduce task.
    pub fn task_result(&self) -> Option<&TaskResult> {
        if let Self::Ran(result) = self { Some(result) } else { None }
    }
}

/// What a task of an incremental job has learned as it ran, beyond what it was given. A later run can reuse its result
/// only if it would learn the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// The job's start time, if the task read the clock.
    pub start_time: Option<DateTime<Utc>>,
    /// Its own index, if it asked for that.
    pub index: Option<u32>,
    /// The job's sizes, if it asked for them.
    pub sizes: Option<Sizes>,
    /// For a reducer, a hash of the runs that it fetched.
    pub partition: Option<Digest>,
    /// For a reducer, the [`Shuffle::digest`] of the maps that those runs came from.
    pub shuffle: Option<u64>,
}

/// What an inspect task found. If the files do not fit the job, the task fails instead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    /// The columns of the input that an output inherits its columns from, if there is one.
    pub passed_columns: Vec<StoredColumn>,
    /// Problems that were found, but that are not certain to fail the job.
    pub warnings: Vec<String>,
}

/// Keys that a sample task drew evenly from its mapper's output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The drawn keys, in the encoding that keeps their order.
    pub keys: Vec<ByteBuf>,
    /// How many pairs the mapper emitted, which gives each drawn key its weight.
    pub emitted: u64,
    /// What the task learned as it ran.
    #[serde(default)]
    pub observed: Box<Observed>,
}

/// What a map or a reduce task wrote and counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    /// The task's own counters.
    #[serde(serialize_with = "Counters::serialize_sparsely")]
    pub counters: Counters,
    /// A hash of a map's output for the shuffle, which every attempt of the task must repeat. For other tasks it is
    /// 0.
    pub digest: u64,
    /// The files that it staged for the job's output folder.
    pub files: Vec<StagedFile>,
    /// The file that it staged for later stages, in the `pairs` format.
    #[serde(rename = "handover")]
    pub stage_output: Option<StagedFile>,
    /// What a map found out about the columns of the tables that it read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tables: TableReport,
    /// A reducer's first and last keys and a few others, in order, if its stage has strict keys and is in total order
    /// over several reducers. The coordinator checks them against the other reducers'.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edge_keys: Vec<ByteBuf>,
    /// In an incremental job, the copy of a map's output for the shuffle that it staged for later runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub map_output: Option<StagedFile>,
    /// What the task learned as it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: Observed,
    /// Whether the task did not run, because an earlier run had this result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_reused: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl TaskResult {
    /// Every file that the task wrote to the output's store, whatever it is for.
    pub fn all_files(&self) -> impl Iterator<Item = &StagedFile> {
        self.files.iter().chain(&self.stage_output).chain(&self.map_output)
    }
}

/// The answer to a [`Poll`]: what the worker must change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// The epoch of the coordinator that gives them.
    pub epoch: Epoch,
    /// The answers to its reports. They are carried out before `start`.
    pub verdicts: Vec<Verdict>,
    /// The attempts to start.
    pub start: Vec<Assignment>,
    /// The running attempts to stop.
    pub stop: Vec<AttemptId>,
    /// The attempts whose map output was found damaged, and is to be deleted. If this order is lost, the next reducer
    /// to read that output reports it again.
    pub discard: Vec<AttemptId>,
    /// The stages whose map output is no longer needed.
    pub release: Vec<StageId>,
}

impl Orders {
    /// Orders to change nothing.
    pub fn none(epoch: Epoch) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Whether they change nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::none(self.epoch)
    }
}

/// The answer to a report. A worker serves a map's output only once it has won.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// The attempt that was reported.
    pub attempt: AttemptId,
    /// Whether its result is the task's. If not, the worker removes what it wrote.
    pub won: bool,
}

/// An order to start one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The new attempt's id.
    pub attempt: AttemptId,
    /// The job that it belongs to.
    pub job: JobId,
    /// The task that it runs.
    pub task: TaskId,
    /// What it takes of the worker's capacity.
    pub container: Resources,
    /// The token that gives access to the job's plan, components and home, until the attempt ends.
    pub token: Secret,
    /// What it is to do.
    pub work: Work,
    /// Results of earlier runs that may spare it the work. A map restores its output from one, and a reducer takes one
    /// that was made from the partition that it has fetched.
    #[serde(default)]
    pub kept: Vec<TaskResult>,
}

/// What an attempt is to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Ask the component for its description. The job may have no plan yet, so this carries what is needed.
    Describe {
        /// The tenant whose cache of compiled code to use.
        tenant: TenantName,
        /// The job's spec, which names its components and parameters.
        spec: Arc<JobSpec>,
        /// The sizes from which the job may choose its stages.
        sizes: Arc<Sizes>,
    },
    /// Read the columns of these files, and for a job that is only planned, their first rows. No guest runs.
    Inspect(Arc<Vec<InspectedInput>>),
    /// Run the mapper on a sample of the input, and draw keys from its output.
    Sample(Arc<Split>),
    /// Run the mapper on a split.
    Map(Arc<Split>),
    /// Fetch one partition of every map's output, and reduce it. It starts only when every map has won. A reducer never
    /// waits for lost map output: it reports a fetch failure, and those have their own, higher retry limit.
    Reduce(Arc<Shuffle>),
    /// Run nothing, but write all that a task would read to one file, from which it can be replayed.
    Pack {
        /// What the task would do.
        work: Box<Work>,
        /// The store of the tenant's home.
        store: StoreConfig,
        /// Where in that store the file goes.
        path: String,
    },
}

/// The files of one input that an inspect task looks into.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InspectedInput {
    /// The input's name.
    pub name: String,
    /// Its files, or if it has very many, some that are spread evenly over it.
    pub files: Vec<InputFile>,
    /// How many files it has in all.
    pub file_count: usize,
}

impl InspectedInput {
    /// The most files of one input that are opened.
    pub const MAX_FILES: usize = 1000;

    /// The indexes of at most `most` of `count` items, evenly spread from the first to the last.
    pub fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
        let chosen = count.min(most);
        (0..chosen).map(move |index| index * (count - 1) / (chosen - 1).max(1))
    }
}

/// What a reducer is told of its stage's map output. Its size does not grow with the job or the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    /// The version of the [`SourceList`](crate::sources::SourceList) that says which workers have the map output.
    pub sources_version: u64,
    /// The number of map tasks. A reducer must find each of them exactly once.
    pub maps: u32,
    /// The wrapping sum of [`Shuffle::digest_term`] over all maps.
    pub digest: u64,
    /// How long a source may stay silent.
    pub timeout: Span,
}

impl Shuffle {
    /// One map's term of [`Shuffle::digest`]. The odd factor ties a digest to its map, and loses none of its bits.
    pub fn digest_term(map: u32, digest: u64) -> u64 {
        digest.wrapping_mul(2 * u64::from(map) + 1)
    }
}

/// A worker from which reducers fetch map output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShuffleSource {
    /// Its id, which a failed fetch is reported with.
    pub worker: WorkerId,
    /// Where it serves map output.
    pub url: Url,
}
