//! Why a task or a job failed. The kind stays typed all the way, because recovery depends on it.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{AttemptId, TaskId, WorkerId};
use crate::spec::Limit;

/// A result whose error is a [`Failure`]. That is boxed, so that a `Result` stays small on the data path.
pub type Result<T, E = Box<Failure>> = std::result::Result<T, E>;

/// Why a task or a job failed, and where. Its text may come from a guest, so whoever shows it must escape it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    /// The class of the cause, which decides whether the task is tried again.
    pub kind: FailureKind,
    /// The cause, for people to read.
    pub message: String,
    /// The task that failed, unless the cause lay outside any task.
    pub task: Option<TaskId>,
    /// The record or the key that the task was working on.
    pub place: Option<Place>,
    /// The start of the record at fault.
    pub record: Option<String>,
    /// The guest's stack trace.
    pub stack: Option<String>,
}

/// The class of a failure's cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FailureKind {
    /// The job's code returned an error, trapped or broke the contract.
    Guest,
    /// The upload is not a job that can run.
    Component,
    /// The spec does not fit the job or the cluster.
    Spec,
    /// The job went past one of its limits.
    Limit {
        /// The limit that it went past.
        limit: Limit,
    },
    /// An input is missing, malformed, or changed under the job.
    Input,
    /// The output folder cannot be used.
    Output,
    /// A store refused the request, and a retry would not help.
    StoreRefused,
    /// A store did not answer, or answered with a transient error.
    StoreUnavailable,
    /// A disk of the worker or of the coordinator is full or failing.
    Disk,
    /// The attempt made no progress, and was not computing.
    Stalled,
    /// The tenant's runner, the process that runs its code, crashed, hung or broke its protocol.
    Runner,
    /// A reducer could not fetch map output from another worker.
    SourceUnreachable {
        /// The worker that has the map output.
        worker: WorkerId,
    },
    /// A reducer found a map's output damaged.
    MapCorrupt {
        /// The worker that served it.
        worker: WorkerId,
        /// The map task's index.
        map: u32,
        /// The attempt that wrote it.
        attempt: AttemptId,
    },
    /// No worker offered a reducer the output of some maps.
    MapsMissing {
        /// The indexes of those map tasks.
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

/// Where in its input a task failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Place {
    /// At a record of a map's input.
    Record {
        /// The input file, as the user would write it.
        file: String,
        /// Where in the file the record is.
        offset: u64,
    },
    /// At a key of a reducer's input.
    Key {
        /// The key, as text.
        key: String,
    },
}

impl FailureKind {
    /// Its `type` in the API.
    pub fn name(&self) -> String {
        serde_json::json!(self)["type"].as_str().unwrap_or_default().into()
    }

    /// The worker whose map output could not be fetched, if that is the cause.
    pub fn source(&self) -> Option<WorkerId> {
        match self {
            Self::SourceUnreachable { worker } | Self::MapCorrupt { worker, .. } => Some(*worker),
            _ => None,
        }
    }

    /// Makes a failure of this kind, with only a message.
    pub fn because(self, message: impl fmt::Display) -> Box<Failure> {
        let message = message.to_string();
        Box::new(Failure { kind: self, message, task: None, place: None, record: None, stack: None })
    }
}

impl Limit {
    /// Makes the failure for this limit, naming the setting that raises it. `what` says what went past the limit, and
    /// its value.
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
