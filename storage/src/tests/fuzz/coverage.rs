//! Which branches of this crate have run, when `storage/fuzz.sh` has built it with LLVM's coverage counters.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

/// One for each edge of the control flow. Unset in an ordinary build.
static COUNTERS: OnceLock<&[AtomicU8]> = OnceLock::new();

/// Instrumented code calls this before `main`.
// SAFETY: nothing else defines this symbol, since no sanitizer's runtime is linked.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_cov_8bit_counters_init(start: *const AtomicU8, end: *const AtomicU8) {
    // SAFETY: these are the ends of one writable section of bytes, which lives as long as the program.
    COUNTERS.get_or_init(|| unsafe { std::slice::from_raw_parts(start, end.offset_from_unsigned(start)) });
}

/// The edges that one target has reached so far.
pub struct Coverage {
    /// For each edge, a bit for each order of magnitude of times that one input has taken it.
    seen: Vec<u8>,
}

impl Coverage {
    pub fn new() -> Self {
        Self { seen: vec![0; COUNTERS.get().map_or(0, |counters| counters.len())] }
    }

    /// Whether anything new has run since the last call.
    pub fn has_grown(&mut self) -> bool {
        let mut has_grown = false;
        for (counter, seen) in COUNTERS.get().copied().unwrap_or_default().iter().zip(&mut self.seen) {
            if let Some(magnitude) = counter.load(Ordering::Relaxed).checked_ilog(4) {
                counter.store(0, Ordering::Relaxed);
                has_grown |= *seen & 1 << magnitude == 0;
                *seen |= 1 << magnitude;
            }
        }
        has_grown
    }

    pub fn edges(&self) -> usize {
        self.seen.iter().filter(|&&seen| seen != 0).count()
    }
}
