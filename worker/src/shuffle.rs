//! Moves map output from the workers that made it to the reducers.
//!
//! A segment is one partition of one map's output. A reducer asks each worker once for all its segments, with `POST
//! /v1/shuffle/JOB/STAGE/PARTITION` and the job's shuffle token. The body is the [`MapSet`] of the maps whose segments
//! the reducer already has, which are left out. The answer is:
//!
//! ```text
//! | one block: a list of SegmentHeaders, in MessagePack | the first segment's blocks | the second's | ...
//! ```

mod fetch;
mod fetched;
mod output_file;
mod outputs;
mod regroup;
mod server;
mod stage_map_outputs;
#[cfg(test)]
mod tests;
mod tuning;

pub use fetch::Fetch;
pub use fetched::Fetched;
use fetched::MapSet;
pub use outputs::{MapOutput, MapOutputs, ShuffleMetrics};
use serde::{Deserialize, Serialize};
pub use server::routes;
use shufflebox_protocol::ids::AttemptId;
use shufflebox_runner::Run;
use shufflebox_runner::block::Header;
use shufflebox_storage::scratch::DiskFile;
pub use tuning::Tuning;

/// A run in a file on this worker's disk.
pub type DiskRun = Run<std::sync::Arc<DiskFile>>;

/// A segment on this worker's disk.
#[derive(Clone)]
pub struct Segment {
    header: SegmentHeader,
    run: DiskRun,
}

impl Segment {
    /// Whether `next` starts where this one ends, so that one read gets both.
    fn adjoins(&self, next: &Self) -> bool {
        std::sync::Arc::ptr_eq(&self.run.file, &next.run.file) && self.run.range.end == next.run.range.start
    }

    /// The bytes of segments that adjoin each other, as one run. There must be at least one.
    fn span(segments: &[Self]) -> DiskRun {
        let (first, last) = (&segments[0].run, &segments[segments.len() - 1].run);
        Run { range: first.range.start..last.range.end, ..first.clone() }
    }
}

/// Says which map a segment is from, and how long it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentHeader {
    map: u32,
    attempt: AttemptId,
    /// The digest of the map's whole output, over all partitions.
    digest: u64,
    bytes: u64,
}

/// Wraps `content` in an uncompressed block, by putting a header before it.
fn as_block(content: &[u8]) -> Vec<u8> {
    [&Header::of(content, content.len()).to_bytes()[..], content].concat()
}
