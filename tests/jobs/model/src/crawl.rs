use serde::Deserialize;
use shufflebox::{IntoPlan, Row, Stage, Timestamp};

#[derive(Deserialize)]
struct Page {
    target_uri: String,
    date: Timestamp,
    http_status: Option<i64>,
    http_content_type: Option<String>,
    language: Option<String>,
    payload: String,
}

/// Some columns of each record of a web archive.
pub fn pages() -> impl IntoPlan {
    Stage::map(|page: &Row<Page>, out| {
        let Page { target_uri, date, http_status, http_content_type, language, payload } = &**page;
        out.emit(target_uri, (date, http_status, http_content_type, language, payload));
    })
    .map_only()
}
