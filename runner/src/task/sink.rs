//! Where the pairs that a task emits go.

use std::ops::Range;

use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::plan::StagePlan;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_storage::batch::BinaryColumnRef;
use shufflebox_storage::encoding::{partition_hash, strict_partition_hash};

use super::ranges::RangePartitioner;
use super::reservoir::Reservoir;
use super::wire::broken_contract;
use super::{Task, largest_pair};
use crate::sort::{Collector, Pair};

/// How many keys are partitioned at a time, before their pairs go to the sort buffer.
const KEYS_AT_ONCE: usize = 1024;

/// The destination of a task's `emit`.
pub enum Sink {
    /// The sort buffer, in a mapper whose stage has reducers.
    Shuffle(Box<ShuffleSink>),
    /// A sample of the keys, in a sample task.
    Sample(Reservoir),
    /// The stage's output, or its pairs for later stages.
    Output,
    /// Pairs are dropped, for a guest that only looks for a bad record or prepares to combine.
    Discard,
    /// Emitting is an error, once `map` has returned.
    Closed,
}

impl Sink {
    /// Counts pairs that `emit-to` did not write, so that they still count towards a sample task's limit.
    pub fn count_unwritten(&mut self, count: u64) -> Result<()> {
        if let Self::Sample(reservoir) = self { reservoir.note(count) } else { Ok(()) }
    }
}

/// The columns of one call to `emit`.
#[derive(Clone, Copy)]
pub struct Emitted<'a> {
    pub keys: BinaryColumnRef<'a>,
    pub orders: BinaryColumnRef<'a>,
    pub values: BinaryColumnRef<'a>,
    pub partitions: &'a [u32],
}

#[inline(always)]
pub fn check_pair_size(size: usize, largest: usize) -> Result<()> {
    if size <= largest {
        return Ok(());
    }
    let (size, largest) = (Size(size as u64), Size(largest as u64));
    Err(Limit::RecordBytes
        .exceeded(format_args!("the job emitted a pair of {size}, and the most is {largest}")))
}

/// Picks each pair's partition, and hands it to the sort.
pub struct ShuffleSink {
    pub collector: Collector,
    partitions: u32,
    ranges: RangePartitioner,
    /// The partition of each pair that is about to be sorted.
    chosen: Vec<u32>,
}

impl ShuffleSink {
    pub fn sink(task: &Task, partitions: u32, budget: usize) -> Result<Sink> {
        let (spec, has_order_keys) = (&task.plan.spec, task.stage().secondary_sort);
        let collector = Collector::new(
            task.scratch.clone(),
            task.sort_memory.clone(),
            budget,
            largest_pair(spec),
            partitions,
            has_order_keys,
        )?;
        Ok(Sink::Shuffle(Box::new(Self {
            collector,
            partitions,
            ranges: RangePartitioner::new(task.boundaries.clone()),
            chosen: Vec::new(),
        })))
    }

    pub fn push(&mut self, task: &Task, batch: Emitted) -> Result<()> {
        let (stage, count, largest) = (task.stage(), batch.keys.len(), largest_pair(&task.plan.spec));
        let expected = |declared: bool| if declared { count } else { 0 };
        if batch.orders.len() != expected(stage.secondary_sort) {
            return Err(broken_contract(
                "a malformed batch's order keys do not fit the stage's `secondary_sort`",
            ));
        }
        if batch.partitions.len() != expected(stage.partitioner == Partitioner::Own) {
            return Err(broken_contract(
                "a malformed batch's partitions do not fit the stage's `partitioner`",
            ));
        }
        let (mut pairs, mut orders) = (batch.keys.iter().zip(batch.values.iter()), batch.orders.iter());
        for start in (0..count).step_by(KEYS_AT_ONCE) {
            self.choose_partitions(stage, batch, start..count.min(start + KEYS_AT_ONCE))?;
            for (&partition, (key, value)) in self.chosen.iter().zip(&mut pairs) {
                let pair = Pair { key, order: orders.next().unwrap_or_default(), value };
                check_pair_size(pair.size(), largest)?;
                self.collector.push(partition, pair)?;
            }
        }
        Ok(())
    }

    /// Fills `chosen`. This is a separate loop so that the processor can work on several keys at once.
    #[inline(never)]
    fn choose_partitions(&mut self, stage: &StagePlan, batch: Emitted, items: Range<usize>) -> Result<()> {
        let Self { partitions, ranges, chosen, .. } = self;
        let keys = items.clone().map(|item| batch.keys.get(item));
        let scaled = |hash: u64| ((u128::from(hash) * u128::from(*partitions)) >> 64) as u32;
        chosen.clear();
        match stage.partitioner {
            Partitioner::Own => chosen.extend(&batch.partitions[items]),
            _ if *partitions == 1 => chosen.resize(items.len(), 0),
            Partitioner::Hash if stage.strict_keys => {
                chosen.extend(keys.map(strict_partition_hash).map(scaled))
            }
            Partitioner::Hash => chosen.extend(keys.map(partition_hash).map(scaled)),
            Partitioner::Range => chosen.extend(keys.map(|key| ranges.of(key))),
        }
        let Some(partition) = chosen.iter().find(|&partition| partition >= partitions) else { return Ok(()) };
        let last = *partitions - 1;
        Err(FailureKind::Guest.because(format_args!(
            "the partitioner chose partition {partition}, but the stage's reducers are 0 to {last}"
        )))
    }
}
