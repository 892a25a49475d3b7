//! Jobs that have tasks but no data.

use std::collections::BTreeMap;
use std::sync::Arc;

use shufflebox_coordinator::scheduler::{
    KeyedTask, Lookup, Operation, Plan, Record, StageStart, StoredSplit, Submission,
};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::ids::{Digest, JobId, Phase};
use shufflebox_protocol::plan::{OutputPlan, Piece, Split, StagePlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location, StagedFile, Staging};
use shufflebox_protocol::work::{Assignment, Done, Sample, TaskResult, Work};

/// How many tasks a stage has in each phase, and its place in the graph.
#[derive(Clone, Debug)]
pub struct StageShape {
    pub samples: u32,
    pub maps: u32,
    pub reducers: u32,
    /// The stages that it reads, if not the one before.
    pub reads: Option<Vec<u32>>,
    pub broadcasts: Vec<u32>,
    /// Whether it and the stages after it are provisional until those before it are complete.
    pub starts_round: bool,
    /// The numbers of the hosts that have each map's input. Worker N is on host N.
    pub hosts: fn(u32) -> Vec<u64>,
}

impl StageShape {
    /// A stage of a chain.
    pub fn new(samples: u32, maps: u32, reducers: u32) -> Self {
        Self {
            samples,
            maps,
            reducers,
            reads: None,
            broadcasts: Vec::new(),
            starts_round: false,
            hosts: |_| Vec::new(),
        }
    }

    /// The phase that writes the stage's output, and its number of tasks.
    pub fn writers(&self) -> (Phase, u32) {
        if self.reducers == 0 { (Phase::Map, self.maps) } else { (Phase::Reduce, self.reducers) }
    }
}

fn location(path: String) -> Location {
    Location { store: "store".into(), path }
}

pub fn submission(job: JobId, tenant: &str, spec: JobSpec) -> Submission {
    Submission {
        tenant: tenant.parse().unwrap(),
        spec: Arc::new(spec),
        upload_name: None,
        idempotency_key: None,
        shuffle_token: "token".into(),
        output: location(job.to_string()),
        inputs: BTreeMap::new(),
        side_files: BTreeMap::new(),
        findings: Default::default(),
    }
}

/// The record that says an operation is done.
pub fn answer(job: JobId, stages: &[StageShape], operation: &Operation) -> Record {
    match operation {
        Operation::Plan { sizes, .. } => {
            let settled = (sizes.stages.len() + 1..stages.len()).find(|&index| stages[index].starts_round);
            let plan = |shape: &StageShape| StagePlan {
                reducers: shape.reducers,
                reads: shape.reads.clone(),
                broadcasts: shape.broadcasts.iter().map(|&stage| (stage.to_string(), stage)).collect(),
                partitioner: if shape.samples > 0 { Partitioner::Range } else { Partitioner::Hash },
                ..StagePlan::default()
            };
            let folder = location(job.to_string());
            Record::Planned(Arc::new(Plan {
                name: None,
                inputs: BTreeMap::new(),
                output: OutputPlan {
                    folder,
                    format: Default::default(),
                    named: BTreeMap::new(),
                    passing_on: None,
                },
                stages: stages.iter().map(plan).collect(),
                provisional: settled.map_or(0, |settled| (stages.len() - settled) as u32),
                sizes: sizes.clone(),
                warnings: Vec::new(),
                inspected_inputs: Vec::new(),
            }))
        }
        Operation::StartStage { stage, .. } => {
            let StageShape { samples, maps, hosts, .. } = stages[*stage as usize];
            let splits = |count| (0..count).map(|index| split(index, hosts(index))).collect();
            let start = StageStart { samples: splits(samples), maps: splits(maps), ..StageStart::default() };
            Record::StageStarted(StageStart { stage: Some(*stage), ..start })
        }
        Operation::RemoveStageOutput { stages, .. } => Record::StageOutputRemoved(stages.clone()),
        Operation::ChooseBoundaries { .. } => Record::BoundariesChosen(Arc::default()),
        Operation::LookUp { stage, boundaries, .. } => {
            let StageShape { samples, maps, reducers, .. } = stages[*stage as usize];
            let phases = match boundaries {
                None => vec![(Phase::Sample, samples)],
                Some(_) => vec![(Phase::Map, maps), (Phase::Reduce, reducers)],
            };
            // Every other sample has a kept result, and wins with no attempt.
            let keyed = |phase, index| KeyedTask {
                key: Digest([0; 32]),
                kept: Vec::from_iter(
                    (phase == Phase::Sample && index % 2 == 0).then(|| Done::Sampled(Sample::default())),
                ),
            };
            let tasks = phases
                .into_iter()
                .map(|(phase, count)| (phase, (0..count).map(|it| keyed(phase, it)).collect()));
            let needs_no_attempts = boundaries.is_none();
            Record::LookedUp(Arc::new(Lookup {
                stage: *stage,
                tasks: tasks.collect(),
                needs_no_attempts,
                reasons: Vec::new(),
            }))
        }
        Operation::Publish { .. }
        | Operation::Discard
        | Operation::DiscardOutput(_)
        | Operation::KeepAndDiscard { .. } => Record::Finished,
        Operation::CleanUp => Record::CleanedUp,
    }
}

pub fn file(path: &str) -> InputFile {
    InputFile {
        location: location(path.into()),
        shown: path.into(),
        name: path.into(),
        size: 128 << 20,
        version: "0123456789abcdef0123456789abcdef".into(),
        block_size: None,
    }
}

fn split(index: u32, hosts: Vec<u64>) -> StoredSplit {
    let file = file(&format!("logs/2026/events-{index:06}.txt"));
    let piece = Piece::new("main", &file, 0..file.size);
    let hosts = hosts.into_iter().map(|number| format!("Host-{number}")).collect();
    StoredSplit::new(Split { hosts, ..Split::new(vec![piece]) }, |_| None)
}

pub fn digest(map: u32) -> u64 {
    u64::from(map + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// What an attempt reports if all goes well. Each map and reducer counts one record.
pub fn success(stages: &[StageShape], assignment: &Assignment) -> Done {
    let task = assignment.task;
    match assignment.work {
        Work::Describe { .. } => Done::Described(Box::default()),
        Work::Inspect(_) => Done::Inspected(Box::default()),
        Work::Sample(_) => Done::Sampled(Sample::default()),
        Work::Pack { .. } => Done::Packed,
        Work::Map(_) | Work::Reduce(_) => {
            let writes = stages[task.stage as usize].writers().0 == task.phase;
            let mut file = writes.then(|| StagedFile {
                name: format!("part-{:05}", task.index),
                size: 1,
                records: 1,
                checksum: 0,
                staging: Staging::File { path: assignment.attempt.to_string() },
            });
            Done::Ran(Box::new(TaskResult {
                counters: Counters { output_records: 1, ..Counters::default() },
                digest: if writes { 0 } else { digest(task.index) },
                stage_output: file.take_if(|_| task.stage as usize + 1 < stages.len()),
                files: file.into_iter().collect(),
                ..TaskResult::default()
            }))
        }
    }
}
