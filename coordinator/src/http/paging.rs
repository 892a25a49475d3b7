//! The `after` and `limit` of every list.

use axum::Json;
use serde::Deserialize;
use shufflebox_protocol::api::{MAX_PAGE, Page};
use utoipa::IntoParams;

use crate::engine;
use crate::error::{Refusal, Result};

pub type Paged<T> = Result<Json<Page<T>>>;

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
            _ => Err(Refusal::malformed(format_args!("limit must be from 1 to {MAX_PAGE}"))),
        }
    }

    /// For the engine's lists.
    pub fn cursor(&self) -> Result<Option<u64>> {
        let cursor = self.after.as_deref().map(str::parse).transpose();
        cursor.map_err(|_| Refusal::malformed("after must be the next of an earlier page"))
    }

    /// A page of a whole list, in the order of its keys. It skips and repeats nothing if the list changes.
    pub fn by_key<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> Paged<T> {
        let limit = self.limit()?;
        items.retain(|item| self.after.as_ref().is_none_or(|after| key(item) > *after));
        items.sort_by_cached_key(&key);
        let next = (items.len() > limit).then(|| key(&items[limit - 1]));
        items.truncate(limit);
        Ok(Json(Page { items, next }))
    }
}

pub fn from_engine<T>(page: engine::Page<T>) -> Paged<T> {
    Ok(Json(Page { items: page.items, next: page.next.map(|cursor| cursor.to_string()) }))
}
