//! Moves map output from the workers that made it to the reducers.
//!
//! A segment is one partition of one map's output. A reducer asks each worker once for all its segments, with `GET
//! /v1/shuffle/JOB/STAGE/PARTITION` and the job's shuffle token. The answer is:
//!
//! ```text
//! | one block: a list of SegmentHeaders, in MessagePack | the first segment's blocks | the second's | ...
//! ```

mod fetch;
mod outputs;
mod server;
#[cfg(test)]
mod tests;

pub use fetch::Fetch;
pub use outputs::{MapOutput, MapOutputs};
use serde::{Deserialize, Serialize};
pub use server::routes;
use shufflebox_protocol::ids::AttemptId;
use shufflebox_runner::Run;
use shufflebox_storage::scratch::DiskFile;

/// A run in a file on this worker's disk.
pub type DiskRun = Run<std::sync::Arc<DiskFile>>;

/// Says which map a segment is from, and how long it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentHeader {
    map: u32,
    attempt: AttemptId,
    /// The digest of the map's whole output, over all partitions.
    digest: u64,
    bytes: u64,
}
