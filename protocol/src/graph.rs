//! How a job's stages are connected, and the sizes by which a job may choose them.
//!
//! A stage reads inputs and earlier stages, as records or as side files. It writes one output, or pairs for later stages.
//!
//! ```text
//!  customers ─▶ stage 0 ┄┄┄┄┄┄┄┐ broadcast
//!                              ▼
//!  orders ────────────────▶ stage 1 ─┬─▶ stage 2 ─▶ the main output
//!                                    └─▶ stage 3 ─▶ the output "late"
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::plan::StagePlan;
use crate::units::Size;

/// The name of the main output, where a stage or a guest names one.
pub const MAIN_OUTPUT: &str = "";

/// A job's stages, with the contract's defaults for connections that they leave out. By default they form a chain.
#[derive(Clone, Copy)]
pub struct Graph<'a>(pub &'a [StagePlan]);

impl<'a> Graph<'a> {
    /// The stages whose output `stage` reads as records.
    pub fn reads(self, stage: u32) -> impl Iterator<Item = u32> + use<'a> {
        let stated = self.0[stage as usize].reads.as_deref();
        let before = stage.checked_sub(1).filter(|_| stated.is_none());
        stated.into_iter().flatten().copied().chain(before)
    }

    /// The stages that must be complete before `stage` starts: those that it reads, and those that are broadcast to it.
    pub fn dependencies(self, stage: u32) -> impl Iterator<Item = u32> + use<'a> {
        self.reads(stage).chain(self.0[stage as usize].broadcasts.values().copied())
    }

    /// The name of the output that `stage` writes. None if it writes for later stages.
    pub fn output(self, stage: u32) -> Option<&'a str> {
        self.0[stage as usize].output.as_deref().or((stage == self.last()).then_some(MAIN_OUTPUT))
    }

    /// The stage that declares this output, or else the last stage. Any stage may add to any output, but only the
    /// owner's file names leave out the stage's number.
    pub fn owner(self, output: &str) -> u32 {
        (0..self.last()).find(|&stage| self.output(stage) == Some(output)).unwrap_or(self.last())
    }

    /// The columns of the main output.
    pub fn main_columns(self) -> &'a [Column] {
        &self.0[self.owner(MAIN_OUTPUT) as usize].columns
    }

    fn last(self) -> u32 {
        self.0.len() as u32 - 1
    }
}

/// What a job is told so that it can choose its stages. None of it depends on the cluster, or on what has failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    /// The limit on the total size of the guest's memories.
    pub memory: Size,
    /// The bytes of each input's files, as stored.
    pub inputs: BTreeMap<String, u64>,
    /// The stages that were complete when the job was last described. They are its first ones.
    pub stages: Vec<StageSize>,
}

impl Sizes {
    /// Each size rounded up to a power of two, and small ones to a floor. An incremental job is told these, since a task
    /// that has asked for them can be reused only while they stay the same.
    pub fn rounded_up(mut self) -> Self {
        const LEAST_BYTES: u64 = 1 << 20;
        const LEAST_RECORDS: u64 = 1 << 12;
        let round = |size: u64, least| size.max(least).checked_next_power_of_two().unwrap_or(u64::MAX);
        self.inputs.values_mut().for_each(|bytes| *bytes = round(*bytes, LEAST_BYTES));
        for stage in &mut self.stages {
            (stage.bytes, stage.records) =
                (round(stage.bytes, LEAST_BYTES), round(stage.records, LEAST_RECORDS));
        }
        self
    }
}

/// How much a complete stage has written for later stages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageSize {
    /// The job's own number for the stage.
    pub id: u64,
    /// The bytes of its files, which are not compressed.
    pub bytes: u64,
    /// The number of pairs.
    pub records: u64,
}
