//! File batches: many small files of a served home, read whole in one request.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::units::Size;

/// The most that a batch may weigh. It bounds the request, which nginx must pass, and the response.
pub const MAX_BATCH_WEIGHT: Size = Size::mib(1);
/// What a file weighs besides its path, version and content. It covers their encoding, and bounds the number of files.
const FILE_WEIGHT: u64 = 1 << 10;

/// The files that a task asks for, in the home of its tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchRequest(pub Vec<WantedFile>);

/// A file as it was when the job was planned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WantedFile {
    /// Its path in the home.
    pub path: String,
    /// The version that it must still have.
    pub version: String,
    /// Its length in bytes.
    pub size: u64,
}

impl WantedFile {
    /// What it counts for against [`MAX_BATCH_WEIGHT`].
    pub fn weight(&self) -> u64 {
        self.size.saturating_add(FILE_WEIGHT + (self.path.len() + self.version.len()) as u64)
    }
}

/// The answer to a [`BatchRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub struct BatchResponse {
    /// The SHA-256 of the request's body, so that the client can detect a cache that answers with another batch.
    pub request_digest: [u8; 32],
    /// Each file's content, in the order asked for. None if it has changed, is missing or cannot be read: a ranged read
    /// then says which.
    pub contents: Vec<Option<ByteBuf>>,
}
