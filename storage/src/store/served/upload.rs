//! The upload of a file to a served home, which goes on after a restart of the coordinator.

use std::time::Duration;

use futures::FutureExt;
use reqwest::Body;
use shufflebox_protocol::api::MAX_CHUNK;
use shufflebox_protocol::client::CHUNKS_IN_FLIGHT;
use shufflebox_protocol::draft::Draft;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::store::Staging;
use tokio_util::sync::CancellationToken;

use super::backlog::Backlog;
use super::{Served, failure};
use crate::store::parts::stopped;
use crate::store::streamed::{StreamedFile, UNREAD_CHUNKS};

/// The chunks that a coordinator may not have written when it dies: those in flight, one that waits, and one in hand.
const UNWRITTEN_CHUNKS: usize = CHUNKS_IN_FLIGHT + 2;
const CHUNKS_HELD: usize = UNWRITTEN_CHUNKS + UNREAD_CHUNKS;
/// How often in a row an upload may break off at the same place.
const MAX_TRIES: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Served {
    /// Starts the file at `path`, with at most `buffer_bytes` in memory. Unless `is_read_soon`, the file bypasses the
    /// coordinator's page cache, provided that `buffer_bytes` has room for chunks of the largest size.
    pub fn stream_file(
        &self,
        path: String,
        buffer_bytes: usize,
        is_read_soon: bool,
        stop: &CancellationToken,
    ) -> StreamedFile {
        let chunk_bytes = (buffer_bytes / CHUNKS_HELD).clamp(1, MAX_CHUNK.bytes());
        let home = self.clone();
        let draft = Draft { id: fastrand::u64(..), direct: !is_read_soon, ..Draft::default() };
        StreamedFile::start(chunk_bytes, stop, |chunks, stop| {
            let backlog = Backlog::new(chunks, UNWRITTEN_CHUNKS, draft);
            async move {
                match stop.run_until_cancelled(home.upload(&path, backlog, chunk_bytes)).await {
                    Some(outcome) if !stop.is_cancelled() => outcome.map(|()| Staging::File { path }),
                    _ => Err(stopped()),
                }
            }
            .boxed()
        })
    }

    /// Sends a file, and starts again from its backlog whenever the upload is lost.
    async fn upload(&self, path: &str, backlog: Backlog, chunk_bytes: usize) -> Result<()> {
        let (mut offset, mut tries) = (0, 0);
        loop {
            let (draft, content) = backlog.replay();
            tries = if draft.offset == offset { tries + 1 } else { 1 };
            offset = draft.offset;
            match self.client()?.write_home(path, draft, Body::wrap_stream(content), chunk_bytes).await {
                Err(error) if error.is_transient() && tries < MAX_TRIES => {
                    tracing::debug!("going on with a file after: {error}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome.map_err(|error| failure("write output", error)),
            }
        }
    }
}
