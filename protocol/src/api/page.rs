//! The pages in which the API returns every list.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most items that one page holds.
pub const MAX_PAGE: u32 = 10_000;

/// One page of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    /// This page's part of the list. It may be short or empty without being the last.
    pub items: Vec<T>,
    /// Pass it as `after` to get the next page. The last page has none.
    pub next: Option<String>,
}
