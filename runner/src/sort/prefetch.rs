//! Prefetches memory that is about to be read in an order that the processor cannot predict.

/// The level of the processor's cache that a prefetch fills.
#[derive(Clone, Copy)]
pub enum Cache {
    First,
    /// It can wait for many more lines at once, so it suits a stream of reads from main memory.
    Second,
}

/// Prefetches the cache lines of a pair that starts at `at` and has about `length` bytes, or the first three of a long
/// one. The pair may lie past the end of `bytes`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(cache: Cache, bytes: &[u8], at: usize, length: usize) {
    // A line has 64 bytes, so these three addresses leave none out.
    let span = length.min(128);
    #[cfg(target_arch = "x86_64")]
    for offset in [0, span / 2, span] {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let address = bytes.as_ptr().wrapping_add(at + offset).cast();
        // SAFETY: a prefetch is a hint that faults on no address, and every x86-64 has SSE.
        unsafe {
            match cache {
                Cache::First => _mm_prefetch::<_MM_HINT_T0>(address),
                Cache::Second => _mm_prefetch::<_MM_HINT_T1>(address),
            }
        }
    }
}
