//! Times in requests. chrono's own refusals, such as "premature end of input", do not say what is expected.

use chrono::{DateTime, Utc};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// For `#[serde(deserialize_with)]`.
pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let time = Option::<String>::deserialize(deserializer)?.map(|text| text.parse()).transpose();
    time.map_err(|_| D::Error::custom("expected a time in RFC 3339, such as 2026-01-01T00:00:00Z"))
}
