//! The facts that change from one run of a job to the next, and which of them a task's guests have asked for.
//!
//! The facts are the start time, the task's index and the sizes. A guest gets them only through this module and its
//! clock. So when a fact has changed, an incremental job knows which tasks it can still reuse.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::TaskId;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::work::Observed;

use super::Task;

/// Which of the facts have been asked for, with a flag of type `T` for each.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Asked<T> {
    pub(super) start_time: T,
    index: T,
    sizes: T,
}

impl Asked<bool> {
    /// The values of the facts that were asked for. Empty unless the job is incremental.
    pub fn observed(&self, plan: &TaskContext, task: TaskId) -> Observed {
        let is_observed = |asked: bool| plan.spec.incremental && asked;
        Observed {
            start_time: is_observed(self.start_time).then_some(plan.start_time),
            index: is_observed(self.index).then_some(task.index),
            sizes: is_observed(self.sizes).then(|| plan.sizes.clone()),
            ..Observed::default()
        }
    }
}

impl Task {
    /// Returns the job's start time in nanoseconds since 1970, and notes that it was asked for.
    pub(super) fn ask_start_time(&self) -> i64 {
        self.asked.start_time.store(true, Relaxed);
        self.plan.start_time.timestamp_nanos_opt().unwrap_or_default()
    }

    pub(super) fn ask_index(&self) -> u32 {
        self.asked.index.store(true, Relaxed);
        self.id.index
    }

    pub(super) fn ask_sizes(&self) -> &Sizes {
        self.asked.sizes.store(true, Relaxed);
        &self.plan.sizes
    }

    pub(super) fn asked_so_far(&self) -> Asked<bool> {
        let Asked { start_time, index, sizes } = &self.asked;
        Asked { start_time: start_time.load(Relaxed), index: index.load(Relaxed), sizes: sizes.load(Relaxed) }
    }
}
