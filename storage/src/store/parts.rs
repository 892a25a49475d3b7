//! Cutting a stream into the parts of an upload, within a budget of memory.
//!
//! A part stays in memory until the store has taken it, so that it can be sent again. What is left of the budget takes
//! the start of the next part meanwhile. S3 wants at least 5 MiB in each part but the last, and at most 10,000 parts.
//! A file's size is not known until it ends, so parts start small and double, until one takes the whole budget.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::stream::{self, Fuse};
use futures::{StreamExt, TryStreamExt};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use tokio_util::sync::CancellationToken;

use super::ByteStream;

const MIB: usize = 1 << 20;
const MIN_PART_BYTES: usize = 5 * MIB;
/// The size of the first parts, if the budget has room for two.
const FIRST_PART_BYTES: usize = 8 * MIB;
const MAX_PART_BYTES: usize = 256 * MIB;
const PARTS_PER_DOUBLING: usize = 1000;
const MAX_PARTS: usize = 10_000;

/// The content of an upload, as it is cut into parts. Nothing is copied.
pub(super) struct Parts {
    content: Fuse<ByteStream>,
    /// What has been read, and is in no part yet.
    held: VecDeque<Bytes>,
    held_bytes: usize,
    /// The most bytes to hold, including the part that is being sent. A part of the minimum size is held even if it
    /// exceeds this. With None, nothing is read ahead.
    budget: Option<usize>,
    stop: CancellationToken,
    part_count: usize,
    /// The size of all the parts so far.
    pub total_bytes: u64,
}

impl Parts {
    /// Cuts `content` into parts, and holds one at a time.
    pub fn new(content: ByteStream) -> Self {
        let (content, held, stop) = (content.fuse(), VecDeque::new(), CancellationToken::new());
        Self { content, held, held_bytes: 0, budget: None, stop, part_count: 0, total_bytes: 0 }
    }

    /// Holds up to `budget` bytes, and gives up a part that is being sent once `stop` is cancelled.
    pub fn within(content: ByteStream, budget: usize, stop: CancellationToken) -> Self {
        Self { budget: Some(budget), stop, ..Self::new(content) }
    }

    /// Reads the first part, and says whether the content ends in it.
    pub async fn is_single(&mut self) -> Result<bool> {
        self.is_shorter_than(part_bytes(0, self.budget)).await
    }

    /// Reads until `bytes` are held, and says whether the content ended first.
    pub async fn is_shorter_than(&mut self, bytes: usize) -> Result<bool> {
        while self.held_bytes < bytes {
            let Some(chunk) = self.content.try_next().await? else { return Ok(true) };
            self.held_bytes += chunk.len();
            self.held.push_back(chunk);
        }
        Ok(false)
    }

    /// The chunks of the next part, or none once the content has ended. An empty file has one empty part.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>> {
        let mut missing = part_bytes(self.part_count, self.budget);
        self.is_shorter_than(missing).await?;
        if self.held_bytes == 0 && self.part_count > 0 {
            return Ok(None);
        }
        if self.part_count == MAX_PARTS {
            return Err(self.too_large());
        }
        let mut part = Vec::new();
        while missing > 0
            && let Some(mut chunk) = self.held.pop_front()
        {
            if chunk.len() > missing {
                self.held.push_front(chunk.split_off(missing));
            }
            missing -= chunk.len();
            self.held_bytes -= chunk.len();
            self.total_bytes += chunk.len() as u64;
            part.push(chunk);
        }
        self.part_count += 1;
        Ok(Some(part))
    }

    /// Waits for the sending of the latest part, and reads ahead meanwhile.
    pub async fn read_ahead_during<T>(&mut self, sending: impl Future<Output = Result<T>>) -> Result<T> {
        let room = self.budget.unwrap_or(0).saturating_sub(part_bytes(self.part_count - 1, self.budget));
        let read_ahead = async {
            self.is_shorter_than(room).await?;
            self.stop.cancelled().await;
            Err(stopped())
        };
        tokio::select! {
            sent = sending => sent,
            failure = read_ahead => failure,
        }
    }

    /// All that is in no part yet.
    pub fn into_stream(self) -> ByteStream {
        stream::iter(self.held).map(Ok).chain(self.content).boxed()
    }

    fn too_large(&self) -> Box<Failure> {
        let size = Size::gib(self.total_bytes >> 30);
        let fault =
            format!("a file is larger than {size}, which is all that its {MAX_PARTS} parts on S3 hold");
        if part_bytes(MAX_PARTS, self.budget) < MAX_PART_BYTES {
            Limit::Memory.exceeded(format_args!("{fault}, as each must fit in memory"))
        } else {
            FailureKind::Output.because(fault)
        }
    }
}

