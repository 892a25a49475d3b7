//! Paging: the query parameters `after` and `limit` that every list takes.

use serde::Deserialize;
use shufflebox_protocol::api::{MAX_PAGE, Page};
use utoipa::IntoParams;

use super::reply::Reply;
use crate::engine;
use crate::error::{ApiError, Result};

/// The response of a route that lists.
pub type Paged<T> = Result<Reply<Page<T>>>;

/// The query parameters that choose a page.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// At most this many items. A page may be shorter and still not be the last.
    #[param(default = 100, minimum = 1, maximum = 10_000)]
    limit: Option<u32>,
}

impl Paging {
    pub fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(100) {
            limit @ 1..=MAX_PAGE => Ok(limit as usize),
            _ => Err(ApiError::malformed(format_args!("limit must be from 1 to {MAX_PAGE}"))),
        }
    }

    /// `after` as a position in one of the engine's lists.
    pub fn cursor(&self) -> Result<Option<u64>> {
        let cursor = self.after.as_deref().map(str::parse).transpose();
        cursor.map_err(|_| ApiError::malformed("after must be the next of an earlier page"))
    }

    /// Cuts a page from a whole list, in the order of its keys. Paging skips and repeats nothing if the list changes.
    pub fn by_key<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Paged<T> {
        let limit = self.limit()?;
        items.retain(|item| self.after.as_ref().is_none_or(|after| key(item) > *after));
        items.sort_by_cached_key(&key);
        let next = (items.len() > limit).then(|| key(&items[limit - 1]));
        items.truncate(limit);
        Ok(Reply(Page { items, next }))
    }
}

/// Turns a page of the engine's into the API's.
pub fn from_engine<T>(page: engine::CursorPage<T>) -> Paged<T> {
    Ok(Reply(Page { items: page.items, next: page.next.map(|cursor| cursor.to_string()) }))
}
