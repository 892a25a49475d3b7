//! The routes for workers. A poll takes the join token. The rest take an attempt's, which opens only its own
//! job and its tenant's home.

use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::store::Location;
use shufflebox_protocol::units::Size;
use shufflebox_storage::{EntryKind, path};
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::auth::{Attempt, Worker};
use super::openapi::Binary;
use super::transfer::{self, BINARY_TYPE};
use super::{Routes, Shared};
use crate::engine::AttemptGrant;
use crate::error::{Refusal, Result};
use crate::places;

/// Reports carry logs, counters and lists of files, each of which a job's limits bound.
const MAX_POLL: Size = Size::gib(1);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(poll))
        .routes(routes!(get_plan))
        .routes(routes!(get_boundaries))
        .routes(routes!(get_job_component))
        .routes(routes!(read_home, write_home))
}

fn packed(message: &impl Serialize) -> Response {
    let body = rmp_serde::to_vec_named(message).expect("a message has only plain data");
    ([(CONTENT_TYPE, "application/msgpack")], body).into_response()
}

/// Report, and wait for orders
#[utoipa::path(post, path = "/v1/work/poll", tag = "work",
    responses((status = 200, description = "Orders", body = Binary, content_type = "application/msgpack")))]
async fn poll(_: Worker, State(app): Shared, body: Body) -> Result<Response> {
    let body = axum::body::to_bytes(body, MAX_POLL.bytes()).await;
    let body = body.map_err(|error| {
        Refusal::malformed(format_args!("cannot read a poll of at most {MAX_POLL}: {error}"))
    })?;
    let poll = rmp_serde::from_slice(&body).map_err(Refusal::malformed)?;
    Ok(packed(&app.engine.poll(poll).await?))
}

/// Get the plan of the attempt's job
#[utoipa::path(get, path = "/v1/work/plan", tag = "work",
    responses((status = 200, description = "The plan", body = Binary, content_type = "application/msgpack")))]
async fn get_plan(Attempt(grant): Attempt, State(app): Shared) -> Result<Response> {
    Ok(packed(&app.engine.plan(grant.job)?))
}

/// Get the boundaries of the attempt's stage
#[utoipa::path(get, path = "/v1/work/boundaries", tag = "work",
    responses((status = 200, description = "The boundaries", body = Binary, content_type = "application/msgpack")))]
async fn get_boundaries(Attempt(grant): Attempt, State(app): Shared) -> Result<Response> {
    Ok(packed(&app.engine.boundaries(grant.job, grant.task.stage)?))
}

/// Get a component of the attempt's job
#[utoipa::path(get, path = "/v1/work/components/{digest}", tag = "work", params(("digest" = Digest, Path)),
    responses((status = 200, description = "The component", body = Binary, content_type = "application/octet-stream")))]
async fn get_job_component(
    Attempt(grant): Attempt,
    State(app): Shared,
    Path(digest): Path<Digest>,
) -> Result<Response> {
    if !grant.spec.components().is_some_and(|digests| digests.contains(&digest)) {
        return Err(Refusal::missing(format_args!("component {digest} in this job")));
    }
    let content = ReaderStream::with_capacity(app.components.read(&grant.tenant, digest).await?, 1 << 20);
    Ok(([(CONTENT_TYPE, BINARY_TYPE)], Body::from_stream(content)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InHome {
    path: String,
}

impl InHome {
    fn locate(&self, grant: &AttemptGrant) -> Result<Location> {
        Ok(Location { store: places::served_home(&grant.tenant), path: path::clean(&self.path)? })
    }
}

/// Read from a home on the coordinator's disk
#[utoipa::path(get, path = "/v1/work/home", tag = "work", params(InHome),
    responses((status = 206, description = "The range", body = Binary, content_type = "application/octet-stream")))]
async fn read_home(
    Attempt(grant): Attempt,
    State(app): Shared,
    Query(target): Query<InHome>,
    headers: HeaderMap,
) -> Result<Response> {
    let Location { store: name, path } = target.locate(&grant)?;
    let store = app.open_store(&name)?;
    let entry = store.stat(&path).await?.filter(|entry| entry.kind == EntryKind::File);
    let entry = entry.ok_or_else(|| Refusal::missing(format_args!("file {path:?}")))?;
    transfer::download(&store, &entry.to_input(&name, &path), &headers)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Slice {
    /// Where in the file the body goes. The slice at 0 makes the file. Without this, the body is the whole file.
    offset: Option<u64>,
}

/// Write to the attempt's staging folder, or its pack
#[utoipa::path(put, path = "/v1/work/home", tag = "work", params(InHome, Slice),
    responses((status = 204, description = "It is written and synced")))]
async fn write_home(
    Attempt(grant): Attempt,
    State(app): Shared,
    Query(target): Query<InHome>,
    Query(Slice { offset }): Query<Slice>,
    request: Request,
) -> Result<StatusCode> {
    let location = target.locate(&grant)?;
    let path = path::attempt_folder(&grant.output.path, grant.job, grant.attempt);
    if !places::is_within(&location, &Location { path, ..grant.output })
        && grant.pack.as_ref() != Some(&location)
    {
        return Err(Refusal::forbidden("an attempt writes only to its own staging folder"));
    }
    // The job's own limit bounds its files.
    let content = transfer::upload(
        request,
        Size(u64::MAX),
        app.allowance(&app.registry.tenant(&grant.tenant)?).await?,
    )?;
    let store = app.open_store(&location.store)?;
    match offset {
        Some(offset) => store.write_slice(&location.path, offset, content).await?,
        None => store.write(&location.path, content).await.map(drop)?,
    }
    Ok(StatusCode::NO_CONTENT)
}
