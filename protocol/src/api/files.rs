//! What a tenant keeps on the cluster.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// In the form that the listed path had, so it can be passed to any other call.
    pub path: String,
    /// Relative to the listed folder. Empty if the listed path is this file.
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    pub modified_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ComponentInfo {
    pub digest: Digest,
    pub size: u64,
    pub uploaded_at: DateTime<Utc>,
}

/// A task and all that it reads, in one file from which it can be replayed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pack {
    /// In the tenant's home.
    pub path: String,
}
