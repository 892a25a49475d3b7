//! Validates the outcome that a runner reports, and turns it into the result for the coordinator.
//!
//! A compromised runner can give its own job any wrong answer. It must not be able to name another job's file, or to
//! send the coordinator a figure that overflows its sums.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use serde::Serialize;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{Phase, TaskId};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::work::{Done, Sample, TaskResult};
use shufflebox_runner::message::{Outcome, TaskReport};
use shufflebox_runner::{PartitionedFile, block, largest_pair};
use shufflebox_storage::output::{AttemptStaging, OutputFiles};
use shufflebox_storage::scratch::{DiskFile, FileReader, ReadAt, disk_failure};

use crate::session::{Broker, check, wrong_outcome};
use crate::watchdog::Watchdog;

/// The limit on a reported count: above any honest task's, and low enough that no sum over a job's tasks overflows.
const MAX_COUNT: u64 = 1 << 44;
/// The limit on the keys that a task reports, which is above the size of any honest sample.
const MAX_KEYS: usize = 100_000;

/// Well above the most that a job may declare, or that an input's columns may take.
const MAX_METADATA_BYTES: usize = 8 << 20;

/// A map's output for the shuffle, on the worker's disk.
pub type MapFile = PartitionedFile<Arc<DiskFile>>;

/// Takes the file from an order whose outcome is one written file.
pub fn file(outcome: Outcome, broker: &mut Broker) -> Result<Arc<DiskFile>> {
    if let Outcome::Wrote(id) = outcome { broker.take_file(id) } else { Err(wrong_outcome()) }
}

/// Checks the size of a describe or inspect task's result, which the coordinator keeps.
pub fn metadata(done: Done) -> Result<Done> {
    check(is_small(&done), "described more than a job may").map(|()| done)
}

fn is_small(metadata: &impl Serialize) -> bool {
    rmp_serde::to_vec(metadata).is_ok_and(|encoded| encoded.len() <= MAX_METADATA_BYTES)
}

/// The result of a sample, map or reduce task, whose files are durable once this returns.
pub fn task(
    (plan, id): (&TaskContext, TaskId),
    outcome: Outcome,
    broker: &mut Broker,
    watchdog: &Watchdog,
) -> Result<(Done, Option<MapFile>)> {
    let report = match (id.phase, outcome) {
        (Phase::Sample, Outcome::Sampled { keys, emitted, asked }) => {
            check(keys.len() <= MAX_KEYS && is_small(&keys) && emitted <= MAX_COUNT, "sampled too much")?;
            return Ok((
                Done::Sampled(Sample { keys, emitted, observed: asked.observed(plan, id).into() }),
                None,
            ));
        }
        (Phase::Map | Phase::Reduce, Outcome::Ran(report)) => *report,
        _ => return Err(wrong_outcome()),
    };
    let TaskReport { mut counters, tables, edge_keys, asked, map_output } = report;
    check(
        are_possible(&counters, plan) && tables.largest_count() <= MAX_COUNT,
        "counted more than it could",
    )?;

    let is_of_its_inputs = tables.inputs.keys().all(|name| plan.inputs.contains_key(name));
    check(is_of_its_inputs && is_small(&tables), "reported on tables that it did not read")?;

    let stage = &plan.stages[id.stage as usize];
    let most_edge_keys = if stage.strict_keys && id.phase == Phase::Reduce { MAX_KEYS } else { 0 };
    check(edge_keys.len() <= most_edge_keys, "gave keys that its stage has no use for")?;

    let reducers = if id.phase == Phase::Map { stage.reducers } else { 0 };
    check(map_output.is_some() == (reducers > 0), "gave map output that does not fit its stage")?;
    let map_output = map_output.map(|index| {
        let file = broker.take_file(index.file)?;
        map_file(index.with_file(|_| file.clone()), file.size(), plan, reducers)
    });
    let map_output = map_output.transpose()?;

    let staging = broker.staging()?;
    let written = watchdog.during_long_work(|| {
        map_output.iter().filter(|_| plan.spec.incremental).try_for_each(|sorted| keep(sorted, staging))?;
        staging.finish()
    })?;
    (counters.output_records, counters.output_bytes) = (written.records, written.bytes);
    let result = TaskResult {
        counters,
        digest: map_output.as_ref().map_or(0, |sorted| sorted.digest),
        files: written.files,
        stage_output: written.stage_output,
        tables,
        edge_keys,
        map_output: written.map_output,
        observed: asked.observed(plan, id),
        is_reused: false,
    };
    Ok((Done::Ran(result.into()), map_output))
}

/// Checks the index of a map's output, whose runs take the first `bytes` of its file.
pub fn map_file(sorted: MapFile, bytes: u64, plan: &TaskContext, reducers: u32) -> Result<MapFile> {
    let fits = sorted.fits(bytes, reducers as usize, block::max_bytes(largest_pair(&plan.spec)));
    check(fits, "gave an index that does not fit its map output").map(|()| sorted)
}

/// Whether the counters are within bounds. The three that the guest reports itself may have any value, since they
/// saturate wherever they are added.
fn are_possible(counters: &Counters, plan: &TaskContext) -> bool {
    let is_the_guests =
        |name| matches!(name, "map_output_records" | "combine_input_records" | "combine_output_records");
    counters.built_in().all(|(name, count)| count <= MAX_COUNT || is_the_guests(name))
        && counters.user.len() <= plan.spec.limits.counters as usize
        && counters.user.keys().all(|name| name.len() <= Counters::MAX_NAME_BYTES)
}

/// Stages a copy of a map's output, with its index, for later runs of an incremental job.
fn keep(sorted: &MapFile, staging: &mut AttemptStaging) -> Result<()> {
    staging.open_map_output()?;
    let mut runs = BufReader::with_capacity(512 << 10, FileReader { file: &*sorted.file, offset: 0 });
    while let bytes @ [_, ..] = runs.fill_buf().map_err(disk_failure)? {
        let length = bytes.len();
        staging.write(bytes)?;
        runs.consume(length);
    }
    staging.write(&sorted.footer())?;
    staging.close(0)
}
