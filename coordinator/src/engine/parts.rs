//! The parts of the engine that need no server and no clock, so that `examples/scale` can run the real ones.

pub use super::job_index::{JobIndex, replay};
pub use super::stage_start::start_stage;
pub use super::succession::{Succession, WORKERS};
