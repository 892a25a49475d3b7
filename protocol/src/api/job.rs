//! What the coordinator reports about jobs, workers and how tenants share them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::counters::Counters;
use crate::description::Partitioner;
use crate::failure::Failure;
use crate::ids::{AttemptId, JobId, Phase, TaskId, TenantName, WorkerId};
use crate::work::{Confinement, Resources};

/// Where a job is in its life. The last three states are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// It is accepted, and has not started.
    Queued,
    /// It has started, and has not finished publishing or cleaning up.
    Running,
    /// Its output is published.
    Succeeded,
    /// It ended with a `failure`.
    Failed,
    /// It was cancelled before its commit began.
    Cancelled,
}

impl JobState {
    /// The state as the API writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether the state is final.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// A job's state and progress. Its size does not depend on the number of tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    /// The id that the coordinator gave it at submission.
    pub id: JobId,
    /// The tenant that submitted it.
    pub tenant: TenantName,
    /// The spec's name, or else the job's own, or else that of the uploaded file.
    pub name: Option<String>,
    /// Whether it waits, runs or has ended, and how.
    pub state: JobState,
    /// What the job is waiting for, while none of its tasks runs.
    pub waiting_for: Option<String>,
    /// Whether a worker is loading its component to ask for its stages. The first time, that means compiling it.
    #[serde(default)]
    pub compiling: bool,
    /// Whether it is only planned, so that it runs no map and writes no output, even when it succeeds.
    #[serde(default)]
    pub plan_only: bool,
    /// Its output folder, as the spec gave it.
    pub output: String,
    /// When the coordinator accepted it.
    pub submitted_at: DateTime<Utc>,
    /// When its first attempt started.
    pub started_at: Option<DateTime<Utc>>,
    /// When it reached a final state.
    pub finished_at: Option<DateTime<Utc>>,
    /// Its stages in order. Empty until a worker has asked the component for them.
    pub stages: Vec<StageStatus>,
    /// The totals of all its stages.
    pub counters: Counters,
    /// Why it failed, if it did.
    pub failure: Option<Failure>,
    /// Problems that the user should know of, but that do not fail the job.
    pub warnings: Vec<String>,
    /// Settings that a finished job's counters suggest changing.
    pub advice: Vec<String>,
}

/// The plan and progress of one stage: a map, and perhaps a shuffle and a reduce.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StageStatus {
    /// The name that the job gave the stage, if any.
    pub name: Option<String>,
    /// The names of the inputs that it reads.
    pub inputs: Vec<String>,
    /// The indexes of the earlier stages that it reads as records.
    #[serde(default)]
    pub reads: Vec<u32>,
    /// The indexes of the earlier stages that each of its tasks gets whole, as a side file.
    #[serde(default)]
    pub broadcasts: Vec<u32>,
    /// The output that it writes, whose name is empty for the main one. Null if it writes for later stages.
    #[serde(default)]
    pub output: Option<String>,
    /// Whether the job may still change it, once the sizes of earlier stages are known.
    #[serde(default)]
    pub provisional: bool,
    /// The number of reduce tasks, or 0 if the stage is map-only.
    pub reducers: u32,
    /// Whether `reducers` is still to be chosen, from the size of what the stage reads. Until then it is 1.
    #[serde(default)]
    pub reducers_follow_size: bool,
    /// How keys are assigned to reducers.
    pub partitioner: Partitioner,
    /// Whether it has a combiner.
    pub combine: bool,
    /// The progress of each phase. Empty until the stage's splits are planned.
    pub phases: Vec<PhaseStatus>,
    /// The totals of its finished tasks, reused ones included.
    pub counters: Counters,
    /// What it reuses from earlier runs. Null unless the job is incremental and the stage has started.
    #[serde(default)]
    pub reuse: Option<ReuseStatus>,
    /// How many of its maps ran beside their input. Null unless its input is in a store that names hosts, as HDFS does.
    #[serde(default)]
    pub locality: Option<LocalityStatus>,
}

/// How many of a stage's maps ran on a host that has their input. This depends on timing, so it is kept out of the
/// counters, which are the same in every run of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LocalityStatus {
    /// The maps whose input is on known hosts.
    pub maps_with_hosts: u32,
    /// How many of those maps first finished on a host that has their input.
    pub local_maps: u32,
}

/// How many of a stage's tasks an incremental job has reused, or with `plan_only` would reuse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ReuseStatus {
    /// The reused map tasks.
    pub maps: u32,
    /// The reused reduce tasks.
    pub reducers: u32,
    /// Why the other tasks are not reused, such as "3 new files".
    pub reasons: Vec<String>,
}

/// The progress of a stage's tasks of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PhaseStatus {
    /// The kind of task.
    pub phase: Phase,
    /// How many tasks the phase has in all.
    pub tasks: u32,
    /// How many of them are running.
    pub running: u32,
    /// How many of them have finished.
    pub done: u32,
    /// The part that is done, from 0 to 1, counting the progress of running tasks.
    pub progress: f32,
}

/// Whether an attempt is running, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    /// It has a container, and has not reported yet.
    Running,
    /// It finished first, and its result is the task's.
    Won,
    /// It reported a failure.
    Failed,
    /// The coordinator stopped it, for example because it was preempted, another attempt won, or its job ended.
    Stopped,
    /// Its worker died or was cut off.
    Lost,
}

