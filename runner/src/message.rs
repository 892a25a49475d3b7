//! What a worker and a runner say to each other.
//!
//! ```text
//! worker                                   runner
//!   |<------------- Hello -------------------|   once, on the runner's stdin, before it has seen anything of a tenant's
//!   |--- a socket for a new connection ----->|   on the same, any number of times
//!
//!   |--------- the shared memory ----------->|   once, on the connection's socket
//!
//!   |--------------- Order ----------------->|   on the same, for one session after another
//!   |<------------- Request -----------------|
//!   |------- Reply, or a failure ----------->|   and so on, in turn
//!   |<---------- Request::End ---------------|
//! ```
//!
//! The runner is given only descriptors for reading. What it writes, and what it reads from a remote store, passes
//! through a slot of the [shared memory](crate::shared), so the worker counts every byte that reaches a disk.
//!
//! The runner trusts the worker. The worker trusts nothing after the [`Hello`].

mod run_rows;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_protocol::api::Preview;
use shufflebox_protocol::column::TableReport;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Description;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::filter::Comparison;
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::{Digest, JobId, TaskId};
use shufflebox_protocol::message::embedded;
use shufflebox_protocol::plan::{Boundaries, InputPlan, Split, TaskContext};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::work::{Confinement, InspectedInput, Inspection};
use shufflebox_storage::input::PreviewPlan;
use shufflebox_storage::output::OutputFile;

use crate::sandbox::Role;
use crate::sort::{PartitionedFile, Run};
use crate::task::Asked;

/// What a runner says once it is confined.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The mechanisms that confine the runner.
    pub confinement: Confinement,
    /// A hash of everything that compiled code must match: wasmtime's version and settings, and the processor.
    pub engine: u64,
}

/// The number by which one session knows a file on the worker's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(pub u32);

/// A file that the runner may [open](Request::Open).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HandedFile {
    /// Its number in the session.
    pub id: FileId,
    /// Its length in bytes.
    pub size: u64,
}

/// The one piece of work in a session. Any plan that it carries has had its stores and its token removed.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Write an archive of the files that an upload bundles, if it has any.
    Unbundle(HandedFile, Role),
    /// Write the native code of an upload, less any bundled files.
    Compile(HandedFile, Role),
    /// Call a runtime's `check` export, while a job is built.
    Check {
        /// The runtime's digest.
        runtime: Digest,
        /// The project's files, by the paths at which the guest finds them.
        offered: BTreeMap<String, HandedFile>,
    },
    /// Ask a job for its stages.
    Describe {
        /// The job, whose linked code later sessions can share.
        job: JobId,
        /// Its spec, which names its components and parameters.
        #[serde(with = "embedded")]
        spec: Arc<JobSpec>,
        /// The sizes that the job may use to choose its stages.
        sizes: Arc<Sizes>,
    },
    /// Look into the files of a job's tables.
    Inspect {
        /// The job's plan so far.
        #[serde(with = "embedded")]
        plan: Arc<TaskContext>,
        /// The files.
        inputs: Arc<Vec<InspectedInput>>,
    },
    /// Find which of the columns that a plan and a filter name are in any of some files.
    FindColumns {
        /// How the files are read.
        plan: InputPlan,
        /// The filter on them.
        filter: Vec<Comparison>,
        /// The files.
        files: Vec<InputFile>,
    },
    /// Read the columns and the first rows of some files.
    Preview(Box<PreviewPlan>),
    /// Write an earlier stage's output as one file of pairs, to be broadcast.
    Concatenate {
        /// The plan of the stage that gets it.
        #[serde(with = "embedded")]
        plan: Arc<TaskContext>,
        /// The earlier stage's files.
        parts: Vec<InputFile>,
    },
    /// Read the index of a map output that an incremental job kept earlier, and check that every pair can be read.
    Restore {
        /// A copy of the kept file.
        file: HandedFile,
        /// The number of the stage's reducers.
        partitions: u32,
        /// The most raw bytes that a block may have.
        max_block_bytes: usize,
    },
    /// Run a sample, map or reduce task.
    Run(Box<TaskOrder>),
    /// Run nothing, but write all of a task's input to one file, from which it can be replayed.
    Record(Box<TaskOrder>),
}

/// A task, with all that it needs.
#[derive(Serialize, Deserialize)]
pub struct TaskOrder {
    /// The plan of its job.
    #[serde(with = "embedded")]
    pub plan: Arc<TaskContext>,
    /// Its stage, phase and index.
    pub id: TaskId,
    /// What it reads.
    pub input: TaskInput,
    /// The side files that the job was given, and the stages that are broadcast to this one.
    pub side_files: BTreeMap<String, HandedFile>,
    /// The keys at which the reducers' ranges start. Empty, except for a mapper of a stage in total order.
    pub boundaries: Arc<Boundaries>,
    /// Whether a map's output is worth compressing.
    pub compress_map_output: bool,
    /// Whether to sample where its time goes.
    pub is_profiled: bool,
}

