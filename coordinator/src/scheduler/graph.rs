//! A job's progress through its graph of stages: which stages may start, whose output is no longer needed, and when to
//! describe the job again.
//!
//! A job may leave its last stages provisional, to choose them by the sizes of the earlier ones. So it runs in rounds:
//!
//! ```text
//!  describe ─▶ plan ─▶ run the settled stages, side by side as far as they allow ─▶ commit
//!      ▲                                                                        │
//!      └────────────── with their sizes, if some stages were provisional ───────┘
//! ```
//!
//! The job is asked again only once every settled stage is complete. So what it is told, and with that its plan and its
//! output, does not depend on which stage happened to finish first.

use std::collections::BTreeSet;

use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::{Phase, TaskId};

use super::job::Job;
use super::stage::Stage;
use super::tasks::Tasks;
use super::{Operation, Plan};

/// The tasks of one phase of one stage, which can start now.
pub struct OpenPhase<'a> {
    pub stage: u32,
    pub phase: Phase,
    pub tasks: &'a Tasks,
}

impl OpenPhase<'_> {
    /// The id of its task with this index.
    pub fn task(&self, index: u32) -> TaskId {
        TaskId { stage: self.stage, phase: self.phase, index }
    }
}

impl Job {
    /// The phases whose tasks can start now, in the order of their stages.
    pub(super) fn open_phases(&self) -> impl Iterator<Item = OpenPhase<'_>> {
        let preparing = match &self.plan {
            None => Some((0, Phase::Describe)),
            Some(_) if !self.inspect_task.all_won() => Some((0, Phase::Inspect)),
            Some(plan) => self.has_run(plan).then(|| (plan.settled(), Phase::Describe)),
        };
        let running = self.running_stages().filter_map(|(index, stage)| Some((index, stage.open_phase()?)));
        let running = running.filter(|_| !self.submission.spec.plan_only);
        (preparing.into_iter().chain(running))
            .filter(|_| self.admitted && !self.awaits_workers)
            .filter(|_| self.decision.is_none())
            .filter_map(|(stage, phase)| Some(OpenPhase { stage, phase, tasks: self.tasks(stage, phase)? }))
    }

    /// The stages that have started and are not complete, with their indexes. Empty once the job's end is decided.
    pub(super) fn running_stages(&self) -> impl Iterator<Item = (u32, &Stage)> {
        let running = self.incomplete_stages.iter().filter(|_| self.decision.is_none());
        running.map(|index| (*index, &self.stages[index]))
    }

    /// Whether all that the job was to do before its commit is done.
    pub(super) fn is_complete(&self) -> bool {
        let Some(plan) = self.plan.as_ref().filter(|_| self.inspect_task.all_won()) else { return false };
        match self.submission.spec.plan_only {
            true => self.next_planning().is_none(),
            false => plan.provisional == 0 && self.has_run(plan),
        }
    }

    /// The sizes that are passed to the job's `describe` export.
    pub(super) fn sizes(&self) -> Sizes {
        let sizes = Sizes {
            memory: self.submission.spec.memory_shares().guest,
            inputs: self.submission.findings.input_bytes.clone(),
            stages: self.stages.values().map(|stage| stage.output_size).collect(),
        };
        if self.submission.spec.incremental { sizes.rounded_up() } else { sizes }
    }

    /// The operation that prepares the job's next tasks, or else frees space. None while the job waits for tasks.
    pub(super) fn next_planning(&self) -> Option<Operation> {
        if let Some(description) = self.description.clone() {
            return Some(Operation::Plan { description, sizes: self.sizes(), earlier: self.plan.clone() });
        }
        let plan = self.plan.as_ref().filter(|_| self.inspect_task.all_won())?;
        let files = |stage: u32| self.stages[&stage].stage_output.values().cloned();
        if let Some(stage) = self.next_stage(plan) {
            let dependencies = plan.graph().dependencies(stage).map(|it| (it, files(it).collect()));
            return Some(Operation::StartStage {
                plan: plan.clone(),
                stage,
                dependencies: dependencies.collect(),
            });
        }
        if let Some((_, stage)) = self.running_stages().find(|(_, stage)| stage.boundaries.is_none())
            && stage.sample_tasks.all_won()
        {
            let samples = stage.samples.values().cloned().collect();
            return Some(Operation::ChooseBoundaries { samples, reducers: stage.reducers.count() });
        }
        // An incremental job keeps every stage's output.
        if self.submission.spec.incremental {
            return self.next_lookup();
        }
        let stages = self.spent_stages(plan);
        let files = stages.iter().flat_map(|&stage| files(stage)).collect();
        (!stages.is_empty()).then_some(Operation::RemoveStageOutput { stages, files })
    }

    /// Whether every settled stage is complete.
    fn has_run(&self, plan: &Plan) -> bool {
        self.stages.len() == plan.settled() as usize && self.incomplete_stages.is_empty()
    }

    pub(super) fn has_completed(&self, stage: u32) -> bool {
        self.stages.get(&stage).is_some_and(Stage::is_complete)
    }

    /// The first settled stage that has not started and whose dependencies are all complete.
    fn next_stage(&self, plan: &Plan) -> Option<u32> {
        let mut waiting = (0..plan.settled()).filter(|stage| !self.stages.contains_key(stage));
        waiting.find(|&stage| plan.graph().dependencies(stage).all(|it| self.has_completed(it)))
    }

    /// The complete stages that still have files, though every stage that reads them is complete too.
    fn spent_stages(&self, plan: &Plan) -> Vec<u32> {
        let incomplete = (0..plan.stages.len() as u32).filter(|&stage| !self.has_completed(stage));
        let needed: BTreeSet<_> = incomplete.flat_map(|stage| plan.graph().dependencies(stage)).collect();
        let with_files = self.stages.iter().filter(|(_, it)| it.is_complete() && !it.stage_output.is_empty());
        with_files.map(|(index, _)| *index).filter(|index| !needed.contains(index)).collect()
    }

    /// The total size of the intermediate files that are still needed.
    pub(super) fn stage_output_bytes(&self) -> u64 {
        let spent = self.plan.as_ref().map(|plan| self.spent_stages(plan)).unwrap_or_default();
        let kept =
            self.stages.iter().filter(|(index, it)| !it.stage_output.is_empty() && !spent.contains(index));
        kept.map(|(_, stage)| stage.output_size.bytes).sum()
    }
}
