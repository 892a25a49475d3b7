//! Drafts: files that a task is still writing to a served home. It can resume them after the coordinator restarts.

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

/// The hidden file that a request's body goes into, and the offset in it. The hidden file is renamed to its real name
/// once the body has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct Draft {
    /// A random id for the draft. All requests with the same id must carry the same file.
    #[serde(rename = "draft")]
    pub id: u64,
    /// How much of the file comes before the body. An earlier request must have written that, or the answer is 410.
    pub offset: u64,
    /// XXH3-64 of those bytes, if there are any.
    pub checksum: u64,
    /// Whether the file is to bypass the coordinator's page cache, since nothing will read it soon.
    pub direct: bool,
}
