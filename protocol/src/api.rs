//! The JSON bodies and the headers of the HTTP API. Doc comments here become the OpenAPI document's descriptions.

mod files;
mod job;
mod page;
mod preview;
mod problem;
mod tenant;
mod upload;

pub use files::*;
pub use job::*;
pub use page::*;
pub use preview::*;
pub use problem::*;
pub use tenant::*;
pub use upload::*;

/// The request header by which a repeated submission finds its job.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The header on every response of the coordinator's. A response without it was made by something in between,
/// such as a proxy, and says nothing of what the coordinator would have answered.
pub const COORDINATOR_HEADER: &str = "shufflebox-coordinator";
