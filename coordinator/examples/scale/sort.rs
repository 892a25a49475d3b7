//! The job: a sort in total order of lines of 100 bytes, in files of 1 GB.

use std::collections::BTreeMap;
use std::sync::Arc;

use shufflebox_coordinator::engine_parts::start_stage;
use shufflebox_coordinator::scheduler::{Job, Operation, Record, SchedulerConfig, Submission};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::message::Message;
use shufflebox_protocol::plan::{Boundaries, InputPlan, TaskContext};
use shufflebox_protocol::spec::{JobSpec, MAIN_INPUT};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::work::{Assignment, Done, Work};

use crate::model::{self, StageShape};

pub const JOB: JobId = JobId(1);
const FILE_BYTES: u64 = 1_000_000_000;
const LINE_BYTES: u64 = 100;

/// The size of the job's input and of its code.
#[derive(Clone, Copy)]
pub struct Sort {
    pub input_bytes: u64,
    pub component_bytes: u64,
}

/// One stage that samples and shuffles. The planner chooses its real numbers of tasks.
fn shape() -> [StageShape; 1] {
    [StageShape::new(1, 1, 1)]
}

impl Sort {
    pub fn submission(self) -> Submission {
        let files = (0..self.input_bytes.div_ceil(FILE_BYTES)).map(|index| InputFile {
            size: FILE_BYTES.min(self.input_bytes - index * FILE_BYTES),
            ..model::file(&format!("datasets/sort/input/part-{index:06}.txt"))
        });
        let inputs = [(MAIN_INPUT.into(), files.collect())].into();
        Submission { inputs, ..model::submission(JOB, "tenant", JobSpec::default()) }
    }

    /// Carries out an operation. Only cutting the splits is real, since the others need a store or the data.
    pub fn answer(self, job: &Job, operation: &Operation) -> Result<Record> {
        Ok(match (operation, model::answer(JOB, &shape(), operation)) {
            (_, Record::Planned(mut planned)) => {
                let plan = Arc::make_mut(&mut planned);
                plan.inputs.insert(MAIN_INPUT.into(), InputPlan::default());
                (plan.stages[0].inputs, plan.stages[0].reducers_follow_size) =
                    (vec![MAIN_INPUT.into()], true);
                Record::Planned(planned)
            }
            (Operation::StartStage { plan, stage, .. }, _) => {
                let settings = SchedulerConfig::default();
                Record::StageStarted(start_stage(
                    &job.submission,
                    plan,
                    *stage,
                    &BTreeMap::new(),
                    &settings,
                    |_| Default::default(),
                )?)
            }
            (Operation::ChooseBoundaries { reducers, .. }, _) => {
                let keys = (1..*reducers).map(|index| format!("{index:0100}").into_bytes().into());
                Record::BoundariesChosen(Arc::new(Boundaries(keys.collect())))
            }
            (_, record) => record,
        })
    }

    /// How much a task reads, with this many reducers.
    pub fn bytes_of(self, work: &Work, reducers: u64) -> u64 {
        match work {
            Work::Sample(split) | Work::Map(split) => split.bytes(),
            Work::Reduce(_) => self.input_bytes / reducers,
            _ => 0,
        }
    }

    /// What a worker fetches for its first task of a phase, other than sources: the plan, and for a map the key ranges.
    pub fn phase_bytes(job: &Job, work: &Work) -> u64 {
        let (Some(plan), submission) = (&job.plan, &job.submission) else { return 0 };
        let context = TaskContext {
            job: job.id,
            tenant: submission.tenant.clone(),
            spec: (*submission.spec).clone(),
            start_time: job.start_time(),
            shuffle_token: submission.shuffle_token.clone(),
            stores: BTreeMap::new(),
            side_files: BTreeMap::new(),
            inputs: plan.inputs.clone(),
            output: plan.output.clone(),
            stages: plan.stages.clone(),
            broadcasts: BTreeMap::new(),
            sizes: plan.sizes.clone(),
        };
        let boundaries = job.boundaries(0).filter(|_| matches!(work, Work::Map(_)));
        (context.encode().len() + boundaries.map_or(0, |it| it.encode().len())) as u64
    }
}

/// The result of a task that has read so many bytes, with the counters that a sort's tasks have.
pub fn result(assignment: &Assignment, bytes: u64) -> Done {
    let (mut done, records) = (model::success(&shape(), assignment), bytes / LINE_BYTES);
    if let Done::Ran(result) = &mut done {
        result.counters = match assignment.work {
            Work::Map(_) => Counters {
                input_bytes: bytes,
                map_input_records: records,
                map_output_records: records,
                map_output_bytes: bytes,
                ..Counters::default()
            },
            _ => Counters {
                shuffle_bytes: bytes,
                reduce_input_groups: records,
                reduce_input_records: records,
                reduce_output_records: records,
                output_records: records,
                output_bytes: bytes,
                ..Counters::default()
            },
        };
    }
    done
}
