//! Allocates sort buffers, and reuses them from one of a job's maps to the next. The system's zeroing of fresh pages
//! costs as much as filling them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, UncheckedAdvice};
use parking_lot::Mutex;
use shufflebox_protocol::failure::{FailureKind, Result};

const IDLE_TIME: Duration = Duration::from_secs(2);
/// The bytes at each end of a buffer for which huge pages are not requested.
const SMALL_PAGED_BYTES: usize = 256 << 10;

/// One job's spare sort buffers, each with the time at which it was freed. There are never more of them than the most
/// maps that the job has run here at once.
#[derive(Clone, Default)]
pub struct SortMemory {
    spare: Arc<Mutex<Vec<(MmapMut, Instant)>>>,
}

impl SortMemory {
    /// A spare buffer of this size, or a new one. Its content is arbitrary until it is written.
    pub(super) fn take(&self, bytes: usize) -> Result<MmapMut> {
        let spare = self.spare.lock().pop().map(|(spare, _)| spare);
        spare.filter(|spare| spare.len() == bytes).map_or_else(|| fresh(bytes), Ok)
    }

    /// Keeps a buffer for the job's next map.
    pub(super) fn recycle(&self, memory: MmapMut) {
        // A spare buffer counts against no container, so the kernel must be free to reclaim its pages.
        // SAFETY: the pages may turn to zeros until they are written. Nothing borrows them, and whoever
        // takes them reads only what it has written.
        if unsafe { memory.unchecked_advise(UncheckedAdvice::Free) }.is_ok() {
            self.spare.lock().push((memory, Instant::now()));
        }
    }

    /// Frees the buffers that no map has taken for a while, before the worker stops allowing for them.
    pub fn release_idle(&self) {
        self.spare.lock().retain(|(_, since)| since.elapsed() < IDLE_TIME);
    }

    /// Frees the spare buffers.
    pub fn release(&self) {
        self.spare.lock().clear();
    }
}

fn fresh(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes).map_err(|error| {
        FailureKind::Internal.because(format_args!("the worker has no memory for a sort buffer: {error}"))
    })?;
    // Pairs are read in random order, so with small pages each would cost a TLB miss. The ends are filled first, and
    // keep small pages, so that a map with few pairs has little to zero.
    #[cfg(target_os = "linux")]
    if let Some(middle) = bytes.checked_sub(2 * SMALL_PAGED_BYTES) {
        let _ = memory.advise_range(memmap2::Advice::HugePage, SMALL_PAGED_BYTES, middle);
    }
    Ok(memory)
}
