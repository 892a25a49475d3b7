//! What a user asks for: the `spec` part of a submission, or a `--spec` file.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::filter::Comparison;
use crate::format::{Compression, InputFormat, OutputFormat};
use crate::ids::Digest;
use crate::units::{Size, Span};

/// The name of the input that `--input` gives.
pub const MAIN_INPUT: &str = "main";

/// What a job is to read, write and use. Every field has a default, but a job needs an input and an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// A name to show. By default the job's own, or else that of the uploaded file.
    pub name: Option<String>,
    /// A component that is stored already. A submission that uploads one leaves this out.
    pub component: Option<Digest>,
    /// Plain WASI commands to run in place of a component.
    pub streaming: Option<Streaming>,
    /// The parameters that the job's code reads, by name.
    pub params: BTreeMap<String, String>,
    /// Side files, which every task can read whole: the name that the job uses, and a path.
    pub files: BTreeMap<String, String>,

    /// The main input: files, folders or globs.
    pub input: Vec<String>,
    /// The main input's format, in place of the one that the job asks for.
    pub input_format: Option<InputFormat>,
    /// The input's text encoding, as a WHATWG label. Without one, bytes pass unchanged.
    pub encoding: Option<String>,
    /// The comparisons that a row of the main input must pass to reach the job.
    #[serde(rename = "where")]
    pub filter: Vec<Comparison>,
    /// Further inputs, by the names that the job uses.
    pub named_inputs: BTreeMap<String, NamedInput>,
    /// Read only this many records of each input, to try a job out.
    pub first: Option<u64>,
    /// Fail if none of the inputs has a file.
    pub require_input: bool,
    /// How many bad records the whole job may skip.
    pub skip_bad_records: u64,

    /// How much one map reads. By default it follows from the input's size, or on HDFS from the block size.
    pub split_size: Option<Size>,
    /// A lower bound on the split size. It wins over the upper one.
    pub min_split_size: Option<Size>,
    /// An upper bound on the split size.
    pub max_split_size: Option<Size>,
    /// Whether one map may read several small files.
    pub pack_small_files: bool,

    /// The folder that the output is published in. With `plan_only` it may be left out.
    pub output: String,
    /// The output's format, in place of the one that the job asks for.
    pub output_format: Option<OutputFormat>,
    /// How output files are compressed.
    pub compress: Compression,
    /// Replace an earlier job's output, once the new output is complete.
    pub overwrite: bool,
    /// Replace only the `name=value` folders that the job writes, and keep the rest of the table in `output`.
    pub overwrite_partitions: bool,
    /// Reuse the last incremental run's results for tasks whose inputs are unchanged, and replace its output.
    pub incremental: bool,
    /// Lets `overwrite`, `overwrite_partitions` and `incremental` replace records even if an input has no files.
    pub allow_empty_overwrite: bool,

    /// The number of reducers for each stage that does not set its own. By default it follows from the input's size.
    pub reducers: Option<u32>,
    /// The memory of each container, for the guest and the host's buffers together.
    pub memory: Size,
    /// Lowers the share of `memory` that is used for sorting and merging.
    pub sort_buffer: Option<Size>,
    /// Among a tenant's jobs, those with a higher priority go first.
    pub priority: i32,
    /// Whether a slow task may get a second attempt beside the first.
    pub speculation: bool,
    /// What the job may use, up to the operator's ceilings.
    pub limits: Limits,

    /// Seeds the guest's random bytes and the sampling for total order.
    pub seed: u64,
    /// What the guest's clock reads. By default, the time of submission.
    #[serde(deserialize_with = "crate::rfc3339::optional")]
    pub start_time: Option<DateTime<Utc>>,
    /// Names and values that are copied to the job's usage record.
    pub labels: BTreeMap<String, String>,
    /// Work out the stages, splits and reducers, check the inputs' columns, and run nothing.
    pub plan_only: bool,
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            name: None,
            component: None,
            streaming: None,
            params: BTreeMap::new(),
            files: BTreeMap::new(),
            input: Vec::new(),
            input_format: None,
            encoding: None,
            filter: Vec::new(),
            named_inputs: BTreeMap::new(),
            first: None,
            require_input: false,
            skip_bad_records: 0,
            split_size: None,
            min_split_size: None,
            max_split_size: None,
            pack_small_files: true,
            output: String::new(),
            output_format: None,
            compress: Compression::None,
            overwrite: false,
            overwrite_partitions: false,
            incremental: false,
            allow_empty_overwrite: false,
            reducers: None,
            memory: Size::mib(512),
            sort_buffer: None,
            priority: 0,
            speculation: true,
            limits: Limits::default(),
            seed: 0,
            start_time: None,
            labels: BTreeMap::new(),
            plan_only: false,
        }
    }
}

impl JobSpec {
    /// The smallest container. Less would leave no room for a guest and its buffers.
    pub const MIN_MEMORY: Size = Size::mib(32);

    /// The digests of all that the job runs. None if one is missing, or if the spec has both `component` and
    /// `streaming`.
    pub fn components(&self) -> Option<Vec<Digest>> {
        match (self.component, &self.streaming) {
            (Some(component), None) => Some(vec![component]),
            (None, Some(Streaming { mapper, combiner, reducer })) => {
                std::iter::once(mapper).chain(combiner).chain(reducer).map(|it| it.component).collect()
            }
            _ => None,
        }
    }

