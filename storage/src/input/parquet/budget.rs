//! Bounding the memory that one Parquet file's pages take.
//!
//! To give whole rows, the decoder holds a dictionary and a page of every column at once, and those can be thousands of
//! times their stored size. So each is counted for as long as it lives, and no more is loaded once they pass the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use shufflebox_protocol::failure::{Failure, Result};

use crate::input::PieceContext;

/// What the readers of one file's columns share: the count of their memory, and the reason why one failed.
pub struct Budget {
    pub context: PieceContext,
    held_bytes: AtomicU64,
    failure: Mutex<Option<Box<Failure>>>,
}

/// Bytes that count against a [`Budget`] until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Budget {
    pub fn new(context: &PieceContext) -> Self {
        Self { context: context.clone(), held_bytes: AtomicU64::new(0), failure: Mutex::new(None) }
    }

    /// Refuses one allocation, named by `what`, that alone is over the limit. A large allocation within the limit
    /// borrows from the sort buffer.
    pub fn check_one(&self, bytes: u64, what: &str) -> Result<()> {
        self.context.reserve(bytes, what)
    }

    /// Refuses to load a page if its size, or the memory already held, is over the limit. The two are not added,
    /// because a page replaces its column's previous page, and DuckDB's pages are up to 100 MB each.
    pub fn check_next_page(&self, bytes: u64) -> Result<()> {
        self.check_one(bytes, "a page")?;
        let held = self.held_bytes.load(Ordering::Relaxed);
        self.context.reserve(held, "one page of each column").map_err(|mut failure| {
            failure.message += ", or have the job declare fewer columns";
            failure
        })
    }

    /// Counts memory that the decoder is about to hold.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    /// Wraps a page so that it counts against the budget until the decoder and its batches have dropped it.
    pub fn track(self: &Arc<Self>, page: Bytes) -> Bytes {
        Bytes::from_owner(TrackedPage { _charge: self.charge(page.len() as u64), page })
    }

    /// Keeps a failure for [`Self::take_failure`], since the decoder would pass on only its text.
    pub fn fail(&self, failure: Box<Failure>) -> ParquetError {
        let error = ParquetError::General(failure.to_string());
        *self.failure.lock() = Some(failure);
        error
    }

    pub fn take_failure(&self) -> Option<Box<Failure>> {
        self.failure.lock().take()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A page that holds its own charge.
struct TrackedPage {
    page: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for TrackedPage {
    fn as_ref(&self) -> &[u8] {
        &self.page
    }
}
