//! Where files live, and how the coordinator and workers speak of them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::secret::Secret;

/// Enough to open a store. It may hold credentials, so it goes to workers and never to tenants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum StoreConfig {
    /// The whole file system of the caller of `shufflebox run`. Links are followed.
    Caller,
    /// A folder that this process can see. No link leads out of it.
    Folder {
        #[schema(value_type = String)]
        root: PathBuf,
    },
    /// A home on the coordinator's disk, as a worker reaches it.
    Served,
    S3 {
        bucket: String,
        endpoint: Option<String>,
        region: Option<String>,
        credentials: S3Credentials,
    },
    Hdfs {
        url: String,
        /// Hadoop settings, as in `hdfs-site.xml`.
        #[serde(default)]
        settings: BTreeMap<String, String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum S3Credentials {
    Keys {
        access_key_id: Secret,
        secret_access_key: Secret,
        session_token: Option<Secret>,
    },
    Anonymous,
    /// The cloud's role for this machine. Never a default.
    InstanceRole,
}

/// A path in one of a job's stores: segments joined by `/`, with none empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// A key of `JobPlan::stores`.
    pub store: String,
    pub path: String,
}

/// A file as it was when the job was planned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    pub location: Location,
    /// The path as the user would write it, for messages.
    pub shown: String,
    /// The path relative to its input, for the guest.
    pub name: String,
    pub size: u64,
    /// Changes when the file does.
    pub version: String,
    /// Only where the store has blocks.
    pub block_size: Option<u64>,
}

/// A file that an attempt wrote and that nobody can see yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    /// Its path under the output folder once published, such as `rejected/part-m-00003`.
    pub name: String,
    pub size: u64,
    pub records: u64,
    /// XXH3-64 of its bytes.
    pub checksum: u64,
    pub staging: Staging,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staging {
    /// At this path in the output's store, to be renamed or read by the next stage.
    File { path: String },
    /// In a multipart upload to its final path, to be completed.
    Upload { id: String, parts: Vec<String> },
}
