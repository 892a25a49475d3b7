//! The body of every error response.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An error response, as an RFC 9457 problem document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// The HTTP status in words, such as `Not Found`.
    pub title: String,
    /// The HTTP status code.
    pub status: u16,
    /// What went wrong and what to do about it, for people to read.
    pub detail: String,
}
