//! The JSON bodies of the HTTP API.

mod job;
mod problem;

pub use job::*;
pub use problem::*;
