//! The routes that inspect jobs, cancel them, and pack their tasks for replay.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use shufflebox_protocol::api::{
    AttemptLog, AttemptStatus, JobState, JobStatus, OutputListing, Pack, Page, SplitStatus,
};
use shufflebox_protocol::ids::{JobId, TaskId};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Span;
use utoipa::IntoParams;

use super::auth::{Caller, JobPath, OwnJob, TenantParam};
use super::paging::{self, Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::error::{ApiError, Result};

/// Less than the 60 s that nginx waits for a response by default.
const MAX_WAIT: Duration = Duration::from_secs(55);
/// The longest page of statuses or logs, which can each be large.
const MAX_LARGE_ITEMS: usize = 100;

pub fn group() -> Routes {
    routes![
        list_jobs,
        get_job,
        get_spec,
        cancel_job,
        list_attempts,
        list_logs,
        list_splits,
        list_output,
        pack_task
    ]
}

/// The query parameters that filter jobs.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct JobFilter {
    /// Only the jobs in this state.
    #[param(nullable = false)]
    state: Option<JobState>,
    /// Only the jobs with this text in their name, id or output folder, ignoring case.
    #[serde(default)]
    #[param(required = false)]
    search: String,
}

/// List jobs, the newest first
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(TenantParam, JobFilter, Paging),
    responses((status = 200, description = "The caller's jobs, or for the admin everyone's", body = Page<JobStatus>)))]
async fn list_jobs(
    caller: Caller,
    State(app): Shared,
    Query(named): Query<TenantParam>,
    Query(JobFilter { state, search }): Query<JobFilter>,
    Query(paging): Query<Paging>,
) -> Paged<JobStatus> {
    let (tenant, limit) = (caller.tenant_filter(named)?, paging.limit()?.min(MAX_LARGE_ITEMS));
    if let Some(name) = &tenant {
        app.registry.tenant(name)?;
    }
    paging::from_engine(
        app.engine.search_jobs(tenant.as_ref(), state, &search, paging.cursor()?, limit).await?,
    )
}

/// The query parameter that turns a request for a status into a long poll.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WaitParam {
    /// Hold the answer until the job has finished, for this long and at most 55 s.
    #[param(nullable = false)]
    wait: Option<Span>,
}

/// Get a job's status, or wait for its end
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(JobPath, WaitParam),
    responses((status = 200, description = "The job", body = JobStatus)))]
async fn get_job(
    job: OwnJob,
    State(app): Shared,
    Query(WaitParam { wait }): Query<WaitParam>,
) -> Result<Reply<JobStatus>> {
    if let Some(wait) = wait
        && let Ok(finished) = tokio::time::timeout(wait.0.min(MAX_WAIT), app.engine.finished(job.id)).await
    {
        return Ok(Reply(finished?));
    }
    Ok(Reply(app.engine.status(job.id).await?))
}

/// Get a job's spec
#[utoipa::path(get, path = "/v1/jobs/{id}/spec", tag = "jobs", params(JobPath),
    responses((status = 200, description = "The spec, with its defaults and digests", body = JobSpec)))]
async fn get_spec(job: OwnJob, State(app): Shared) -> Result<Reply<Arc<JobSpec>>> {
    Ok(Reply(app.engine.spec(job.id).await?))
}

/// Cancel a job
///
/// Refused with 409 once it has begun to commit. Its state turns `cancelled` when it has been cleaned up.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(JobPath),
    responses((status = 200, description = "The job", body = JobStatus)))]
async fn cancel_job(job: OwnJob, State(app): Shared) -> Result<Reply<JobStatus>> {
    app.engine.cancel(job.id).await?;
    Ok(Reply(app.engine.status(job.id).await?))
}

/// List a job's attempts
#[utoipa::path(get, path = "/v1/jobs/{id}/attempts", tag = "jobs", params(JobPath, Paging),
    responses((status = 200, description = "Those that ended, in that order, then those that run", body = Page<AttemptStatus>)))]
async fn list_attempts(
    job: OwnJob,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Paged<AttemptStatus> {
    paging::from_engine(app.engine.attempts(job.id, paging.cursor()?, paging.limit()?).await?)
}

/// The query parameter that filters logs by task.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TaskParam {
    /// Only this task's logs. Refused with 404 until the job has planned that task.
    #[param(nullable = false)]
    task: Option<TaskId>,
}

/// List a job's logs
#[utoipa::path(get, path = "/v1/jobs/{id}/logs", tag = "jobs", params(JobPath, TaskParam, Paging),
    responses((status = 200, description = "Of the ended attempts that logged something", body = Page<AttemptLog>)))]
async fn list_logs(
    job: OwnJob,
    State(app): Shared,
    Query(TaskParam { task }): Query<TaskParam>,
    Query(paging): Query<Paging>,
) -> Paged<AttemptLog> {
    let limit = paging.limit()?.min(MAX_LARGE_ITEMS);
    paging::from_engine(app.engine.logs(job.id, task, paging.cursor()?, limit).await?)
}

/// List what each map task reads
#[utoipa::path(get, path = "/v1/jobs/{id}/splits", tag = "jobs", params(JobPath, Paging),
    responses((status = 200, description = "For the stages that are planned", body = Page<SplitStatus>)))]
async fn list_splits(job: OwnJob, State(app): Shared, Query(paging): Query<Paging>) -> Paged<SplitStatus> {
    paging::from_engine(app.engine.splits(job.id, paging.cursor()?, paging.limit()?).await?)
}

/// List what is left of a job's output
///
/// Other jobs' files in the same folder are left out. Refused with 409 for a plan, and unless the job has succeeded.
#[utoipa::path(get, path = "/v1/jobs/{id}/output", tag = "jobs", params(JobPath, Paging),
    responses((status = 200, description = "Its state, and a page of its files", body = OutputListing)))]
async fn list_output(
    job: OwnJob,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Json<OutputListing>> {
    let listing = app.engine.output(job.id).await?;
    let Reply(Page { items, next }) = paging.by_key(listing.items, |file| file.name.clone())?;
    Ok(Json(OutputListing { items, next, ..listing }))
}

/// Pack a task for replay
///
/// For a job that has finished. Answers when a worker has written the task and its input to one file in the home of the job's tenant.
#[utoipa::path(post, path = "/v1/jobs/{id}/tasks/{task}/pack", tag = "jobs",
    params(JobPath, ("task" = TaskId, Path)),
    responses((status = 200, description = "Where the pack is", body = Pack)))]
async fn pack_task(job: OwnJob, State(app): Shared, path: Path<(JobId, TaskId)>) -> Result<Reply<Pack>> {
    let Path((_, task)) = path;
    for digest in app.engine.spec(job.id).await?.components().into_iter().flatten() {
        if !app.components.has(&job.owner, digest).await? {
            return Err(ApiError::conflict(format_args!(
                "the job's component {digest} was deleted: upload it again"
            )));
        }
    }
    Ok(Reply(Pack { path: app.engine.pack(job.id, task).await? }))
}
