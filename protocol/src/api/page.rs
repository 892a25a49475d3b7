//! Lists come a page at a time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most items that one page holds.
pub const MAX_PAGE: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` to get the next page. The last page has none.
    pub next: Option<String>,
}
