//! Where the pairs that a task emits go.

use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_storage::batch::ColumnRef;
use shufflebox_storage::encoding::partition_hash;

use super::ranges::Ranges;
use super::reservoir::Reservoir;
use super::wire::broken_contract;
use super::{Task, largest_pair, sort_budget};
use crate::sort::{Collector, Pair};

pub enum Sink {
    Shuffle(Box<Partitioned>),
    Sample(Reservoir),
    /// The job's main output, or the next stage.
    Output,
    /// For a run that only looks for a trap.
    Discard,
    /// Once `map` has returned.
    Closed,
}

impl Sink {
    /// Notes pairs for a named output that this run does not write.
    pub fn pass_over(&mut self, count: u64) -> Fallible<()> {
        if let Self::Sample(reservoir) = self { reservoir.note(count) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
pub struct Emitted<'a> {
    pub keys: ColumnRef<'a>,
    pub orders: ColumnRef<'a>,
    pub values: ColumnRef<'a>,
    pub partitions: &'a [u32],
}

#[inline(always)]
pub fn check_pair_size(size: usize, largest: usize) -> Fallible<()> {
    if size <= largest {
        return Ok(());
    }
    let (size, largest) = (Size(size as u64), Size(largest as u64));
    Err(Limit::RecordBytes
        .exceeded(format_args!("the job emitted a pair of {size}, and the most is {largest}")))
}

pub struct Partitioned {
    pub collector: Collector,
    partitions: u32,
    ranges: Ranges,
}

impl Partitioned {
    pub fn sink(task: &Task, partitions: u32) -> Fallible<Sink> {
        let (spec, has_order_keys) = (&task.plan.spec, task.stage().secondary_sort);
        let collector = Collector::new(
            task.scratch.clone(),
            task.sort_memory.clone(),
            sort_budget(spec),
            largest_pair(spec),
            partitions,
            has_order_keys,
        )?;
        Ok(Sink::Shuffle(Box::new(Self {
            collector,
            partitions,
            ranges: Ranges::new(task.boundaries.clone()),
        })))
    }

    pub fn push(&mut self, task: &Task, batch: Emitted) -> Fallible<()> {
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
        let mut orders = batch.orders.iter();
        for (index, (key, value)) in batch.keys.iter().zip(batch.values.iter()).enumerate() {
            let pair = Pair { key, order: orders.next().unwrap_or_default(), value };
            check_pair_size(pair.size(), largest)?;
            let partition = match stage.partitioner {
                Partitioner::Own => batch.partitions[index],
                _ if self.partitions == 1 => 0,
                Partitioner::Hash => {
                    ((u128::from(partition_hash(key)) * u128::from(self.partitions)) >> 64) as u32
                }
                Partitioner::Range => self.ranges.of(key),
            };
            if partition >= self.partitions {
                let last = self.partitions - 1;
                return Err(FailureKind::Guest.because(format_args!(
                    "the partitioner chose partition {partition}, but the stage's reducers are 0 to {last}"
                )));
            }
            self.collector.push(partition, pair)?;
        }
        Ok(())
    }
}
