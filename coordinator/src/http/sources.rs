//! The route by which a reducer's worker learns where map output is. It takes an attempt's token.

use std::sync::Arc;

use axum::extract::State;
use shufflebox_protocol::sources::SourceList;

use super::auth::AttemptCaller;
use super::openapi::Binary;
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::error::Result;

pub fn group() -> Routes {
    routes![get_sources]
}

/// List the workers that have the map output of the attempt's stage
#[utoipa::path(get, path = "/v1/work/sources", tag = "work",
    responses((status = 200, description = "The workers", body = Binary, content_type = "application/zstd")))]
async fn get_sources(
    AttemptCaller(grant): AttemptCaller,
    State(app): Shared,
) -> Result<Reply<Arc<SourceList>>> {
    Ok(Reply(app.engine.sources(grant.job, grant.task.stage)?))
}
