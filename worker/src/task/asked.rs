//! The facts that change from one run of a job to the next, and which of them a task's guests have asked for.
//!
//! A guest gets them only through here and through its clock. So an incremental job knows which tasks it can reuse when
//! one of them has changed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::work::Observed;

use super::Task;

/// Which of the facts have been asked for.
#[derive(Default)]
pub struct Asked {
    pub(super) start_time: Arc<AtomicBool>,
    index: AtomicBool,
    sizes: AtomicBool,
}

impl Task {
    /// In nanoseconds since 1970.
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

    /// The facts that have been asked for, if the job is incremental.
    pub(super) fn observed(&self) -> Observed {
        let is_observed = |asked: &AtomicBool| self.plan.spec.incremental && asked.load(Relaxed);
        Observed {
            start_time: is_observed(&self.asked.start_time).then_some(self.plan.start_time),
            index: is_observed(&self.asked.index).then_some(self.id.index),
            sizes: is_observed(&self.asked.sizes).then(|| self.plan.sizes.clone()),
            ..Observed::default()
        }
    }
}
