//! Prefetches the combining table's slots for a batch of pairs.
//!
//! A large table misses the cache on many lookups, and WebAssembly has no prefetch instruction. So one loop hashes each
//! pair to its home slot, where probing starts, and a second reads those slots. The second loop is so short that the
//! processor overlaps its cache misses.

use std::cell::Cell;
use std::mem::MaybeUninit;

use super::pending::{Entry, PAIRS_AT_ONCE};

/// A table of fewer bytes stays in the cache.
const CACHED_BYTES: usize = 256 << 10;

/// The slot at which probing for a key starts, as a byte offset from the table's first slot.
#[derive(Clone, Copy)]
pub struct HomeSlot(usize);

/// The home slot of each pair in a batch.
pub struct HomeSlots([HomeSlot; PAIRS_AT_ONCE]);

impl HomeSlots {
    /// Hashes the pairs, and prefetches their slots if the table is large. The number of slots must be a power of two.
    #[inline(always)]
    pub fn find<V>(slots: &[Option<Entry<V>>], pairs: &[Entry<V>]) -> Self {
        assert!(slots.len().is_power_of_two() && slots.len() > 1);
        let mut homes = Self([HomeSlot(0); PAIRS_AT_ONCE]);
        homes.hash(slots.len(), pairs);
        if size_of_val(slots) > CACHED_BYTES {
            homes.touch(slots);
        }
        homes
    }

    #[inline(never)]
    fn hash<V>(&mut self, slots: usize, pairs: &[Entry<V>]) {
        in_fours(
            pairs,
            Cell::from_mut(&mut self.0[..]).as_slice_of_cells(),
            #[inline(always)]
            |pair, home| {
                // SAFETY: the pointer comes from a reference to a `Copy` value. The read is volatile to keep the loop
                // from being vectorised, since processors multiply 64-bit lanes slowly.
                let key = unsafe { std::ptr::read_volatile(&pair.key) };
                home.set(HomeSlot(key.home(slots) * size_of::<Option<Entry<V>>>()));
            },
        );
    }

    #[inline(never)]
    fn touch<T>(&self, slots: &[T]) {
        let bytes = slots.as_ptr().cast::<MaybeUninit<u8>>();
        // SAFETY: each home is the start of one of these slots, so its first and last bytes can be read.
        let touch = |HomeSlot(start): HomeSlot| unsafe {
            bytes.add(start).read_volatile();
            bytes.add(start).add(size_of::<T>() - 1).read_volatile();
        };
        for sixteen in self.0.as_chunks::<16>().0 {
            sixteen.iter().copied().for_each(touch);
        }
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[HomeSlot] {
        &self.0
    }
}

impl HomeSlot {
    /// # Safety
    /// `slots` must have the same length and element type as the slice that was passed to `HomeSlots::find`.
    #[inline(always)]
    pub unsafe fn slot<T>(self, slots: &mut [T]) -> &mut T {
        // SAFETY: a key's home is less than the number of slots.
        unsafe { &mut *slots.as_mut_ptr().byte_add(self.0) }
    }
}

/// Visits each item of `left` with the item of `right` at the same index. The loop is unrolled by four, because
/// Wasmtime adds an epoch-interruption check to each iteration.
#[inline(always)]
pub fn in_fours<L, R>(left: &[L], right: &[R], mut visit: impl FnMut(&L, &R)) {
    let ((left_fours, left_rest), (right_fours, right_rest)) =
        (left.as_chunks::<4>(), right[..left.len()].as_chunks::<4>());
    for (left, right) in left_fours.iter().zip(right_fours) {
        visit(&left[0], &right[0]);
        visit(&left[1], &right[1]);
        visit(&left[2], &right[2]);
        visit(&left[3], &right[3]);
    }
    left_rest.iter().zip(right_rest).for_each(|(left, right)| visit(left, right));
}
