//! What a worker holds of one stage's shuffle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shufflebox_protocol::ids::AttemptId;
use shufflebox_protocol::secret::Secret;
use shufflebox_storage::scratch::ReadAt;

use super::output_file::OutputFile;
use super::{MapOutput, Tuning, regroup};
use crate::disk::JobAccount;

/// The output of the stage's winning maps on this worker.
///
/// One map cannot be cut out of a regrouped file. So a map that is damaged or has run again is *retired*: it is no longer
/// served, and a file is deleted once all its maps are.
pub struct StageMapOutputs {
    pub shuffle_token: Secret,
    pub account: Arc<JobAccount>,
    pub files: Vec<Arc<OutputFile>>,
    pub retired: BTreeSet<AttemptId>,
    /// Whether a reducer has read the stage, which means that its maps are done. It is cleared when a map is added, or
    /// when nothing is left to regroup.
    pub final_regroup_due: bool,
    /// False once regrouping has failed. Another try would meet the same damaged file or full disk.
    pub may_regroup: bool,
    /// The latest [`MapOutput::expected_stage_bytes`].
    expected_bytes: u64,
    /// The latest winning attempt of each map.
    winners: BTreeMap<u32, AttemptId>,
    /// The retired attempts that were found damaged.
    damaged: BTreeSet<AttemptId>,
}

impl StageMapOutputs {
    /// An empty `StageMapOutputs` for this map's stage. The map itself is not added.
    pub fn new(output: &MapOutput) -> Self {
        Self {
            shuffle_token: output.shuffle_token.clone(),
            account: output.account.clone(),
            files: Vec::new(),
            retired: BTreeSet::new(),
            final_regroup_due: false,
            may_regroup: true,
            expected_bytes: 0,
            winners: BTreeMap::new(),
            damaged: BTreeSet::new(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|it| it.file.size()).sum()
    }

    /// A guess at the size of the stage's output on all workers, once all its maps have run.
    pub fn expected_bytes(&self) -> u64 {
        self.expected_bytes.max(self.bytes())
    }

    /// Adds a winner, and returns the files that it leaves unused.
    pub fn add(&mut self, output: &MapOutput) -> Vec<Arc<OutputFile>> {
        self.files.push(OutputFile::of_one_map(output).into());
        (self.expected_bytes, self.final_regroup_due) = (output.expected_stage_bytes, false);
        let Some(earlier) = self.winners.insert(output.map, output.attempt) else { return Vec::new() };
        self.retired.insert(earlier);
        self.take_unused()
    }

    /// Retires a damaged attempt if it is here, and returns the files that this leaves unused.
    ///
    /// Reducers report damaged maps one at a time, and give up after a few. So once two maps in a file are damaged, all
    /// its maps are retired, and run again together.
    pub fn mark_damaged(&mut self, attempt: AttemptId) -> Vec<Arc<OutputFile>> {
        let attempts = |file: &OutputFile| file.members.iter().map(|it| it.attempt).collect::<BTreeSet<_>>();
        let Some(file) = self.files.iter().find(|file| file.members.iter().any(|it| it.attempt == attempt))
        else {
            return Vec::new();
        };
        self.damaged.insert(attempt);
        self.retired.insert(attempt);
        if attempts(file).intersection(&self.damaged).count() > 1 {
            self.retired.extend(attempts(file));
        }
        self.take_unused()
    }

    /// The files to regroup next, if any.
    pub fn files_to_regroup(&mut self, tuning: &Tuning) -> Option<Vec<Arc<OutputFile>>> {
        self.may_regroup.then_some(())?;
        let chosen =
            regroup::choose(&self.files, tuning.small_region_bytes(self.bytes()), self.final_regroup_due);
        self.final_regroup_due &= chosen.is_some();
        chosen
    }

    /// Puts a regrouped file in the place of those that it was made from, and returns any that are unused.
    pub fn replace(&mut self, inputs: &[Arc<OutputFile>], regrouped: OutputFile) -> Vec<Arc<OutputFile>> {
        self.files.retain(|file| !inputs.iter().any(|input| Arc::ptr_eq(input, file)));
        self.files.push(regrouped.into());
        self.take_unused()
    }

    fn take_unused(&mut self) -> Vec<Arc<OutputFile>> {
        let is_unused = |file: &OutputFile| file.members.iter().all(|it| self.retired.contains(&it.attempt));
        self.files.extract_if(.., |file| is_unused(file)).collect()
    }
}
