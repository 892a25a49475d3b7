//! The routes for workers. A poll takes the join token. The rest take an attempt's, which opens only its own
//! job and its tenant's home.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use shufflebox_protocol::draft::Draft;
use shufflebox_protocol::failure::{self, FailureKind};
use shufflebox_protocol::file_batch::{BatchRequest, BatchResponse, MAX_BATCH_WEIGHT, WantedFile};
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::message::Message;
use shufflebox_protocol::plan::{Boundaries, TaskContext};
use shufflebox_protocol::store::{InputFile, Location};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::{Orders, Poll};
use shufflebox_storage::{EntryKind, path};
use utoipa::IntoParams;

use super::auth::{AttemptCaller, ChunkedUpload, WorkerCaller};
use super::openapi::Binary;
use super::reply::Reply;
use super::transfer::{self, BINARY_TYPE};
use super::{Routes, Shared, routes};
use crate::disk_guard::StagingJob;
use crate::engine::AttemptGrant;
use crate::error::{ApiError, Result};
use crate::{App, places};

/// The largest poll. Its reports carry logs, counters and lists of files, each of which a job's limits bound.
const MAX_POLL: Size = Size::gib(1);

pub fn group() -> Routes {
    routes![poll, get_plan, get_boundaries, get_job_component, read_home, write_home, read_home_batch]
}

/// Report, and wait for orders
#[utoipa::path(post, path = "/v1/work/poll", tag = "work",
    responses((status = 200, description = "Orders", body = Binary, content_type = "application/msgpack")))]
async fn poll(_: WorkerCaller, State(app): Shared, body: Body) -> Result<Reply<Orders>> {
    let body = axum::body::to_bytes(body, MAX_POLL.bytes()).await;
    let body = body.map_err(|error| {
        ApiError::malformed(format_args!("cannot read a poll of at most {MAX_POLL}: {error}"))
    })?;
    let poll = Poll::decode(&body).map_err(ApiError::malformed)?;
    Ok(Reply(app.engine.poll(poll).await?))
}

/// Get the plan of the attempt's stage
#[utoipa::path(get, path = "/v1/work/plan", tag = "work",
    responses((status = 200, description = "The plan", body = Binary, content_type = "application/msgpack")))]
async fn get_plan(AttemptCaller(grant): AttemptCaller, State(app): Shared) -> Result<Reply<TaskContext>> {
    Ok(Reply(app.engine.plan(grant.job, grant.task.stage)?))
}

/// Get the boundaries of the attempt's stage
#[utoipa::path(get, path = "/v1/work/boundaries", tag = "work",
    responses((status = 200, description = "The boundaries", body = Binary, content_type = "application/msgpack")))]
async fn get_boundaries(
    AttemptCaller(grant): AttemptCaller,
    State(app): Shared,
) -> Result<Reply<Arc<Boundaries>>> {
    Ok(Reply(app.engine.boundaries(grant.job, grant.task.stage)?))
}

/// Get a component of the attempt's job
#[utoipa::path(get, path = "/v1/work/components/{digest}", tag = "work", params(("digest" = Digest, Path)),
    responses((status = 200, description = "The component", body = Binary, content_type = "application/octet-stream")))]
async fn get_job_component(
    AttemptCaller(grant): AttemptCaller,
    State(app): Shared,
    Path(digest): Path<Digest>,
) -> Result<Response> {
    if !grant.spec.components().is_some_and(|digests| digests.contains(&digest)) {
        return Err(ApiError::missing(format_args!("component {digest} in this job")));
    }
    let (size, content) = app.components.read(&grant.tenant, digest).await?;
    // Without a length, a proxy that speaks HTTP/1.0 takes a body that broke off for a whole one.
    Ok(([(CONTENT_TYPE, BINARY_TYPE)], [(CONTENT_LENGTH, size)], content).into_response())
}

/// The query parameter that names a file in the home of the attempt's tenant.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct HomePathParam {
    path: String,
}

impl HomePathParam {
    fn locate(&self, grant: &AttemptGrant) -> Result<Location> {
        Ok(Location { store: places::served_home(&grant.tenant), path: path::clean(&self.path)? })
    }
}

/// The part of a file that a task wants. It is in the query, because a caching proxy drops `Range` and `If-Match`.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FileRange {
    /// The offset of the first byte.
    start: u64,
    /// The offset after the last byte.
    end: u64,
    /// The file's version when the job was planned. If it has changed since, the answer is 412.
    version: String,
}

/// Read from a home on the coordinator's disk
#[utoipa::path(get, path = "/v1/work/home", tag = "work", params(HomePathParam, FileRange),
    responses((status = 206, description = "The range", body = Binary, content_type = "application/octet-stream")))]
