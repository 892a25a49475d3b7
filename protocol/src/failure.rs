//! Why a task or a job failed. The kind stays typed all the way, because recovery depends on it.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{AttemptId, TaskId, WorkerId};
use crate::spec::Limit;

/// Boxed, so that a `Result` stays small on the data path.
pub type Fallible<T> = Result<T, Box<Failure>>;

/// Its text may come from a guest, so whoever shows it must escape it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub task: Option<TaskId>,
    pub place: Option<Place>,
    /// The start of the record at fault.
    pub record: Option<String>,
    /// The guest's stack.
    pub stack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FailureKind {
    /// The job's code returned an error, trapped or broke the contract.
    Guest,
    /// The upload is not a job that can run.
    Component,
    /// The spec does not fit the job or the cluster.
    Spec,
    Limit {
        limit: Limit,
    },
    /// An input is missing, malformed, or changed under the job.
    Input,
    /// The output folder cannot be used.
    Output,
    /// A store refused the request, and would again.
    StoreRefused,
    /// A store did not answer, or answered with a passing error.
    StoreUnavailable,
    /// The worker's own disk is full or failing.
    Disk,
    /// The attempt made no progress, and was not computing.
    Stalled,
    /// A reducer could not reach this worker's map output.
    SourceUnreachable {
        worker: WorkerId,
    },
    /// A reducer found this map output damaged.
    MapCorrupt {
        worker: WorkerId,
        map: u32,
        attempt: AttemptId,
    },
    /// No worker offered these maps' output to a reducer.
    MapsMissing {
        maps: Vec<u32>,
    },
    /// A map gave different output when it ran again.
    NotRepeatable,
    /// The attempt's worker died or was cut off.
    WorkerLost,
    /// The coordinator ended the attempt, or its worker is shutting down.
    Stopped,
    /// No worker can hold the job's containers.
    NoCapacity,
    /// A fault in Shufflebox itself.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Place {
    Record { file: String, offset: u64 },
    Key { key: String },
}

impl FailureKind {
    /// Its `type` in the API.
    pub fn name(&self) -> String {
        serde_json::json!(self)["type"].as_str().unwrap_or_default().into()
    }

    /// The worker whose map output could not be had.
    pub fn source(&self) -> Option<WorkerId> {
        match self {
            Self::SourceUnreachable { worker } | Self::MapCorrupt { worker, .. } => Some(*worker),
            _ => None,
        }
    }

    pub fn because(self, message: impl fmt::Display) -> Box<Failure> {
        let message = message.to_string();
        Box::new(Failure { kind: self, message, task: None, place: None, record: None, stack: None })
    }
}

impl Limit {
    /// `what` says what went past the limit, and what the limit is.
    pub fn exceeded(self, what: impl fmt::Display) -> Box<Failure> {
        FailureKind::Limit { limit: self }.because(format_args!("{what}; raise it with {}", self.setting()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record { file, offset } => write!(f, "{file}:{offset}"),
            Self::Key { key } => write!(f, "key {key}"),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(task) = self.task {
            write!(f, "task {task}: ")?;
        }
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