fn part_bytes(index: usize, budget: Option<usize>) -> usize {
    let budget = budget.unwrap_or(MAX_PART_BYTES).clamp(MIN_PART_BYTES, MAX_PART_BYTES);
    let first = (budget / 2).next_multiple_of(MIB).clamp(MIN_PART_BYTES, FIRST_PART_BYTES);
    first.saturating_mul(1 << (index / PARTS_PER_DOUBLING)).min(budget)
}

pub(super) fn stopped() -> Box<Failure> {
    FailureKind::Stopped.because("the attempt was stopped")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    /// Endless content, and a count of how much of it has been read.
    fn endless(budget: usize) -> (Parts, Arc<AtomicUsize>) {
        let read = Arc::new(AtomicUsize::new(0));
        let count = read.clone();
        let content =
            stream::repeat(Bytes::from(vec![0; MIB])).inspect(move |_| _ = count.fetch_add(MIB, SeqCst));
        (Parts::within(content.map(Ok).boxed(), budget, CancellationToken::new()), read)
    }

    #[tokio::test]
    async fn parts_grow_within_the_budget_until_there_are_too_many() {
        for (budget, gib) in [(MIB, 48), (16 * MIB, 148), (64 * MIB, 492)] {
            let ((mut parts, read), mut sizes) = (endless(budget), Vec::new());
            let failure = loop {
                let sent = parts.total_bytes as usize;
                match parts.next().await {
                    Ok(part) => sizes.push(part.unwrap().iter().map(Bytes::len).sum::<usize>()),
                    Err(failure) => break failure,
                }
                let sending = async {
                    tokio::task::yield_now().await;
                    Ok(())
                };
                parts.read_ahead_during(sending).await.unwrap();
                assert_eq!(read.load(SeqCst) - sent, budget.max(MIN_PART_BYTES));
            };
            assert!(sizes.len() == MAX_PARTS && sizes.is_sorted() && sizes[0] >= MIN_PART_BYTES);
            assert_eq!(parts.total_bytes >> 30, gib);
            assert!(failure.message.contains("--memory"), "{failure}");
        }
    }

    #[tokio::test]
    async fn the_parts_are_the_content_however_it_is_chunked() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes = Bytes::from_iter((0..251).cycle().take(10 * MIB + 1));
        for (size, count) in
            [(0, 1), (1, 1), (5 * MIB, 1), (5 * MIB + 1, 2), (10 * MIB, 2), (10 * MIB + 1, 3)]
        {
            let (mut rest, mut chunks) = (bytes.slice(..size), vec![Bytes::new()]);
            while !rest.is_empty() {
                chunks.push(rest.split_to(random.usize(..7 * MIB).min(rest.len())));
            }
            let mut parts =
                Parts::within(stream::iter(chunks).map(Ok).boxed(), MIB, CancellationToken::new());
            let mut found = Vec::new();
            while let Some(part) = parts.next().await.unwrap() {
                found.push(part.concat());
            }
            assert!(found.len() == count && found.concat() == bytes[..size], "{size}");
        }
    }
}
