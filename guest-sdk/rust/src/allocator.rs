//! The job's allocator, which keeps small blocks for reuse.
//!
//! A row's `String` is allocated and freed for each record, and the standard allocator of WebAssembly takes longer over
//! that than the rest of the row does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

/// Blocks come in sizes of `STEP * class + SLACK` bytes, which fill the standard allocator's chunks exactly.
const STEP: usize = 8;
const SLACK: usize = 4;
const CLASSES: usize = 33;
/// How many free blocks of each class are kept. All classes together then hold about 1 MiB.
const KEPT: usize = 256;

#[cfg(all(target_family = "wasm", not(target_feature = "atomics")))]
#[global_allocator]
static ALLOCATOR: Recycler = Recycler::new();

// SAFETY: without atomics, WebAssembly has one thread.
#[cfg(all(target_family = "wasm", not(target_feature = "atomics")))]
unsafe impl Sync for Recycler {}

/// The standard allocator, behind a list of free blocks for each small size.
struct Recycler([FreeList; CLASSES]);

/// Free blocks of one size. Each starts with the address of the next.
struct FreeList {
    first: Cell<*mut u8>,
    length: Cell<usize>,
}

impl Recycler {
    const fn new() -> Self {
        Self([const { FreeList { first: Cell::new(ptr::null_mut()), length: Cell::new(0) } }; CLASSES])
    }

    /// The list for a request, if it is a small one.
    #[inline(always)]
    fn list_for(&self, layout: Layout) -> Option<&FreeList> {
        self.0.get(class(layout)).filter(|_| layout.align() <= STEP)
    }

    /// The layout to pass to `System`: that of the size class for a small request, or else the request's own.
    fn block_for(&self, layout: Layout) -> Layout {
        let block =
            self.list_for(layout).map(|_| Layout::from_size_align(STEP * class(layout) + SLACK, STEP));
        block.and_then(Result::ok).unwrap_or(layout)
    }

    /// Allocates from `System`. This slow path is out of line so that the rest of `alloc` can be inlined.
    #[inline(never)]
    unsafe fn alloc_anew(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller asks for at least a byte.
        unsafe { System.alloc(self.block_for(layout)) }
    }

    #[inline(never)]
    unsafe fn give_back(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block that `alloc_anew` made for a request of the same class.
        unsafe { System.dealloc(address, self.block_for(layout)) }
    }
}

#[inline(always)]
fn class(layout: Layout) -> usize {
    ((layout.size() + STEP - SLACK - 1) / STEP).max(1)
}

// SAFETY: a small block is always taken from `System` and given back to it with its class's layout, which is large and
// aligned enough for each request of that class, and for an address. A block is on a list only while it is free.
unsafe impl GlobalAlloc for Recycler {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: no layout is empty, and the first block of a list holds the address of the next.
        unsafe {
            match self.list_for(layout) {
                Some(list) if list.length.get() > 0 => {
                    list.length.update(|length| length - 1);
                    list.first.replace(list.first.get().cast::<*mut u8>().read())
                }
                _ => self.alloc_anew(layout),
            }
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up the block, and the same layout leads to the same class as in `alloc`.
        unsafe {
            match self.list_for(layout) {
                Some(list) if list.length.get() < KEPT => {
                    list.length.update(|length| length + 1);
                    address.cast::<*mut u8>().write(list.first.replace(address));
                }
                _ => self.give_back(address, layout),
            }
        }
    }

    unsafe fn realloc(&self, address: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and for the new size. A new block does not overlap the old one.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            if self.list_for(old).is_none() && self.list_for(new).is_none() {
                return System.realloc(address, old, size);
            }
            let moved = self.alloc(new);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(address, moved, size.min(old.size()));
                self.dealloc(address, old);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_content() {
        let (recycler, mut random) = (Recycler::new(), fastrand::Rng::with_seed(1));
        let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
        for round in 0..60_000 {
            let (size, is_growing) = (random.usize(1..300), round / 15_000 % 2 == 0);
            // SAFETY: each block is used within its layout, and until it is freed or moved.
            unsafe {
                let (address, layout) = if live.is_empty() || random.u8(..10) < if is_growing { 8 } else { 1 }
                {
                    let layout = Layout::from_size_align(size, 1 << random.u8(..5)).unwrap();
                    (recycler.alloc(layout), layout)
                } else {
                    let (mut address, layout, fill) = live.swap_remove(random.usize(..live.len()));
                    let holds = |address, size| std::slice::from_raw_parts(address, size) == vec![fill; size];
                    assert!(holds(address, layout.size()));
                    if random.u8(..4) > 0 {
                        recycler.dealloc(address, layout);
                        continue;
                    }
                    address = recycler.realloc(address, layout, size);
                    assert!(holds(address, size.min(layout.size())));
                    (address, Layout::from_size_align(size, layout.align()).unwrap())
                };
                assert_eq!(address.addr() % layout.align(), 0);
                address.write_bytes(round as u8, layout.size());
                live.push((address, layout, round as u8));
            }
        }
        assert_eq!(recycler.0.iter().map(|list| list.length.get()).max(), Some(KEPT));
    }
}
