//! A job's plan: what the coordinator makes of its spec and its component's description, for workers to follow.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::column::{Column, StoredColumn, TableReport};
use crate::description::Partitioner;
use crate::filter::Comparison;
use crate::format::{InputFormat, OutputFormat};
use crate::graph::{Graph, Sizes};
use crate::ids::{JobId, TenantName};
use crate::secret::Secret;
use crate::spec::JobSpec;
use crate::store::{InputFile, Location, StoreConfig};

/// The input name under which a stage reads earlier stages.
pub const PREVIOUS_STAGE: &str = "";

/// All that a stage's tasks have in common. A worker fetches it once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskContext {
    /// The job's id.
    pub job: JobId,
    /// The tenant whose components, caches and home the job uses.
    pub tenant: TenantName,
    /// The job's spec, with the digests of its components filled in.
    pub spec: JobSpec,
    /// What the guest's clock reads in every task.
    pub start_time: DateTime<Utc>,
    /// The token with which its reducers fetch map output from any worker.
    pub shuffle_token: Secret,
    /// The stores that it uses, by name, as workers reach them.
    pub stores: BTreeMap<String, StoreConfig>,
    /// Its side files, by the names that the job uses.
    pub side_files: BTreeMap<String, InputFile>,
    /// How each input is read, by name, [`PREVIOUS_STAGE`] included.
    pub inputs: BTreeMap<String, InputPlan>,
    /// Where and how its output is written.
    pub output: OutputPlan,
    /// The job's stages.
    pub stages: Vec<StagePlan>,
    /// The files of the earlier stages that this one gets as side files, by the names that the job uses.
    pub broadcasts: BTreeMap<String, Vec<InputFile>>,
    /// The sizes that the job was given when it described its stages.
    pub sizes: Sizes,
}

/// How an input's files become records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputPlan {
    /// The format of its files.
    pub format: InputFormat,
    /// The text encoding, as a WHATWG label. Without one, bytes pass unchanged.
    pub encoding: Option<String>,
    /// The columns that the job wants from a table. With none, it gets them all.
    pub columns: Vec<Column>,
    /// The columns that a job wrote, if the input is a job's output in CSV.
    #[serde(default)]
    pub written_columns: Vec<Column>,
    /// Whether a column that one file lacks may be in another. If not, its reader fails at once.
    #[serde(default)]
    pub has_several_files: bool,
    /// The union of its files' columns, if an output inherits them. A file that has other columns is refused.
    #[serde(default)]
    pub passed_columns: Vec<StoredColumn>,
    /// The comparisons that a row must pass. Each stage has its own, so they are added as a stage reads the input.
    #[serde(skip)]
    pub filter: Vec<Comparison>,
    /// How many of `columns`, at their end, are read only for the filter.
    #[serde(skip)]
    pub filter_only_columns: usize,
}

impl InputPlan {
    /// The columns that the job itself declared.
    pub fn job_columns(&self) -> &[Column] {
        &self.columns[..self.columns.len() - self.filter_only_columns]
    }
}

/// Where and how a job's pairs are written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputPlan {
    /// The output folder, which holds the job's staging folder too.
    pub folder: Location,
    /// The format of the main output, and of named outputs that the job did not declare.
    pub format: OutputFormat,
    /// The named outputs that the job declared.
    pub named: BTreeMap<String, NamedOutputPlan>,
    /// Set if some outputs inherit an input's columns.
    #[serde(default)]
    pub passing_on: Option<PassingOn>,
}

/// The outputs that need columns and declare none, and the input whose columns they take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassingOn {
    /// The input's name.
    pub input: String,
    /// The outputs' names. The main output's is empty.
    pub outputs: Vec<String>,
}

impl TaskContext {
    /// How the job's stages are connected.
    pub fn graph(&self) -> Graph<'_> {
        Graph(&self.stages)
    }

    /// The input's columns, if the output takes them. The main output's name is empty.
    pub fn passed_columns(&self, output: &str) -> Option<&[StoredColumn]> {
        let PassingOn { input, outputs } = self.output.passing_on.as_ref()?;
        outputs.iter().any(|name| name == output).then(|| &self.inputs[input].passed_columns[..])
    }
}

/// How one named output is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedOutputPlan {
    /// The format of its files.
    pub format: OutputFormat,
    /// Its columns, for the formats that are tables.
    pub columns: Vec<Column>,
}

