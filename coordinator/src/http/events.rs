//! A job's progress, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::stream;
use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::message::Message;

use super::auth::{JobPath, OwnJob};
use super::{Routes, Shared, routes};
use crate::engine::Engine;

/// The least time between events, however many tasks a job has. Only the job's last event is sent sooner.
const EVENT_INTERVAL: Duration = Duration::from_millis(250);

pub fn group() -> Routes {
    routes![follow_job]
}

/// Follow a job
///
/// Each `status` event holds the whole `JobStatus`, so missing one loses nothing. The first comes at once, and
/// the stream ends with the one in which the job has finished.
#[utoipa::path(get, path = "/v1/jobs/{id}/events", tag = "jobs", params(JobPath),
    responses((status = 200, description = "Server-sent events", content_type = "text/event-stream")))]
async fn follow_job(job: OwnJob, State(app): Shared) -> impl IntoResponse {
    let events = stream::unfold((app, None), move |(app, last)| async move {
        let status = next_status(&app.engine, job.id, last).await?;
        let event = Event::default().event("status").data(String::from_utf8_lossy(&status.encode()));
        Some((Ok::<_, Infallible>(event), (app, Some(status))))
    });
    // Without this header, nginx holds events back until it has a buffer full of them.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
}

/// Waits for a status that differs from the last one sent. None ends the stream.
async fn next_status(engine: &Engine, job: JobId, last: Option<JobStatus>) -> Option<JobStatus> {
    let Some(last) = last else { return engine.status(job).await.ok() };
    while !last.state.is_finished() {
        let status = match tokio::time::timeout(EVENT_INTERVAL, engine.finished(job)).await {
            Ok(finished) => finished.ok()?,
            Err(_) => engine.status(job).await.ok()?,
        };
        if status != last {
            return Some(status);
        }
    }
    None
}
