//! A component's description of itself, as `docs/contract.md` defines it.
//!
//! It comes from a guest, so the coordinator checks it before use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::column::Column;
use crate::filter::{Comparison, Operator};
use crate::format::{InputFormat, OutputFormat};

/// The version of the MessagePack maps that host and guest exchange, this description among them.
pub const CONTRACT_VERSION: u32 = 1;
/// The newest version of a description. A job gives it only if it has filters or a graph, which an older host would
/// ignore.
pub const NEWEST_DESCRIPTION_VERSION: u32 = 2;

/// What a job's `describe` export returns: its stages, and what it reads and writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// The version that a host must know to run the job, from [`CONTRACT_VERSION`] to [`NEWEST_DESCRIPTION_VERSION`].
    pub version: u32,
    /// The job's name, unless its spec gives another.
    pub name: Option<String>,
    /// Its stages. Each comes after all that it reads.
    pub stages: Vec<StageDescription>,
    /// How many of the last stages are only a guess. The job is described again once all the others are complete.
    pub provisional: u32,
    /// How it reads each input, by the input's name.
    pub inputs: BTreeMap<String, InputDescription>,
    /// Its main output.
    pub output: OutputDescription,
    /// The named outputs that it declares. It may write to others too.
    pub outputs: BTreeMap<String, OutputDescription>,
    /// The names of the side files that it cannot run without.
    pub side_files: Vec<String>,
    /// Whether the context that its tasks are given leaves out the task's index and the start time.
    pub short_context: bool,
}

/// One stage, as the job describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageDescription {
    /// A name to show in the job's status.
    pub name: Option<String>,
    /// An id that the job chooses, to recognize the stage in [`Sizes`](crate::graph::Sizes).
    pub id: u64,
    /// The earlier stages whose output it reads as records. By default the stage before it.
    pub reads: Option<Vec<u32>>,
    /// The earlier stages whose output it gets as side files, by those files' names.
    pub broadcasts: BTreeMap<String, u32>,
    /// The output that it writes, whose name is empty for the main one. By default the last stage writes the main
    /// output, and the others write for later stages.
    pub output: Option<String>,
    /// The inputs that it reads besides earlier stages. By default the first stage reads all that no other
    /// names, and later stages none.
    pub inputs: Option<Vec<String>>,
    /// Whether it shuffles and reduces.
    pub reduce: bool,
    /// Whether it has a combiner.
    pub combine: bool,
    /// How its keys are assigned to reducers.
    pub partitioner: Partitioner,
    /// Whether its pairs carry an order key, which sorts the values of each key.
    pub secondary_sort: bool,
    /// Whether the job fails if its keys mix types of numbers, or text and bytes, where that would decide their order.
    pub strict_keys: bool,
    /// A fixed number of reducers, which overrides the spec's.
    pub reducers: Option<u32>,
    /// Its output's columns: the key's fields, and then the value's.
    pub columns: Vec<Column>,
    /// The comparisons that a row must pass to reach its mapper, by the name of the row's input.
    pub filters: BTreeMap<String, Vec<ComparisonDescription>>,
}

/// A [`Comparison`] in its three parts, so that a job need not quote its constant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComparisonDescription {
    /// The name of a column, or of a `name=value` folder.
    pub column: String,
    /// How the column's value must compare with the constant.
    pub operator: Operator,
    /// The constant, as text.
    pub value: String,
}

impl From<&ComparisonDescription> for Comparison {
    fn from(described: &ComparisonDescription) -> Self {
        Self::new(&described.column, described.operator, &described.value)
    }
}

/// How a stage assigns keys to reducers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Partitioner {
    /// By a hash of the key.
    #[default]
    Hash,
    /// The job's code chooses a partition for each pair.
    Own,
    /// By sampled ranges of keys, so that the output is in total order.
    Range,
}

/// How a job wants to read one of its inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputDescription {
    /// The format, unless the spec gives another.
    pub format: Option<InputFormat>,
    /// The columns that the job wants from a table. With none, it gets them all.
    pub columns: Vec<Column>,
    /// Whether the job reads a table, though it may give neither a format nor columns.
    pub rows: bool,
}

/// How a job wants to write one of its outputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputDescription {
    /// The format, unless the spec gives another.
    pub format: Option<OutputFormat>,
    /// The columns, for the formats that are tables.
    pub columns: Vec<Column>,
}
