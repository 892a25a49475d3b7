//! A job's progress, as server-sent events.

use std::time::Duration;

use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{Stream, stream};
use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::ids::JobId;
use utoipa_axum::routes;

use super::auth::{JobPath, OwnJob};
use super::{Routes, Shared};
use crate::engine::Engine;

/// The least time between events, however many tasks a job has. Its end is sent at once.
const PACE: Duration = Duration::from_millis(250);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(follow_job))
}

/// Follow a job
///
/// Each `status` event holds the whole `JobStatus`, so none that is missed matters. The first comes at once, and
/// the stream ends with the one in which the job has finished.
#[utoipa::path(get, path = "/v1/jobs/{id}/events", tag = "jobs", params(JobPath),
    responses((status = 200, description = "Server-sent events", content_type = "text/event-stream")))]
async fn follow_job(job: OwnJob, State(app): Shared) -> Sse<impl Stream<Item = Result<Event, axum::Error>>> {
    let events = stream::unfold((app, None), move |(app, last)| async move {
        let status = next_status(&app.engine, job.id, last).await?;
        Some((Event::default().event("status").json_data(&status), (app, Some(status))))
    });
    Sse::new(events).keep_alive(KeepAlive::default())
}

async fn next_status(engine: &Engine, job: JobId, last: Option<JobStatus>) -> Option<JobStatus> {
    let Some(last) = last else { return engine.status(job).await.ok() };
    while !last.state.is_finished() {
        let status = match tokio::time::timeout(PACE, engine.finished(job)).await {
            Ok(finished) => finished.ok()?,
            Err(_) => engine.status(job).await.ok()?,
        };
        if status != last {
            return Some(status);
        }
    }
    None
}
