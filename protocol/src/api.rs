//! The JSON bodies and the headers of the HTTP API. Doc comments here become the OpenAPI document's descriptions.

mod audit;
mod files;
mod job;
mod page;
mod preview;
mod problem;
mod tenant;
mod token;
mod upload;

pub use audit::*;
pub use files::*;
pub use job::*;
pub use page::*;
pub use preview::*;
pub use problem::*;
pub use tenant::*;
pub use token::*;
pub use upload::*;

/// The request header by which a repeated submission finds its job.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The header on every response of the coordinator's. A response without it was made by something in between,
/// such as a proxy, and says nothing of what the coordinator would have answered.
pub const COORDINATOR_HEADER: &str = "shufflebox-coordinator";
/// The header on a standby's responses, which holds the leader's URL or [`NO_LEADER`]. Such a response means that the
/// request was not carried out.
pub const LEADER_HEADER: &str = "shufflebox-leader";
/// The value of [`LEADER_HEADER`] while no coordinator is known to lead.
pub const NO_LEADER: &str = "none";