    /// Divides a container's memory: 1/2 for the guest, 3/8 for sorting, and 1/8 for I/O.
    pub fn memory_shares(&self) -> MemoryShares {
        let eighth = self.memory.0 / 8;
        MemoryShares { guest: Size(4 * eighth), sort: Size(3 * eighth), io: Size(eighth) }
    }

    /// The largest record or pair. On its way to the guest a record is held three times (as read, in its batch, and as
    /// handed over), and all three fit in the share for I/O.
    pub fn max_record_bytes(&self) -> Size {
        self.limits.record_bytes.min(Size(self.memory_shares().io.0 / 3))
    }

    /// The most that a decompressor may hold: a long window, or a large block. It is taken from the share for sorting.
    pub fn max_decompressor_bytes(&self) -> Size {
        Size(self.memory.0 / 4)
    }

    /// What one record may grow to as it is converted to or from a file's format.
    pub fn max_converted_bytes(&self) -> Size {
        Size(self.memory.0 / 4).min(Size::gib(1))
    }
}

/// How a container's memory is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryShares {
    /// The guest's memories and tables.
    pub guest: Size,
    /// A mapper's sort buffer, or a reducer's fetched and merging runs.
    pub sort: Size,
    /// Reading ahead, batches in flight, and output that is not yet written.
    pub io: Size,
}

/// An input besides the main one, such as the other side of a join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamedInput {
    /// Files, folders or globs.
    pub paths: Vec<String>,
    /// The format, in place of the one that the job asks for.
    pub format: Option<InputFormat>,
    /// The text encoding, as a WHATWG label. Without one, bytes pass unchanged.
    pub encoding: Option<String>,
    /// The comparisons that a row must pass to reach the job.
    #[serde(rename = "where")]
    pub filter: Vec<Comparison>,
}

/// A job in the manner of Hadoop Streaming. With no reducer it is map-only, unless `reducers` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Streaming {
    /// The command that reads the input's records as lines.
    pub mapper: StreamingCommand,
    /// A command that shortens a mapper's sorted output before the shuffle.
    pub combiner: Option<StreamingCommand>,
    /// The command that reads a partition's lines, sorted by key.
    pub reducer: Option<StreamingCommand>,
}

/// A WASI command of a streaming job, which reads standard input and writes standard output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Command)]
pub struct StreamingCommand {
    /// A command that is stored already. A submission that uploads one leaves this out.
    pub component: Option<Digest>,
    /// Its command-line arguments.
    pub args: Vec<String>,
}

/// What a job may use. A job sets these up to the operator's ceilings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// CPU time of one attempt.
    pub cpu_time: Span,
    /// How long an attempt may go without reading or writing a batch.
    pub stall_time: Span,
    /// What one attempt may keep on its worker's disk.
    pub scratch_bytes: Size,
    /// The size of the whole job's output.
    pub output_bytes: Size,
    /// The size of one record or pair. It is also limited to a 24th of `memory`.
    pub record_bytes: Size,
    /// The size of one attempt's log. The middle of a longer log is dropped.
    pub log_bytes: Size,
    /// The number of counters that the job's own code keeps.
    pub counters: u32,
    /// The number of named outputs that the job writes to.
    pub named_outputs: u32,
    /// The number of `name=value` folders that one task writes to.
    pub output_folders: u32,
    /// The number of files that the whole job writes to named outputs and `name=value` folders.
    pub output_files: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cpu_time: Span::seconds(6 * 3600),
            stall_time: Span::seconds(60),
            scratch_bytes: Size::gib(256),
            output_bytes: Size::gib(100 << 10),
            record_bytes: Size::mib(256),
            log_bytes: Size::kib(64),
            counters: 1000,
            named_outputs: 100,
            output_folders: 10_000,
            output_files: 100_000,
        }
    }
}

/// One of the limits on a job or on compiling it, so that an error can name the setting that raises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// A container's memory, or the guest's share of it.
    Memory,
    /// The CPU time of one attempt.
    CpuTime,
    /// The time that an attempt goes without reading or writing a batch.
    StallTime,
    /// What one attempt keeps on its worker's disk.
    ScratchBytes,
    /// The size of the job's output, or its tenant's quota of stored bytes.
    OutputBytes,
    /// The size of one record or pair.
    RecordBytes,
    /// The number of the job's own counters.
    Counters,
    /// The number of named outputs.
    NamedOutputs,
    /// The number of `name=value` folders that one task writes to.
    OutputFolders,
    /// The number of files in the job's named outputs and `name=value` folders.
    OutputFiles,
    /// The number of bad records that the job skips.
    SkipBadRecords,
    /// The time that compiling the component takes.
    CompileTime,
    /// The memory that compiling the component takes.
    CompileMemory,
}

impl Limit {
    /// How to raise the limit, worded to follow "raise it with".
    pub fn setting(self) -> &'static str {
        match self {
            Self::Memory => "--memory",
            Self::CpuTime => "--limit cpu_time=TIME",
            Self::StallTime => "--limit stall_time=TIME",
            Self::ScratchBytes => "--limit scratch_bytes=SIZE",
            Self::OutputBytes => "--limit output_bytes=SIZE",
            Self::RecordBytes => "--limit record_bytes=SIZE, and --memory, of which it gets a 24th at most",
            Self::Counters => "--limit counters=N",
            Self::NamedOutputs => "--limit named_outputs=N",
            Self::OutputFolders => "--limit output_folders=N",
            Self::OutputFiles => "--limit output_files=N",
            Self::SkipBadRecords => "--skip-bad-records",
            Self::CompileTime => "the worker's --compile-time",
            Self::CompileMemory => "the worker's --compile-memory",
        }
    }
}
