//! Running one task, wherever its input comes from: a cluster, or a pack that is replayed.

mod bindings;
mod blame;
mod combine;
mod describe;
mod groups;
mod guest;
mod map;
mod ports;
mod programs;
mod ranges;
mod records;
mod reduce;
mod reservoir;
mod side_files;
mod sink;
mod streaming;
mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use describe::describe;
pub use programs::Programs;
pub use records::{Origin, RecordSource, SplitSource};
use shufflebox_protocol::ids::{AttemptId, TaskId};
use shufflebox_protocol::plan::{Boundaries, JobPlan, StagePlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use shufflebox_storage::Stores;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cache::Pinned;
use crate::sandbox::{Conditions, Log, Profile};
use crate::scratch::Scratch;
use crate::sort::SortMemory;

pub struct Task {
    pub plan: Arc<JobPlan>,
    pub id: TaskId,
    pub attempt: AttemptId,
    pub programs: Arc<Programs>,
    pub stores: Stores,
    pub side_files: BTreeMap<String, Pinned>,
    /// Empty, except for a mapper of a stage in total order.
    pub boundaries: Arc<Boundaries>,
    pub scratch: Scratch,
    pub sort_memory: SortMemory,
    pub map_output_folder: PathBuf,
    pub compress_map_output: bool,
    pub log: Log,
    pub profile: Option<Profile>,
}

impl Task {
    fn stage(&self) -> &StagePlan {
        &self.plan.stages[self.id.stage as usize]
    }

    /// The same for every attempt.
    fn seed(&self) -> u64 {
        xxh3_64_with_seed(self.id.to_string().as_bytes(), self.plan.spec.seed)
    }

    fn conditions(&self) -> Conditions {
        Conditions {
            watch: self.scratch.watch.clone(),
            memory: self.plan.spec.memory_shares(),
            seed: self.seed(),
            start_time: self.plan.start_time,
            profile: self.profile.clone(),
        }
    }
}

pub fn sort_budget(spec: &JobSpec) -> usize {
    let share = spec.memory_shares().sort;
    spec.sort_buffer.map_or(share, |wanted| wanted.min(share)).bytes()
}

/// Blocks and batches count in 32 bits, whatever the spec allows.
pub fn largest_pair(spec: &JobSpec) -> usize {
    spec.max_record_bytes().min(Size::gib(1)).bytes()
}
