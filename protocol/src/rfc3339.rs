//! Reading times in requests, with an error that says what is expected. chrono's own, such as "premature end of
//! input", do not.

use chrono::{DateTime, Utc};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads an optional time in RFC 3339, for `#[serde(deserialize_with)]`.
pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let time = Option::<String>::deserialize(deserializer)?.map(|text| text.parse()).transpose();
    time.map_err(|_| D::Error::custom("expected a time in RFC 3339, such as 2026-01-01T00:00:00Z"))
}
