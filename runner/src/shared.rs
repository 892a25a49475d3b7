//! The memory that a worker shares with a runner for one connection, and so for one session at a time.
//!
//! ```text
//! | Vitals, in a page | slot 0 | slot 1 | ... | slot 15 |
//! ```
//!
//! Each file that the runner writes, and each range that it fetches, has a slot to itself. The runner fills the slot and
//! waits while the worker writes it out, or the other way round. That costs one copy, where a pipe would cost two. Pages
//! that are never touched take no memory.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::message::Slot;

/// The number of slots: for 8 readers of side files, a task's input, and its writers.
pub const SLOTS: usize = 16;
/// The size of a slot: large enough to spread the cost of waking the other side, and small enough to stay in the cache.
pub const SLOT_BYTES: usize = 512 << 10;

const VITALS_BYTES: usize = 4 << 10;
const TOTAL_BYTES: usize = VITALS_BYTES + SLOTS * SLOT_BYTES;

/// A session's status, which the worker and the runner share through atomics and not through messages.
#[repr(C)]
pub struct Vitals {
    /// The uncompressed bytes of output that wait in scratch files to be written to their output files.
    pub deferred_bytes: AtomicU64,
    /// Changes whenever the session computes or moves data.
    pub pulse: AtomicU32,
    /// The bits of an `f32`: the part of the work that is done.
    pub progress: AtomicU32,
    /// Set by the worker, which never reads it, to have the session end.
    pub stop: AtomicBool,
}

impl Vitals {
    /// Forgets an earlier session's status. The pulse can stay, since only its changes count.
    pub fn reset(&self) {
        self.deferred_bytes.store(0, Relaxed);
        self.progress.store(0, Relaxed);
        self.stop.store(false, Relaxed);
    }
}

/// One side's mapping of the memory.
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Makes the memory, and the file through which the runner maps it.
    pub fn create() -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("session", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(TOTAL_BYTES as u64)?;
        // If the runner could shrink the file, the worker would crash on touching the pages that were cut off.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file)?, file))
    }

    pub(crate) fn map(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(TOTAL_BYTES).map_raw(file).map(Self)
    }

    /// The session's status, in the first page of the memory.
    pub fn vitals(&self) -> &Vitals {
        // SAFETY: the mapping starts with a whole page of zeros, which is aligned and holds valid atomics. Any bits that
        // the runner writes are valid too, except in `stop`, which the worker does not read.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// A slot's bytes, if there is such a slot.
    ///
    /// # Safety
    ///
    /// No other reference to the slot may be in use in this process. A runner that breaks the protocol can change the bytes
    /// at any moment, so the worker may only copy or hash them: it must not act on what they say.
    #[expect(clippy::mut_from_ref, reason = "slots are borrowed one by one, as the protocol gives them out")]
    pub unsafe fn slot(&self, slot: Slot) -> Option<&mut [u8]> {
        // SAFETY: the slot lies within the mapping, whose size is sealed, and the caller has the only reference.
        (slot < SLOTS).then(|| unsafe {
            std::slice::from_raw_parts_mut(
                self.0.as_mut_ptr().add(VITALS_BYTES + slot * SLOT_BYTES),
                SLOT_BYTES,
            )
        })
    }
}
