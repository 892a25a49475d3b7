//! A tenant's files and components, as the API lists them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::OutputFormat;
use crate::ids::{Digest, JobId};

/// A file or a folder in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// Its path, in the same form as the path that was listed, so it can be passed to any other call.
    pub path: String,
    /// Its path relative to the listed folder. Empty if the listed path is this file.
    pub name: String,
    /// Whether it is a folder. A recursive listing has none.
    pub is_folder: bool,
    /// Its length in bytes, or 0 for a folder.
    pub size: u64,
    /// When the file was last written. A folder has no time, because object stores keep none.
    pub modified_at: Option<DateTime<Utc>>,
    /// An opaque text that changes when the file does. A folder has none.
    pub version: Option<String>,
}

/// How much of a file one checksum covers at most, so that a request ends before a proxy gives up on it.
pub const CHECKSUM_BYTES: u64 = 256 << 20;

/// The checksum of a piece of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileChecksum {
    /// The XXH3-64 of the piece's bytes, in hex.
    pub xxh3: String,
}

/// One of the files that a job would read from a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InputEntry {
    /// Its path, in the same form as the path that was listed, so it can be passed to any other call.
    pub path: String,
    /// Its name as a job sees it, relative to the listed path.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// The format in which a job wrote it, if a `_SUCCESS` manifest records that.
    pub format: Option<OutputFormat>,
    /// The XXH3-64 of its bytes in hex, if a `_SUCCESS` lists it.
    pub xxh3: Option<String>,
}

/// How much of a job's output is still in its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputState {
    /// All of it.
    Whole,
    /// Some of its files. The others were removed, changed, or replaced by a later job's.
    Partial,
    /// None of it, because a later job has replaced it.
    Replaced,
    /// None of it, because its files or its `_SUCCESS` were removed.
    Removed,
}

/// How much of one job's output is still in its folder, with a page of its files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OutputListing {
    /// How much of the output is there.
    pub state: OutputState,
    /// The job that last wrote to the folder. Null unless that is a different job.
    pub later_job: Option<JobId>,
    /// The first of the files that has records, in the main output if possible.
    pub first_with_records: Option<OutputFile>,
    /// A page of the job's own files, in name order.
    pub items: Vec<OutputFile>,
    /// Pass it as `after` to get the next page. The last page has none.
    pub next: Option<String>,
}

/// A file that a job wrote, and that is still there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OutputFile {
    /// Its path, which can be passed to the routes for files.
    pub path: String,
    /// Its path relative to the output folder.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// How many records it holds.
    pub records: u64,
    /// An opaque text that changes when the file does.
    pub version: String,
}

/// A link that downloads one file without a token, once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DownloadLink {
    /// Relative to the coordinator's URL.
    pub url: String,
}

/// A WebAssembly component that a tenant has stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ComponentInfo {
    /// The SHA-256 of its bytes, by which a job spec names it.
    pub digest: Digest,
    /// Its length in bytes.
    pub size: u64,
    /// When the tenant first uploaded it.
    pub uploaded_at: DateTime<Utc>,
}

/// A replay pack: one file with a task and all that it reads, from which the task can be run again elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pack {
    /// Where the file is in the tenant's home.
    pub path: String,
}

/// The value of the `ETag` header for a file's version.
pub fn entity_tag(version: &str) -> String {
    format!("\"{}\"", version.replace('"', ""))
}
