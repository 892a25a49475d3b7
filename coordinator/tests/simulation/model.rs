//! Jobs that have tasks but no data.

use std::collections::BTreeMap;
use std::sync::Arc;

use shufflebox_coordinator::scheduler::{Chore, Outline, Record, Submission};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::ids::{JobId, Phase};
use shufflebox_protocol::plan::{OutputPlan, Piece, Split, StagePlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location, StagedFile, Staging};
use shufflebox_protocol::work::{Assignment, Done, Sample, TaskResult, Work};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub samples: u32,
    pub maps: u32,
    pub reducers: u32,
}

impl Shape {
    /// The phase that writes the stage's output, and its number of tasks.
    pub fn writers(self) -> (Phase, u32) {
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
    }
}

/// The record that says a chore is done.
pub fn answer(job: JobId, stages: &[Shape], chore: &Chore) -> Record {
    match chore {
        Chore::Outline(_) => {
            let plan = |shape: &Shape| StagePlan {
                reducers: shape.reducers,
                partitioner: if shape.samples > 0 { Partitioner::Range } else { Partitioner::Hash },
                ..StagePlan::default()
            };
            let folder = location(job.to_string());
            Record::Outlined(Arc::new(Outline {
                name: None,
                inputs: BTreeMap::new(),
                output: OutputPlan { folder, format: Default::default(), named: BTreeMap::new() },
                stages: stages.iter().map(plan).collect(),
                warnings: Vec::new(),
            }))
        }
        Chore::Split { stage, .. } => {
            let splits = |count| (0..count).map(split).collect();
            Record::Split { samples: splits(stages[*stage].samples), maps: splits(stages[*stage].maps) }
        }
        Chore::Bound { .. } => Record::Bounded(Arc::default()),
        Chore::Publish { .. } | Chore::Discard | Chore::DiscardOnly(_) => Record::Finished,
        Chore::Sweep => Record::Swept,
    }
}

fn split(index: u32) -> Arc<Split> {
    let (name, size) = (format!("logs/2026/events-{index:06}.txt"), 128 << 20);
    let file = InputFile {
        location: location(name.clone()),
        shown: name.clone(),
        name,
        size,
        version: "0123456789abcdef0123456789abcdef".into(),
        block_size: None,
    };
    Arc::new(Split {
        pieces: vec![Piece { input: "main".into(), file, start: 0, end: size, keep_one_in: 1 }],
    })
}

pub fn digest(map: u32) -> u64 {
    u64::from(map + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// What an attempt reports if all goes well. Each map and reducer counts one record.
pub fn success(stages: &[Shape], assignment: &Assignment) -> Done {
    let task = assignment.task;
    match assignment.work {
        Work::Describe { .. } => Done::Described(Box::default()),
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
                handover: file.take_if(|_| task.stage as usize + 1 < stages.len()),
                files: file.into_iter().collect(),
            }))
        }
    }
}
