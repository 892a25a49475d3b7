//! What a user asks for: the `spec` part of a submission, or a `--spec` file.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::{Compression, InputFormat, OutputFormat};
use crate::ids::Digest;
use crate::units::{Size, Span};

/// The name of the input that `--input` gives.
pub const MAIN_INPUT: &str = "main";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    pub name: Option<String>,
    /// A component that is stored already. A submission that uploads one leaves this out.
    pub component: Option<Digest>,
    /// Plain WASI commands to run in place of a component.
    pub streaming: Option<Streaming>,
    pub params: BTreeMap<String, String>,
    /// Side files: the name that the job uses, and a path.
    pub files: BTreeMap<String, String>,

    /// Files, folders or globs.
    pub input: Vec<String>,
    pub input_format: Option<InputFormat>,
    /// The input's text encoding, as a WHATWG label. Without one, bytes pass unchanged.
    pub encoding: Option<String>,
    pub named_inputs: BTreeMap<String, NamedInput>,
    /// Fail if there are no input files.
    pub require_input: bool,
    /// How many bad records the whole job may skip.
    pub skip_bad_records: u64,

    /// The block size in `max(min, min(max, block))`.
    pub split_size: Option<Size>,
    pub min_split_size: Option<Size>,
    pub max_split_size: Option<Size>,
    pub pack_small_files: bool,

    pub output: String,
    pub output_format: Option<OutputFormat>,
    pub compress: Compression,
    /// Replace an earlier job's output, once the new output is complete.
    pub overwrite: bool,

    pub reducers: Option<u32>,
    /// Per container, for the guest and the host's buffers together.
    pub memory: Size,
    /// Lowers the share of `memory` that sorts and merges.
    pub sort_buffer: Option<Size>,
    /// Higher goes first among a tenant's jobs.
    pub priority: i32,
    /// Whether a slow task may get a second attempt beside the first.
    pub speculation: bool,
    pub limits: Limits,

    /// Seeds the guest's random bytes and the sampling for total order.
    pub seed: u64,
    /// What the guest's clock reads. By default, the time of submission.
    #[serde(deserialize_with = "crate::rfc3339::optional")]
    pub start_time: Option<DateTime<Utc>>,
    /// Copied to the job's usage record.
    pub labels: BTreeMap<String, String>,
    /// Work out the stages, splits and reducers, and run nothing.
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
            named_inputs: BTreeMap::new(),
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
    /// Less would leave no room for a guest and its buffers.
    pub const MIN_MEMORY: Size = Size::mib(32);

    /// All that the job runs. None if one of them is not named, or if the spec is for both modes.
    pub fn components(&self) -> Option<Vec<Digest>> {
        match (self.component, &self.streaming) {
            (Some(component), None) => Some(vec![component]),
            (None, Some(Streaming { mapper, combiner, reducer })) => {
                std::iter::once(mapper).chain(combiner).chain(reducer).map(|it| it.component).collect()
            }
            _ => None,
        }
    }

    pub fn memory_shares(&self) -> MemoryShares {
        let eighth = self.memory.0 / 8;
        MemoryShares { guest: Size(4 * eighth), sort: Size(3 * eighth), io: Size(eighth) }
    }

    pub fn max_record_bytes(&self) -> Size {
        self.limits.record_bytes.min(Size(self.memory.0 / 32))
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamedInput {
    pub paths: Vec<String>,
    pub format: Option<InputFormat>,
    pub encoding: Option<String>,
}

/// A job in the manner of Hadoop Streaming. With no reducer it is map-only, unless `reducers` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Streaming {
    pub mapper: Command,
    pub combiner: Option<Command>,
    pub reducer: Option<Command>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    /// A command that is stored already. A submission that uploads one leaves this out.
    pub component: Option<Digest>,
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
    /// The whole job's output.
    pub output_bytes: Size,
    /// One record, or one pair. It is also at most a 32nd of `memory`.
    pub record_bytes: Size,
    /// One attempt's log. Past it, the middle is dropped.
    pub log_bytes: Size,
    /// The job's own counters.
    pub counters: u32,
    pub named_outputs: u32,
    /// The `name=value` folders that one task writes to.
    pub output_folders: u32,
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
        }
    }
}

/// One of a job's limits, so that an error can name the setting that raises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Memory,
    CpuTime,
    StallTime,
    ScratchBytes,
    OutputBytes,
    RecordBytes,
    Counters,
    NamedOutputs,
    OutputFolders,
    SkipBadRecords,
    CompileTime,
    CompileMemory,
}

impl Limit {
    pub fn setting(self) -> &'static str {
        match self {
            Self::Memory => "--memory",
            Self::CpuTime => "--limit cpu_time=TIME",
            Self::StallTime => "--limit stall_time=TIME",
            Self::ScratchBytes => "--limit scratch_bytes=SIZE",
            Self::OutputBytes => "--limit output_bytes=SIZE",
            Self::RecordBytes => "--limit record_bytes=SIZE, and --memory, of which it gets a 32nd at most",
            Self::Counters => "--limit counters=N",
            Self::NamedOutputs => "--limit named_outputs=N",
            Self::OutputFolders => "--limit output_folders=N",
            Self::SkipBadRecords => "--skip-bad-records",
            Self::CompileTime => "the worker's --compile-time",
            Self::CompileMemory => "the worker's --compile-memory",
        }
    }
}
