//! Stores and the files in them, as the coordinator and workers describe them to each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::secret::Secret;

/// All that is needed to open a store. It may hold credentials, so it goes to workers and never to tenants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum StoreConfig {
    /// The whole file system of the caller of `shufflebox run`. Links are followed.
    Caller,
    /// A folder that this process can see. No link leads out of it.
    Folder {
        /// The folder's absolute path, which is the same on the coordinator and on every worker.
        #[schema(value_type = String)]
        root: PathBuf,
    },
    /// A home on the coordinator's disk, as a worker reaches it.
    Served,
    /// A bucket of Amazon S3, or of a server that speaks its API.
    S3 {
        /// The bucket's name.
        bucket: String,
        /// The server's URL. By default, Amazon's.
        endpoint: Option<String>,
        /// The region that requests are signed for.
        region: Option<String>,
        /// How requests are signed.
        credentials: S3Credentials,
    },
    /// A Hadoop file system.
    Hdfs {
        /// Its NameNode or name service, as in `hdfs://namenode:8020`.
        url: String,
        /// Hadoop settings, as in `hdfs-site.xml`.
        #[serde(default)]
        settings: BTreeMap<String, String>,
    },
}

/// How requests to S3 are signed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum S3Credentials {
    /// With an access key.
    Keys {
        /// As in `AWS_ACCESS_KEY_ID`.
        access_key_id: Secret,
        /// As in `AWS_SECRET_ACCESS_KEY`.
        secret_access_key: Secret,
        /// As in `AWS_SESSION_TOKEN`. Only a temporary key has one.
        session_token: Option<Secret>,
    },
    /// With the credentials of this AWS profile, which the coordinator and each worker find in their own files and
    /// refresh.
    Profile(String),
    /// Requests are not signed, as for a public bucket.
    Anonymous,
    /// With the cloud's role for this machine. It is never the default.
    InstanceRole,
}

/// A path in one of a job's stores.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The store's name: a key of `TaskContext::stores`.
    pub store: String,
    /// Segments joined by `/`, with none empty, `.` or `..`. The empty path is the store's root.
    pub path: String,
}

/// A file as it was when the job was planned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    /// Where it is.
    pub location: Location,
    /// The path as the user would write it, for messages.
    pub shown: String,
    /// The path relative to its input, for the guest.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// An opaque text that changes when the file does, such as an ETag. A read fails if the file's version differs.
    pub version: String,
    /// The size of its blocks, in a store that has them.
    pub block_size: Option<u64>,
}

/// A file that an attempt wrote and that nobody can see yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    /// Its path under the output folder once published, such as `rejected/part-m-00003`.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// The number of records in it.
    pub records: u64,
    /// XXH3-64 of its bytes.
    pub checksum: u64,
    /// Where its bytes are until it is published.
    pub staging: Staging,
}

/// Where a staged file's bytes wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staging {
    /// In a hidden file, to be renamed or read by the next stage.
    File {
        /// The file's path in the output's store.
        path: String,
    },
    /// In an S3 multipart upload to its final path, to be completed.
    Upload {
        /// The upload's id.
        id: String,
        /// The ETags of its parts, in order.
        parts: Vec<String>,
    },
    /// In a file that an earlier incremental run left: published already, or among its kept data. It is not this job's
    /// to remove.
    Kept {
        /// The file's path in the output's store.
        path: String,
        /// Its version when it was known to be whole.
        version: String,
    },
}

impl StagedFile {
    /// The file as an input to read, if an earlier incremental run kept it. `store` is the name of the output's store.
    pub fn as_kept(&self, store: &str) -> Option<InputFile> {
        let Staging::Kept { path, version } = &self.staging else { return None };
        Some(InputFile {
            location: Location { store: store.into(), path: path.clone() },
            shown: path.clone(),
            name: self.name.clone(),
            size: self.size,
            version: version.clone(),
            block_size: None,
        })
    }
}