/// One stage, with everything settled that the description and the spec left open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StagePlan {
    /// The name that the job gave it, if any.
    pub name: Option<String>,
    /// The job's own number for it.
    #[serde(default)]
    pub id: u64,
    /// The inputs that it reads besides earlier stages.
    pub inputs: Vec<String>,
    /// The earlier stages that it reads, if the job stated them. [`Graph::reads`] applies the default.
    #[serde(default)]
    pub reads: Option<Vec<u32>>,
    /// The earlier stages whose output it gets as side files, by those files' names.
    #[serde(default)]
    pub broadcasts: BTreeMap<String, u32>,
    /// The output that it writes, if the job stated one. [`Graph::output`] applies the default.
    #[serde(default)]
    pub output: Option<String>,
    /// The number of reduce tasks, or 0 if it is map-only.
    pub reducers: u32,
    /// Whether `reducers` is still to be chosen, from the size of what the stage reads when it starts. Until then it is 1.
    #[serde(default)]
    pub reducers_follow_size: bool,
    /// Whether it has a combiner.
    pub combine: bool,
    /// How its keys are assigned to reducers.
    pub partitioner: Partitioner,
    /// Whether its pairs carry an order key, which sorts the values of each key.
    pub secondary_sort: bool,
    /// Whether the job fails if its keys mix types of numbers, or text and bytes, where that would decide their order.
    #[serde(default)]
    pub strict_keys: bool,
    /// Whether its tasks' context leaves out the index and the start time, for which the job asks if it needs them.
    #[serde(default)]
    pub short_context: bool,
    /// Its output's columns: the key's fields, and then the value's.
    pub columns: Vec<Column>,
    /// The filters on its inputs, by the input's name.
    #[serde(default)]
    pub filters: BTreeMap<String, InputFilter>,
    /// The report on the files that those filters rule out by their folders, which no task reads.
    #[serde(default)]
    pub skipped: TableReport,
}

/// How one stage filters one input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputFilter {
    /// The spec's comparisons, and then the job's own.
    pub comparisons: Vec<Comparison>,
    /// The comparisons that may rule out a file by its `name=value` folders.
    pub on_folders: Vec<Comparison>,
}

/// The part of the input that one map or sample task reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    /// Ranges of files, in the order that they are read.
    pub pieces: Vec<Piece>,
    /// In an incremental job, a label that replaces the map's index in its seed and in its file names. It is unique in
    /// the stage, and stays the same when other splits come and go.
    #[serde(default)]
    pub label: Option<String>,
    /// The names or IP addresses of the hosts that hold its bytes, best first. They affect where its map runs, but
    /// never the map's output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl Split {
    /// A split with no label and no hosts.
    pub fn new(pieces: Vec<Piece>) -> Self {
        Self { pieces, label: None, hosts: Vec::new() }
    }

    /// The length of all its pieces together.
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.end - piece.start).sum()
    }
}

/// A byte range of a file. The format decides which records the range owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The input that the file belongs to: a key of [`TaskContext::inputs`].
    pub input: String,
    /// The file, as it was when the job was planned.
    pub file: InputFile,
    /// The offset of the range's first byte.
    pub start: u64,
    /// The offset after its last byte.
    pub end: u64,
    /// The task keeps one record in this many. It is above 1 only when sampling a file that must be read whole.
    pub keep_one_in: u32,
    /// When sampling Parquet, the task keeps only the rows that lie in these windows.
    #[serde(default)]
    pub windows: Option<SampleWindows>,
}

impl Piece {
    /// All the records that a range of the file owns.
    pub fn new(input: &str, file: &InputFile, range: Range<u64>) -> Self {
        let Range { start, end } = range;
        Self { input: input.into(), file: file.clone(), start, end, keep_one_in: 1, windows: None }
    }
}

/// The places in a file that are sampled. A stage's files are laid end to end and cut into strides, and each stride has
/// one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampleWindows {
    /// How many bytes the files before this one have.
    pub origin: u64,
    /// The length of a stride, in bytes.
    pub stride: u64,
    /// The length of a window, which is at most `stride`.
    pub length: u64,
    /// Decides where in its stride each window lies.
    pub seed: u64,
}

/// The sorted keys at which each range partition after the first starts. If keys repeat, there may be fewer than the
/// reducers need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boundaries(pub Vec<ByteBuf>);
