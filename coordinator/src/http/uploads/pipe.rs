//! The pipe between an upload's requests and its route: chunks go in, in order, and the response comes back.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::stream;
use tokio::sync::watch;

use crate::error::{ApiError, Result};

/// Joins chunks into one body. It holds a single chunk, so a slow route slows its client down.
pub struct Pipe {
    declared_length: Option<u64>,
    state: watch::Sender<State>,
}

/// What the two ends of a pipe share. Each waits for the other through the `watch` channel that holds it.
#[derive(Default)]
struct State {
    /// The bytes taken so far, which is also the offset of the next chunk.
    length: u64,
    /// The chunk that the route reads next.
    queued: Option<Bytes>,
    /// Whether the client has ended the body.
    is_complete: bool,
    response: Option<Response<Bytes>>,
}

impl Pipe {
    pub fn new(declared_length: Option<u64>) -> Self {
        Self { declared_length, state: watch::Sender::default() }
    }

    /// The body for the route. It ends only after [`Self::finish`], so a part is never taken for the whole.
    pub fn body(&self) -> Body {
        Body::from_stream(stream::unfold(self.state.clone(), |state| async move {
            wait_until(&state, |state| state.queued.is_some() || state.is_complete).await;
            let mut chunk = None;
            state.send_modify(|state| chunk = state.queued.take());
            Some((Ok::<_, Infallible>(chunk?), state))
        }))
    }

    /// Keeps the route's response, so that a client who missed it can ask again.
    pub async fn set_response(&self, response: Response) {
        let (parts, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.expect("a POST or a PUT is answered from memory");
        self.state.send_modify(|state| {
            state.queued = None;
            state.response = Some(Response::from_parts(parts, body));
        });
    }

    /// Waits for the chunk's turn, and hands it to the route. A chunk that was taken before is acknowledged again.
    pub async fn write(&self, offset: u64, chunk: Bytes) -> Result<Response> {
        let end = offset.saturating_add(chunk.len() as u64);
        if let Some(length) = self.declared_length.filter(|length| end > *length) {
            return Err(ApiError::malformed(format_args!("the chunk goes past the body's {length} bytes")));
        }
        let mut changes = self.state.subscribe();
        loop {
            let mut outcome = None;
            self.state.send_if_modified(|state| {
                let length_before = state.length;
                outcome = state.offer(offset, &chunk);
                state.length != length_before
            });
            if let Some(outcome) = outcome {
                return outcome;
            }
            changes.changed().await.expect("the pipe holds a sender");
        }
    }

    /// Ends the body, which must have `length` bytes, and waits for the route's response.
    pub async fn finish(&self, length: u64) -> Result<Response> {
        let mut outcome = Ok(());
        self.state.send_modify(|state| {
            let expected = [length, self.declared_length.unwrap_or(length)];
            match expected.into_iter().find(|expected| *expected != state.length) {
                Some(expected) if state.response.is_none() => {
                    let detail = format!("the upload has {} bytes, and not {expected}", state.length);
                    outcome = Err(ApiError::conflict(detail));
                }
                _ => state.is_complete = true,
            }
        });
        outcome?;
        wait_until(&self.state, |state| state.response.is_some()).await;
        Ok(self.state.borrow().response.clone().expect("it was just set").map(Body::from))
    }
}

impl State {
    /// Takes a chunk if it can, and gives the answer to it. None means that the chunk must wait.
    fn offer(&mut self, offset: u64, chunk: &Bytes) -> Option<Result<Response>> {
        if let Some(refusal) = self.refusal() {
            return Some(Ok(refusal.clone().map(Body::from)));
        }
        let end = offset.saturating_add(chunk.len() as u64);
        // A route may succeed without reading to the end, and then the rest is dropped.
        if end > self.length && !chunk.is_empty() && self.response.is_none() {
            if offset < self.length || self.is_complete {
                let detail = format!("the chunk does not continue the {} bytes of the upload", self.length);
                return Some(Err(ApiError::conflict(detail)));
            }
            if offset > self.length || self.queued.is_some() {
                return None;
            }
            self.length = end;
            self.queued = Some(chunk.clone());
        }
        Some(Ok(StatusCode::NO_CONTENT.into_response()))
    }

    fn refusal(&self) -> Option<&Response<Bytes>> {
        self.response.as_ref().filter(|response| !response.status().is_success())
    }
}

async fn wait_until(state: &watch::Sender<State>, holds: impl FnMut(&State) -> bool) {
    state.subscribe().wait_for(holds).await.expect("the caller holds a sender");
}
