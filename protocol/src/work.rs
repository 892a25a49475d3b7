//! The conversation between a worker and the coordinator, in MessagePack with named fields.
//!
//! A worker sends its whole state in a [`Poll`], and the [`Orders`] that answer it say how that state
//! differs from what the coordinator wants. So a message that is lost, late or repeated does no harm:
//! the next exchange says the same again. The coordinator holds a poll until it has orders or a
//! heartbeat is due. A worker with news polls again at once, and then ignores the answer to its
//! earlier poll, which the coordinator sends empty.

use std::ops::{Add, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use url::Url;
use utoipa::ToSchema;

use crate::counters::Counters;
use crate::description::Description;
use crate::failure::Fallible;
use crate::ids::{AttemptId, JobId, StageId, TaskId, TenantName, WorkerId};
use crate::plan::Split;
use crate::secret::Secret;
use crate::spec::JobSpec;
use crate::store::{StagedFile, StoreConfig};
use crate::units::{Size, Span};

/// Travels in [`VERSION_HEADER`]. Both sides must have the same.
pub const VERSION: u32 = 1;
pub const VERSION_HEADER: &str = "shufflebox-worker-protocol";

/// What a worker has, or what a container takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    pub cores: u32,
    pub memory: Size,
}

impl Resources {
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

/// Never goes below zero.
impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let memory = Size(self.memory.0.saturating_sub(other.memory.0));
        Self { cores: self.cores.saturating_sub(other.cores), memory }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub worker: WorkerId,
    /// Rises with each poll, so that a late one can be ignored.
    pub sequence: u64,
    /// Where other workers fetch its map output.
    pub url: Url,
    pub capacity: Resources,
    /// It takes no new work, and leaves once it runs and holds nothing.
    pub draining: bool,
    /// Its last word: it has stopped, and whatever it had is gone.
    pub leaving: bool,
    /// Every attempt that still occupies a container, even one that was told to stop.
    pub running: Vec<Running>,
    /// Repeated until a verdict comes.
    pub finished: Vec<Report>,
    /// The stages whose map output it keeps.
    pub holding: Vec<StageId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub attempt: AttemptId,
    pub container: Resources,
    /// From 0 to 1.
    pub progress: f32,
    /// It is a reducer that still needs other workers.
    pub fetching: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: AttemptId,
    pub outcome: Fallible<Done>,
    pub cpu_time: Span,
    pub log: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Done {
    Described(Box<Description>),
    Sampled(Sample),
    Ran(Box<TaskResult>),
    Packed,
}

/// Keys drawn evenly from the `emitted` that a sample task saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub keys: Vec<ByteBuf>,
    pub emitted: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub counters: Counters,
    /// A hash of a map's output for the shuffle, which every attempt of the task must repeat. Else 0.
    pub digest: u64,
    /// For the job's output folder.
    pub files: Vec<StagedFile>,
    /// For the next stage, in the `pairs` format.
    pub handover: Option<StagedFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// Carried out before `start`.
    pub verdicts: Vec<Verdict>,
    pub start: Vec<Assignment>,
    pub stop: Vec<AttemptId>,
    /// Map output that was found damaged. If this is lost, the next reducer to read it says so again.
    pub discard: Vec<AttemptId>,
    pub release: Vec<StageId>,
}

/// The answer to a report. A worker serves a map's output only once it has won.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub attempt: AttemptId,
    pub won: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub job: JobId,
    pub task: TaskId,
    pub container: Resources,
    /// Opens the job's plan, components and home, until the attempt ends.
    pub token: Secret,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// The job has no plan yet, so this carries what it needs.
    Describe {
        tenant: TenantName,
        spec: Arc<JobSpec>,
    },
    Sample(Arc<Split>),
    Map(Arc<Split>),
    /// Starts only when every map has won. A reducer never waits for a lost one: it fails, at no cost to its task.
    Reduce(Arc<Shuffle>),
    /// Runs nothing, but writes all that `work` would read to one file, from which it can be replayed.
    Pack {
        work: Box<Work>,
        /// The tenant's home.
        store: StoreConfig,
        path: String,
    },
}

/// Where a stage's map output is. It grows with the number of workers, not of maps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    pub sources: Vec<Source>,
    pub maps: u32,
    /// The wrapping sum of [`Shuffle::digest_term`] over all maps.
    pub digest: u64,
    /// How long a source may stay silent.
    pub timeout: Span,
}

impl Shuffle {
    pub fn digest_term(map: u32, digest: u64) -> u64 {
        digest.wrapping_mul(2 * u64::from(map) + 1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub worker: WorkerId,
    pub url: Url,
}
