//! What a job's status suggests changing.

use std::sync::Arc;

use shufflebox_coordinator::scheduler::Record;
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::work::TaskResult;

use crate::coordinator::replay;
use crate::world::{SimJob, World};

/// A finished job whose one reducer has read this many records under this many keys.
fn reduced<const RECORDS: u64, const KEYS: u64>() -> (World, JobId) {
    let edit_result = |task: TaskId, result: &mut TaskResult| {
        if task.phase == Phase::Reduce {
            (result.counters.reduce_input_records, result.counters.reduce_input_groups) = (RECORDS, KEYS);
        }
    };
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob { edit_result, ..SimJob::new(1, 1) });
    world.finish(job);
    (world, job)
}

#[test]
fn only_a_job_that_succeeded_gets_advice() {
    let edit_result = |_, result: &mut TaskResult| result.counters.spills = 100;
    let mut world = World::with_workers(1, 1);
    let good = world.submit(SimJob { edit_result, ..SimJob::new(1, 1) });
    let bad = world.submit(SimJob { edit_result, ..SimJob::new(1, 1).with_bug("s0-reduce-0") });
    assert_eq!([good, bad].map(|job| world.finish(job).advice.len()), [1, 0]);
}

#[test]
fn a_combiner_is_advised_from_a_million_values_and_twenty_for_each_key() {
    let advice = |(world, job): (World, JobId)| world.status(job).advice.concat();
    assert!(advice(reduced::<1_000_000, 50_000>()).starts_with("Stage 0: about 20 values were shuffled"));
    assert_eq!(advice(reduced::<1_000_000, 50_001>()), "");
    assert_eq!(advice(reduced::<999_999, 10>()), "");
}

#[test]
fn no_combiner_is_advised_for_a_secondary_sort() {
    let (mut world, job) = reduced::<1_000_000, 10>();
    world.succeeds(job);
    let mut records = world.records(job);
    for entry in &mut records {
        if let Record::Planned(plan) = &mut entry.record {
            Arc::make_mut(plan).stages[0].secondary_sort = true;
        }
    }
    let sorting = world.scheduler().status(&replay(job, &records));
    assert_eq!((world.status(job).advice.len(), sorting.advice.len()), (1, 0));
}
