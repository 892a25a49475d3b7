//! Runs one task, whether its input comes from a cluster or from a pack that is replayed.
//!
//! A task's container has the job's `--memory`, which is shared out like this:
//!
//! ```text
//! |<------------ 1/2: guest ------------>|<------- 3/8: sort ------->|<- 1/8: I/O ->|
//! | memories and tables, with the SDK's  | map: the sort buffer      | read-ahead,  |
//! | combining table                      | reduce: a block of each   | batches, and |
//! |                                      | run that is being merged  | output       |
//! ```
//!
//! `--sort-buffer` lowers the share for sorting, and a decompressor with a long window borrows from it.

mod asked;
mod bindings;
mod check;
mod combine;
mod describe;
mod find_bad_record;
mod groups;
mod guest;
mod io;
mod map;
mod programs;
mod ranges;
mod recording;
mod records;
mod reduce;
mod reservoir;
mod side_files;
mod sink;
mod spill;
mod streaming;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use asked::Asked;
pub use bindings::LINKER;
pub use check::check;
pub use describe::describe;
pub use programs::Programs;
pub use recording::{Playback, record};
pub use records::{RecordSource, SplitSource, read_limits, too_many_bad_records};
use shufflebox_protocol::ids::TaskId;
use shufflebox_protocol::plan::{Boundaries, StagePlan, TaskContext};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use twox_hash::XxHash3_64;

use crate::link::{Link, WorkerFile};
use crate::sandbox::{GuestConfig, Log};
use crate::sort::SortMemory;
use shufflebox_storage::scratch::Scratch;

/// One attempt's task, with everything that it needs except its input.
pub struct Task {
    pub plan: Arc<TaskContext>,
    pub id: TaskId,
    /// The label of its split, if it has one.
    pub label: Option<String>,
    pub programs: Arc<Programs>,
    pub link: Link,
    /// The side files that the job was given, and the stages that are broadcast to this one.
    pub side_files: BTreeMap<String, Arc<WorkerFile>>,
    /// The keys at which the reducers' ranges start. Empty, except for a mapper of a stage in total order.
    pub boundaries: Arc<Boundaries>,
    pub scratch: Scratch,
    pub sort_memory: SortMemory,
    pub compress_map_output: bool,
    pub log: Log,
    pub asked: Asked<Arc<AtomicBool>>,
}

impl Task {
    fn stage(&self) -> &StagePlan {
        &self.plan.stages[self.id.stage as usize]
    }

    /// The seed of the task's random numbers, which is the same for every attempt.
    fn seed(&self) -> u64 {
        let name = match &self.label {
            Some(label) => format!("s{}-{label}", self.id.stage),
            None => self.id.to_string(),
        };
        XxHash3_64::oneshot_with_seed(self.plan.spec.seed, name.as_bytes())
    }

    fn guest_config(&self) -> GuestConfig {
        GuestConfig {
            watchdog: self.link.watchdog.clone(),
            memory: self.plan.spec.memory_shares(),
            seed: self.seed(),
            start_time: self.plan.start_time,
            clock_is_read: self.asked.start_time.clone(),
        }
    }
}

/// The bytes of memory that a task may use for sorting.
pub fn sort_budget(spec: &JobSpec) -> usize {
    let share = spec.memory_shares().sort;
    spec.sort_buffer.map_or(share, |wanted| wanted.min(share)).bytes()
}

/// The size limit of one pair. It is at most 1 GiB whatever the spec allows, since blocks and batches count in 32 bits.
pub fn largest_pair(spec: &JobSpec) -> usize {
    spec.max_record_bytes().min(Size::gib(1)).bytes()
}
