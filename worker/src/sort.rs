//! Sorting more pairs than fit in memory.
//!
//! Pairs are ordered by partition, key and order key, all compared as bytes, and ties keep the order
//! in which they came. A [`Collector`] fills a buffer, spills it as checksummed blocks, and merges the
//! spills. A reducer [`Merge`]s the same kind of [`Run`], one from each map.

pub mod block;
mod buffer;
mod collector;
mod entry;
mod memory;
mod merge;
mod pair;
mod prefetch;
mod run;
#[cfg(test)]
mod tests;

pub use collector::Collector;
pub use memory::SortMemory;
pub use merge::{Merge, merge_into_one, narrow};
pub use pair::{Cursor, Pair};
pub use run::{Run, RunWriter, Sorted, Stored};
