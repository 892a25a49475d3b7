//! Serves map output to other workers.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use bytes::Bytes;
use futures::{StreamExt, stream};
use shufflebox_protocol::ids::{JobId, StageId};
use shufflebox_storage::buffer_pool::BufferPool;
use tokio::task::{JoinError, spawn_blocking};

use super::{DiskRun, MapOutputs, MapSet, Segment, as_block};
use crate::server::bearer_token;

const CHUNK_BYTES: usize = 512 << 10;
/// The limit on a request's bitmap of maps, which allows for far more maps than a coordinator can hold.
const MAX_SET_BYTES: usize = 16 << 20;

pub fn routes(outputs: Arc<MapOutputs>) -> Router {
    Router::new().route("/v1/shuffle/{job}/{stage}/{partition}", post(partition)).with_state(outputs)
}

async fn partition(
    State(outputs): State<Arc<MapOutputs>>,
    Path((job, stage, partition)): Path<(JobId, u32, u32)>,
    headers: HeaderMap,
    except: Body,
) -> Result<Body, StatusCode> {
    let (token, held) = (bearer_token(&headers).ok_or(StatusCode::UNAUTHORIZED)?, outputs.clone());
    let stage = StageId { job, stage };
    // The token is checked before the body is read, so that an unauthorized caller cannot take up memory.
    if !outputs.is_opened_by(stage, &token) {
        return Err(StatusCode::NOT_FOUND);
    }
    let except = to_bytes(except, MAX_SET_BYTES).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    let find = move || held.segments((stage, partition), &token, &MapSet(except));
    let segments = spawn_blocking(find).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    if segments.is_empty() {
        return Err(StatusCode::NOT_FOUND);
    }
    let list: Vec<_> = segments.iter().map(|segment| segment.header).collect();
    let list = as_block(&rmp_serde::to_vec(&list).expect("segment headers are plain data"));
    let spans = segments.chunk_by(Segment::adjoins).map(Segment::span).filter(|span| span.bytes() > 0);
    let spans = VecDeque::from_iter(spans);
    let chunk_bytes = spans.iter().map(DiskRun::bytes).sum::<u64>().min(CHUNK_BYTES as u64) as usize;
    let unsent = Unsent { outputs, spans, sent_of_first: 0, chunk_bytes, buffers: BufferPool::default() };
    let chunks = stream::try_unfold(unsent, |mut unsent| {
        spawn_blocking(move || unsent.next_chunk().map(|chunk| (chunk, unsent)))
    });
    Ok(Body::from_stream(stream::iter([Ok::<_, JoinError>(list.into())]).chain(chunks)))
}

/// The part of an answer that has not been sent yet.
struct Unsent {
    outputs: Arc<MapOutputs>,
    /// Each is one or more segments that adjoin.
    spans: VecDeque<DiskRun>,
    sent_of_first: u64,
    chunk_bytes: usize,
    buffers: BufferPool,
}

impl Unsent {
    /// Reads the next piece of the answer. Short spans share a chunk.
    fn next_chunk(&mut self) -> Option<Bytes> {
        if self.spans.is_empty() {
            return None;
        }
        let (mut chunk, mut filled) = (self.buffers.take(self.chunk_bytes), 0);
        while let Some(span) = self.spans.front() {
            let length = (span.bytes() - self.sent_of_first).min(self.chunk_bytes as u64);
            let Some(part) = chunk[filled..].get_mut(..length as usize) else { break };
            self.outputs.metrics.reads.inc();
            // Zeros fail their checksum, which tells the reducer which map must run again.
            if span.read_at(self.sent_of_first, part).is_err() {
                part.fill(0);
            }
            filled += part.len();
            self.sent_of_first += length;
            if self.sent_of_first == span.bytes() {
                self.spans.pop_front();
                self.sent_of_first = 0;
            }
        }
        self.outputs.metrics.served_bytes.inc_by(filled as u64);
        Some(Bytes::from(chunk).slice(..filled))
    }
}