async fn read_home(
    AttemptCaller(grant): AttemptCaller,
    State(app): Shared,
    Query(target): Query<HomePathParam>,
    Query(FileRange { start, end, version }): Query<FileRange>,
) -> Result<Response> {
    let Location { store: name, path } = target.locate(&grant)?;
    let store = app.open_store(&name)?;
    let entry = store.stat(&path).await?.filter(|entry| entry.kind == EntryKind::File);
    let entry = entry.ok_or_else(|| ApiError::missing(format_args!("file {path:?}")))?;
    transfer::download_range(&store, &InputFile { version, ..entry.to_input(&name, &path) }, start..end).await
}

/// Read many small files from a home on the coordinator's disk
#[utoipa::path(post, path = "/v1/work/home/batch", tag = "work",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "The files", body = Binary, content_type = "application/msgpack")))]
async fn read_home_batch(
    AttemptCaller(grant): AttemptCaller,
    State(app): Shared,
    body: Bytes,
) -> Result<Reply<BatchResponse>> {
    let mut batch = BatchRequest::decode(&body).map_err(ApiError::malformed)?;
    if batch.0.iter().map(WantedFile::weight).fold(0, u64::saturating_add) > MAX_BATCH_WEIGHT.0 {
        return Err(ApiError::too_large(format_args!("a batch of files may have {MAX_BATCH_WEIGHT}")));
    }
    for file in &mut batch.0 {
        file.path = path::clean(&file.path)?;
    }
    let contents = app.open_store(&places::served_home(&grant.tenant))?.read_batch(batch).await?;
    Ok(Reply(BatchResponse { request_digest: Digest::of(&body).0, contents }))
}

/// Write a file in the attempt's staging folder, or its replay pack
#[utoipa::path(put, path = "/v1/work/home", tag = "work", params(HomePathParam, Draft),
    responses((status = 204, description = "It is written and synced")))]
async fn write_home(
    AttemptCaller(grant): AttemptCaller,
    State(app): Shared,
    Query(target): Query<HomePathParam>,
    Query(draft): Query<Draft>,
    request: Request,
) -> Result<StatusCode> {
    let location = target.locate(&grant)?;
    let (store, home_folder) = (app.open_store(&location.store)?, app.registry.home_folder(&grant.tenant));
    let attempt_folder = path::attempt_folder(&grant.output.path, grant.job, grant.attempt);
    let claim = if grant.pack.as_ref() == Some(&location) {
        app.disk_guard.claim_for_upload(home_folder, 0).await?
    } else if places::is_within(&location, &Location { path: attempt_folder, ..grant.output.clone() }) {
        let staging_folder = path::staging_folder(&grant.output.path, grant.job);
        let job =
            StagingJob { id: grant.job, engine: app.engine.clone(), store: store.clone(), staging_folder };
        app.disk_guard.claim_for_job(home_folder, job).await?
    } else {
        return Err(ApiError::forbidden("an attempt writes only to its own staging folder"));
    };
    // Only a chunked upload (marked `ChunkedUpload`) can be resumed, and only in a staging folder, where an abandoned draft
    // is cleaned up.
    let is_resumable =
        grant.pack.is_none() && (draft.offset > 0 || request.extensions().get::<ChunkedUpload>().is_some());
    let engine = app.engine.clone();
    let content = transfer::body_stream(request).and_then(move |chunk| {
        let (app, tenant) = (app.clone(), grant.tenant.clone());
        async move { count_against_quota(&app, &tenant, chunk.len() as u64).await.map(|()| chunk) }
    });
    let content = claim.meter(content.boxed()).boxed();
    if !is_resumable {
        store.write(&location.path, content).await?;
        Ok(StatusCode::NO_CONTENT)
    } else if store.write_draft(&location.path, draft, content, move || engine.is_stopping()).await? {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(ApiError::new(
            StatusCode::GONE,
            "what was written of the file so far is gone or damaged, or there is no room to copy it",
        ))
    }
}

/// Counts a chunk against the tenant's quota. A task may write one file for hours, so the quota and the usage are
/// looked up again for each chunk.
async fn count_against_quota(app: &App, tenant: &TenantName, bytes: u64) -> failure::Result<()> {
    let take = async || {
        let allowance = async { app.allowance(&app.registry.tenant(tenant)?).await };
        allowance.await.map_err(|error| FailureKind::Disk.because(error))?.take(bytes)
    };
    if take().await.is_ok() {
        return Ok(());
    }
    // Since the tally was made, an earlier job may have replaced an output or dropped its data.
    app.stored_bytes.may_have_shrunk(tenant);
    take().await
}