/// What a task reads.
#[derive(Serialize, Deserialize)]
pub enum TaskInput {
    /// A split of the job's input, for a mapper.
    Split(Arc<Split>),
    /// A split, with the file in which [`Order::Record`] recorded its records.
    RecordedSplit(Arc<Split>, HandedFile),
    /// A reducer's input: one run from each map that has pairs for it, in the order of the maps.
    Runs(#[serde(with = "run_rows")] Vec<Run<HandedFile>>),
    /// A reducer's runs, which [`Order::Record`] merged into one file.
    RecordedRuns(HandedFile),
}

/// What a runner asks of its worker. Every request but `End` is answered with a `Result<Reply>`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives [`Reply::Code`] for one of the job's uploads, which is compiled first if need be.
    Code(Digest, Role),
    /// Deletes an upload's native code from the worker's cache, because it cannot be loaded.
    DiscardCode(Digest, Role),
    /// Gives a descriptor for reading a file.
    Open(FileId),
    /// Gives a descriptor for reading an input file, or none if it is in a remote store. A small file may come as
    /// [`Reply::Content`].
    OpenInput(InputFile),
    /// Starts to fetch a range of a remote input file, by way of a slot.
    StartFetch(Slot, InputFile, Range<u64>),
    /// Puts the next bytes of that range in its slot, and gives [`Reply::Length`].
    Fetch(Slot),
    /// Drops a range that has not been fetched to its end.
    EndFetch(Slot),
    /// Starts a scratch file, to be written by way of a slot, and gives [`Reply::Created`].
    CreateScratch(Slot, ScratchUse),
    /// Appends this many bytes from the slot to its scratch file.
    WriteScratch(Slot, usize),
    /// Appends this many bytes from the slot, and ends the scratch file.
    FinishScratch(Slot, usize),
    /// Deletes a scratch file.
    DeleteScratch(FileId),
    /// Starts a file in the output's store.
    OpenOutput(OutputFile),
    /// Appends this many bytes from the slot to the open output file.
    WriteOutput(Slot, usize),
    /// Appends this many bytes from the slot, and closes the output file. The last field is the file's record count.
    CloseOutput(Slot, usize, u64),
    /// Ends the session.
    End(Box<Ending>),
}

/// The index of a slot in the shared memory.
pub type Slot = usize;

/// What a scratch file is for, which decides its folder.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ScratchUse {
    /// The file is needed only until the task ends.
    Temporary,
    /// The file is a map's output, which is kept for reducers.
    MapOutput,
}

/// The answer to a [`Request`] that succeeded.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Success, with no data. A descriptor may come with it.
    Done,
    /// The new scratch file.
    Created(FileId),
    /// How many bytes the worker put in the slot.
    Length(usize),
    /// All of a small input file.
    Content(ByteBuf),
    /// The compiled form of an upload.
    Code {
        /// Its native code, or that of its runtime.
        native: HandedFile,
        /// The archive of the files that it bundles, if any.
        archive: Option<HandedFile>,
    },
}

/// How a session ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// What came of the order.
    pub outcome: Result<Outcome>,
    /// The CPU time that the session's thread has spent on it.
    pub cpu_time: Duration,
    /// What the guest logged.
    pub log: String,
    /// Profile samples by call stack, one for each wasmtime epoch. Empty unless the task was profiled.
    pub profile: BTreeMap<String, u64>,
}

/// The result of an [`Order`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// The scratch file that holds what the order wrote.
    Wrote(FileId),
    /// The upload bundles no files.
    NotBundled,
    /// What `check` found, or the mistake that it reports.
    Checked(Result<Checked, String>),
    /// The job's description of itself.
    Described(Box<Description>),
    /// What the inputs' files show.
    Inspected(Inspection),
    /// The columns that some file has.
    FoundColumns(BTreeSet<String>),
    /// The columns and the first rows.
    Previewed(Preview),
    /// The index of a kept map output.
    Restored(PartitionedFile<()>),
    /// The keys that a sample task drew.
    Sampled {
        /// The keys, in the encoding that keeps their order.
        keys: Vec<ByteBuf>,
        /// How many pairs the mapper emitted.
        emitted: u64,
        /// Which of the start time, task index and sizes the guest asked for.
        asked: Asked<bool>,
    },
    /// What a map or a reduce task counted.
    Ran(Box<TaskReport>),
}

/// What a job needs besides its source.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checked {
    /// The names of the offered files that the runtime opened, or asked the status of.
    pub used: BTreeSet<String>,
    /// What the runtime made to spare tasks the work, such as bytecode, each with its path.
    pub made: Vec<(String, ByteBuf)>,
}

/// The runner's part of a task's result. The worker knows the rest, having stored the task's files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TaskReport {
    /// The task's counters, except those of its output files.
    pub counters: Counters,
    /// What a map found out about the columns of the tables that it read.
    pub tables: TableReport,
    /// A reducer's first and last keys and a few others, to check against other reducers' keys for clashes. Empty
    /// unless the stage has strict keys and is in total order over several reducers.
    pub edge_keys: Vec<ByteBuf>,
    /// Which of the start time, task index and sizes the task's guests asked for.
    pub asked: Asked<bool>,
    /// A map's output for the shuffle.
    pub map_output: Option<PartitionedFile<FileId>>,
}
