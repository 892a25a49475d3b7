//! What the coordinator makes of a spec and a description, for workers to follow.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::column::Column;
use crate::description::Partitioner;
use crate::format::{InputFormat, OutputFormat};
use crate::ids::{JobId, TenantName};
use crate::secret::Secret;
use crate::spec::JobSpec;
use crate::store::{InputFile, Location, StoreConfig};

/// The input name under which a stage reads the stage before it.
pub const PREVIOUS_STAGE: &str = "";

/// All that a job's tasks have in common. A worker fetches it once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobPlan {
    pub job: JobId,
    pub tenant: TenantName,
    /// With the digests of its components filled in.
    pub spec: JobSpec,
    pub start_time: DateTime<Utc>,
    /// Opens the job's map output, on every worker.
    pub shuffle_token: Secret,
    /// As workers reach them.
    pub stores: BTreeMap<String, StoreConfig>,
    pub side_files: BTreeMap<String, InputFile>,
    /// By name, `PREVIOUS_STAGE` included.
    pub inputs: BTreeMap<String, InputPlan>,
    pub output: OutputPlan,
    pub stages: Vec<StagePlan>,
}

/// How an input's files become records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputPlan {
    pub format: InputFormat,
    pub encoding: Option<String>,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputPlan {
    pub folder: Location,
    /// Of the main output, and of named outputs that the job did not declare.
    pub format: OutputFormat,
    pub named: BTreeMap<String, NamedOutputPlan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedOutputPlan {
    pub format: OutputFormat,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StagePlan {
    pub name: Option<String>,
    /// What it reads besides the stage before it.
    pub inputs: Vec<String>,
    /// 0 if it is map-only.
    pub reducers: u32,
    pub combine: bool,
    pub partitioner: Partitioner,
    pub secondary_sort: bool,
    pub columns: Vec<Column>,
}

/// What one map or sample task reads, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub pieces: Vec<Piece>,
}

impl Split {
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.end - piece.start).sum()
    }
}

/// A byte range of a file. The format decides which records the range owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// A key of `JobPlan::inputs`.
    pub input: String,
    pub file: InputFile,
    pub start: u64,
    pub end: u64,
    /// Above 1 only when sampling a file that cannot be read in windows.
    pub keep_one_in: u32,
}

/// The sorted keys at which each partition after the first starts. There may be too few, if keys repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boundaries(pub Vec<ByteBuf>);
