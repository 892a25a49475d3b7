//! Map output on its way from worker to worker.
//!
//! A reducer asks each worker once, with `GET /v1/shuffle/JOB/STAGE/PARTITION` and the job's shuffle
//! token. The answer is one block that lists [`Offer`]s in MessagePack, and then each offer's run.

mod fetch;
mod outputs;
mod server;
#[cfg(test)]
mod tests;

pub use fetch::Fetch;
pub use outputs::{MapOutput, Outputs};
use serde::{Deserialize, Serialize};
pub use server::routes;
use shufflebox_protocol::ids::AttemptId;

/// One partition of one map's output.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Offer {
    map: u32,
    attempt: AttemptId,
    /// Of the map's whole output.
    digest: u64,
    bytes: u64,
}
