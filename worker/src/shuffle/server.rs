//! Serves map output to other workers.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use futures::{StreamExt, stream};
use shufflebox_protocol::ids::{JobId, StageId};
use shufflebox_runner::block::Header;
use tokio::task::{JoinError, spawn_blocking};

use super::{DiskRun, MapOutputs};
use crate::server::bearer_token;

const CHUNK_BYTES: usize = 512 << 10;

pub fn routes(outputs: Arc<MapOutputs>) -> Router {
    Router::new().route("/v1/shuffle/{job}/{stage}/{partition}", get(partition)).with_state(outputs)
}

async fn partition(
    State(outputs): State<Arc<MapOutputs>>,
    Path((job, stage, partition)): Path<(JobId, u32, u32)>,
    headers: HeaderMap,
) -> Result<Body, StatusCode> {
    let token = bearer_token(&headers).ok_or(StatusCode::UNAUTHORIZED)?;
    let (segments, runs): (Vec<_>, VecDeque<_>) =
        outputs.segments(StageId { job, stage }, partition, &token).into_iter().unzip();
    if segments.is_empty() {
        return Err(StatusCode::NOT_FOUND);
    }
    let list = rmp_serde::to_vec(&segments).expect("segment headers are plain data");
    let list = [&Header::of(&list, list.len()).to_bytes()[..], &list].concat();
    let chunks = stream::try_unfold(Unsent { runs, sent_of_first: 0 }, |mut unsent| {
        spawn_blocking(move || unsent.next_chunk().map(|chunk| (chunk, unsent)))
    });
    Ok(Body::from_stream(stream::iter([Ok::<_, JoinError>(list)]).chain(chunks)))
}

/// The part of an answer that has not been sent yet.
struct Unsent {
    runs: VecDeque<DiskRun>,
    sent_of_first: u64,
}

impl Unsent {
    /// Reads the next piece of the answer. Small runs share a chunk.
    fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        while let Some(run) = self.runs.front().filter(|_| chunk.len() < CHUNK_BYTES) {
            let start = chunk.len();
            let length = (run.bytes() - self.sent_of_first).min((CHUNK_BYTES - start) as u64);
            chunk.resize(start + length as usize, 0);
            // Zeros fail their checksum, which tells the reducer exactly which map must run again.
            if length > 0 && run.read_at(self.sent_of_first, &mut chunk[start..]).is_err() {
                chunk[start..].fill(0);
            }
            self.sent_of_first += length;
            if self.sent_of_first == run.bytes() {
                self.runs.pop_front();
                self.sent_of_first = 0;
            }
        }
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }
}
