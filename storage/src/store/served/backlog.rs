//! The part of a file that has been sent to the coordinator, and may not have reached its draft yet.
//!
//! ```text
//! file   |  in the draft  |  backlog  |  not yet made  |
//!                         ^ a write that broke off goes on from here
//! ```

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, Fuse};
use parking_lot::Mutex;
use shufflebox_protocol::draft::Draft;
use shufflebox_protocol::failure::Result;

use crate::store::ByteStream;
use crate::store::streamed::{Chunk, Chunks};

/// A file's content as it streams out, with the latest chunks kept so that they can be sent again.
pub struct Backlog(Arc<Mutex<State>>);

/// What a [`Backlog`] shares with the stream that it has given out.
struct State {
    source: Fuse<Chunks>,
    /// The latest chunks, each with the draft's offset and checksum just before that chunk.
    chunks: VecDeque<(Draft, Bytes)>,
    max_chunks: usize,
    /// The draft's offset and checksum after all the chunks so far.
    end: Draft,
}

impl Backlog {
    /// Keeps the last `max_chunks` that `source` has given. `draft` is empty.
    pub fn new(source: Chunks, max_chunks: usize, draft: Draft) -> Self {
        let state = State { source: source.fuse(), chunks: VecDeque::new(), max_chunks, end: draft };
        Self(Arc::new(state.into()))
    }

    /// Returns the draft's position at the start of the backlog, and the file's content from there. Any earlier stream
    /// must have been dropped.
    pub fn replay(&self) -> (Draft, ByteStream) {
        let (shared, state) = (self.0.clone(), self.0.lock());
        let kept = Vec::from_iter(state.chunks.iter().map(|(_, chunk)| Ok(chunk.clone())));
        let rest = stream::poll_fn(move |context| shared.lock().poll_chunk(context));
        let start = state.chunks.front().map_or(state.end, |(draft, _)| *draft);
        (start, stream::iter(kept).chain(rest).boxed())
    }
}

impl State {
    fn poll_chunk(&mut self, context: &mut Context) -> Poll<Option<Result<Bytes>>> {
        self.source.poll_next_unpin(context).map_ok(|Chunk { bytes, checksum }| {
            if self.chunks.len() == self.max_chunks {
                self.chunks.pop_front();
            }
            self.chunks.push_back((self.end, bytes.clone()));
            self.end.offset += bytes.len() as u64;
            self.end.checksum = checksum;
            bytes
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn a_replay_starts_with_the_last_chunks_and_the_checksum_of_those_before() {
        let chunks = ["a", "bb", "c", "dd", "e"].into_iter().zip(101..);
        let source =
            stream::iter(chunks).map(|(text, checksum)| Ok(Chunk { bytes: text.into(), checksum })).boxed();
        let backlog = Backlog::new(source, 2, Draft::default());
        let replay = async |count| {
            let (draft, content) = backlog.replay();
            (
                draft.offset,
                draft.checksum,
                content.take(count).try_collect::<Vec<_>>().await.unwrap().concat(),
            )
        };
        assert_eq!(replay(1).await, (0, 0, "a".into()));
        assert_eq!(replay(4).await, (0, 0, "abbcdd".into()));
        assert_eq!(replay(9).await, (3, 102, "cdde".into()));
        assert_eq!(replay(9).await, (4, 103, "dde".into()));
    }
}
