//! An external sort, for more pairs than fit in memory.
//!
//! A map task's [`Collector`] fills a buffer, spills it to disk each time that it is full, and merges the spills into
//! one [`PartitionedFile`]. That holds a [`Run`] of sorted pairs for each partition. A reducer [`Merge`]s one run from
//! each map.
//!
//! # Invariants
//!
//! 1. Pairs come out ordered by partition, then key, then order key. Keys are compared as bytes.
//! 2. The sort is stable: pairs that tie keep the order in which they came. In a buffer their offsets decide, and in a
//!    merge the order of their runs. So only neighbouring runs are ever merged.
//! 3. In a buffer, pairs and entries never overlap, and the partitions' counts add up to the number of entries.
//! 4. A file has one run for each partition, empty or not. A run is whole blocks, and a block is whole pairs.
//! 5. A collector's spills are kept oldest first, and none has been merged more often than an older one.
//!
//! Checks that would cost something for each pair are `debug_assert!`s.

pub mod block;
mod buffer;
mod collector;
mod entry;
mod in_memory;
mod memory;
mod merge;
mod pair;
mod prefetch;
mod run;
#[cfg(test)]
mod tests;

pub use collector::Collector;
pub use in_memory::{InMemory, SmallFilesInMemory};
pub use memory::SortMemory;
pub use merge::{Merge, merge_into_one, reduce_fan_in};
pub use pair::{Cursor, Pair, PairPosition};
pub use run::{PartitionedFile, Run, RunWriter};
