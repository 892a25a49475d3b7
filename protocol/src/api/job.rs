//! What the coordinator reports about jobs, workers and how tenants share them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::counters::Counters;
use crate::description::Partitioner;
use crate::failure::Failure;
use crate::ids::{AttemptId, JobId, Phase, TaskId, TenantName, WorkerId};
use crate::work::Resources;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// Its size does not depend on the number of tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    pub id: JobId,
    pub tenant: TenantName,
    pub name: Option<String>,
    pub state: JobState,
    /// Why nothing of the job is running, if that is so.
    pub waiting_for: Option<String>,
    pub output: String,
    pub submitted_at: DateTime<Utc>,
    pub started_at: Option<DateTime<Utc>>,
    pub finished_at: Option<DateTime<Utc>>,
    /// Empty until the job has been described.
    pub stages: Vec<StageStatus>,
    pub counters: Counters,
    pub failure: Option<Failure>,
    pub warnings: Vec<String>,
    /// What a finished job's counters suggest changing.
    pub advice: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StageStatus {
    pub name: Option<String>,
    pub inputs: Vec<String>,
    /// 0 if it is map-only.
    pub reducers: u32,
    pub partitioner: Partitioner,
    pub combine: bool,
    /// Empty until the stage's splits are planned.
    pub phases: Vec<PhaseStatus>,
    pub counters: Counters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PhaseStatus {
    pub phase: Phase,
    pub tasks: u32,
    pub running: u32,
    pub done: u32,
    /// From 0 to 1, with the progress of running tasks.
    pub progress: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Running,
    Won,
    Failed,
    /// Preempted, outrun by a twin, or ended with its job.
    Stopped,
    /// Its worker died or was cut off.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptStatus {
    pub id: AttemptId,
    pub task: TaskId,
    pub worker: WorkerId,
    pub state: AttemptState,
    pub speculative: bool,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// A map's input or a reducer's share of the shuffle, once it has won.
    pub input_bytes: u64,
    pub input_records: u64,
    pub failure_message: Option<String>,
}

/// The log of one attempt. The text is the guest's, so whoever shows it must escape it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptLog {
    pub attempt: AttemptId,
    pub task: TaskId,
    pub text: String,
}

/// What one map task reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SplitStatus {
    pub task: TaskId,
    pub pieces: Vec<PieceStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PieceStatus {
    pub file: String,
    pub start: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Ready,
    Draining,
    /// It kept failing tasks, and gets none for a while.
    SetAside,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerStatus {
    pub id: WorkerId,
    pub url: String,
    pub state: WorkerState,
    pub capacity: Resources,
    pub used: Resources,
}

/// A tenant's claim on the cluster. A share is its fraction of the cores or of the memory, whichever is larger.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Busy tenants get shares in proportion to their weights.
    pub weight: f64,
    /// Up to this share it goes before tenants that have theirs, whatever the weights.
    pub guaranteed_share: f64,
    /// It gets no more, even on an idle cluster. One container is always allowed.
    pub max_share: f64,
    /// Further jobs are queued.
    pub max_running_jobs: u32,
    /// Further jobs are refused.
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

/// What a tenant holds and wants at the moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TenantShare {
    pub tenant: TenantName,
    pub policy: Policy,
    pub share: f64,
    pub used: Resources,
    pub running_jobs: u32,
    pub queued_jobs: u32,
    /// Tasks that could start now, if there were room.
    pub pending_containers: u64,
}

/// What a finished job used. It outlasts the job's status and logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageRecord {
    pub job: JobId,
    pub tenant: TenantName,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub state: JobState,
    pub submitted_at: DateTime<Utc>,
    pub finished_at: DateTime<Utc>,
    /// The cores of its containers times how long it held them, for every attempt.
    pub core_seconds: f64,
    pub memory_gib_seconds: f64,
    /// How much of that time its attempts reported computing.
    pub cpu_seconds: f64,
    pub input_bytes: u64,
    pub shuffle_bytes: u64,
    pub output_bytes: u64,
}