/// One attempt: one run of a task on a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptStatus {
    /// Unique among all the cluster's attempts.
    pub id: AttemptId,
    /// The task that it ran.
    pub task: TaskId,
    /// The worker that it ran on.
    pub worker: WorkerId,
    /// Whether it runs, or how it ended.
    pub state: AttemptState,
    /// Whether it was started beside a slow attempt of the same task.
    pub speculative: bool,
    /// When it was given a container.
    pub started_at: DateTime<Utc>,
    /// When it ended. Null while it runs.
    pub finished_at: Option<DateTime<Utc>>,
    /// The bytes that it read, once it has won: a map's input, or a reducer's share of the shuffle.
    pub input_bytes: u64,
    /// The records that it read, once it has won.
    pub input_records: u64,
    /// Why it failed, if it did. The text may be the guest's.
    pub failure_message: Option<String>,
}

/// The log of one attempt. The text is the guest's, so whoever shows it must escape it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptLog {
    /// The attempt that wrote it.
    pub attempt: AttemptId,
    /// The task that the attempt ran.
    pub task: TaskId,
    /// What the job logged. Past the limit `log_bytes`, the middle is left out.
    pub text: String,
}

/// A split: the part of the input that one map task reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SplitStatus {
    /// The map task.
    pub task: TaskId,
    /// The ranges of files that it reads, in order.
    pub pieces: Vec<PieceStatus>,
}

/// A byte range of one input file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PieceStatus {
    /// The file's path, as the user would write it.
    pub file: String,
    /// The offset of the range's first byte.
    pub start: u64,
    /// The range's length in bytes.
    pub length: u64,
}

/// Whether a worker is given new tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    /// It takes new tasks.
    Ready,
    /// It takes no new tasks, and leaves once nothing on it is needed.
    Draining,
    /// It kept failing tasks, and gets none for a while.
    SetAside,
    /// Its certificate does not cover the host that it advertises. It gets no tasks until the certificate is replaced.
    BadCertificate,
}

/// A worker that has joined the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerStatus {
    /// The worker's id, which changes when it restarts.
    pub id: WorkerId,
    /// Where other workers fetch its map output.
    pub url: String,
    /// Whether it takes new tasks.
    pub state: WorkerState,
    /// The total cores and memory that it offers to containers.
    pub capacity: Resources,
    /// What its running containers take.
    pub used: Resources,
    /// What confines its runners.
    pub confinement: Confinement,
}

/// A worker that is no longer in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DepartedWorker {
    /// The id that it had.
    pub id: WorkerId,
    /// Where it served map output.
    pub url: String,
    /// Whether it went silent. Otherwise it said that it was leaving.
    pub lost: bool,
    /// When the coordinator last heard from it.
    pub last_heard_at: DateTime<Utc>,
}

/// A tenant's scheduling policy. A share is a fraction of the cluster's cores or memory, whichever is larger.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Busy tenants get shares in proportion to their weights.
    pub weight: f64,
    /// While the tenant has less than this share, its tasks go first, whatever the weights.
    pub guaranteed_share: f64,
    /// The largest share that it gets, even of an idle cluster. One container is always allowed.
    pub max_share: f64,
    /// How many of its jobs run at a time. Further jobs are queued.
    pub max_running_jobs: u32,
    /// How many of its jobs may be queued. Further jobs are refused.
    pub max_queued_jobs: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            weight: 1.0,
            guaranteed_share: 0.0,
            max_share: 1.0,
            max_running_jobs: 100,
            max_queued_jobs: 1000,
        }
    }
}

impl Policy {
    /// Says which setting is out of range, if one is.
    pub fn check(&self) -> Result<(), String> {
        let problem = if !(0.001..=1e6).contains(&self.weight) {
            "weight must be from 0.001 to 1000000"
        } else if !(self.max_share > 0.0 && self.max_share <= 1.0) {
            "max_share must be above 0 and at most 1"
        } else if !(0.0..=self.max_share).contains(&self.guaranteed_share) {
            "guaranteed_share must be from 0 to max_share"
        } else if self.max_running_jobs == 0 {
            "max_running_jobs must be at least 1"
        } else {
            return Ok(());
        };
        Err(problem.into())
    }
}

/// What a tenant holds of the cluster at the moment, and what it waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TenantShare {
    /// The tenant's name.
    pub tenant: TenantName,
    /// The policy that it is scheduled by.
    pub policy: Policy,
    /// Its fraction of the cluster's cores or memory, whichever is larger.
    pub share: f64,
    /// What its running containers take.
    pub used: Resources,
    /// Its jobs in the state `running`.
    pub running_jobs: u32,
    /// Its jobs in the state `queued`, which wait for a container or for `max_running_jobs`.
    pub queued_jobs: u32,
    /// Its tasks that could start now, if there were room.
    pub pending_containers: u64,
}

/// What a finished job used, for billing. It outlasts the job's status and logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageRecord {
    /// The job's id.
    pub job: JobId,
    /// The tenant that submitted it, which may have been removed since.
    pub tenant: TenantName,
    /// The job's name, if it had one.
    pub name: Option<String>,
    /// The labels of its spec.
    pub labels: BTreeMap<String, String>,
    /// How it ended.
    pub state: JobState,
    /// When the coordinator accepted it.
    pub submitted_at: DateTime<Utc>,
    /// When it reached its final state.
    pub finished_at: DateTime<Utc>,
    /// Each container's cores times the seconds that it was held, added up over all attempts.
    pub core_seconds: f64,
    /// Each container's memory in GiB times the seconds that it was held, added up over all attempts.
    pub memory_gib_seconds: f64,
    /// The CPU time that its attempts reported.
    pub cpu_seconds: f64,
    /// The input that its winning attempts read, without the data between its stages.
    pub input_bytes: u64,
    /// The map output that its winning reducers read.
    pub shuffle_bytes: u64,
    /// The output that its winning attempts wrote.
    pub output_bytes: u64,
}
