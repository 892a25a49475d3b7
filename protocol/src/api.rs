//! The JSON bodies of the HTTP API.

mod files;
mod job;
mod page;
mod problem;
mod tenant;

pub use files::*;
pub use job::*;
pub use page::*;
pub use problem::*;
pub use tenant::*;

/// The header under which a repeated submission finds its job.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
