//! Reuses the buffers of one transfer.
//!
//! A chunk is filled on one thread and dropped on another. The allocator would give its pages back to the system, and
//! zero fresh ones for the next chunk, which costs more than filling it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// Each buffer starts at a multiple of this, which covers a disk's sector size. So it can be written with `O_DIRECT`.
pub(crate) const ALIGNMENT: usize = 4 << 10;

/// The buffers that are not in use. Dropping the pool frees them.
#[derive(Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

/// Memory that goes back to its pool when it is dropped, or when the last [`Bytes`] that was made of it is.
pub struct Buffer {
    /// Padding up to an aligned address, and then the content.
    memory: Vec<u8>,
    start: usize,
    pool: Weak<Mutex<Vec<Vec<u8>>>>,
}

impl BufferPool {
    /// A buffer of `length` bytes, to be overwritten. It may hold anything that the pool's earlier buffers did.
    pub fn take(&self, length: usize) -> Buffer {
        self.take_last(length, length)
    }

    /// An empty buffer with room for `capacity` bytes.
    pub fn take_empty(&self, capacity: usize) -> Buffer {
        self.take_last(capacity, 0)
    }

    /// The buffer that came back last is the likeliest to be in the processor's cache.
    fn take_last(&self, capacity: usize, length: usize) -> Buffer {
        let spare = self.0.lock().pop().filter(|spare| spare.capacity() >= ALIGNMENT + capacity);
        let mut memory = spare.unwrap_or_else(|| Vec::with_capacity(ALIGNMENT + capacity));
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        memory.resize(start + length, 0);
        Buffer { memory, start, pool: Arc::downgrade(&self.0) }
    }
}

impl Buffer {
    /// Appends `bytes`, which must fit in the room that was asked for.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        debug_assert!(bytes.len() <= self.memory.spare_capacity_mut().len(), "the buffer would move");
        self.memory.extend_from_slice(bytes);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.lock().push(std::mem::take(&mut self.memory));
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_reused_only_when_nothing_refers_to_it() {
        let pool = BufferPool::default();
        let mut buffer = pool.take_empty(4);
        buffer.extend_from_slice(b"abcd");
        let part = Bytes::from(buffer).slice(1..);
        assert_eq!(*pool.take(4), [0; 4]);
        assert_eq!(part, "bcd");
        drop(part);
        assert_eq!(*pool.take(3), *b"abc");
        assert!(pool.take_empty(4).is_empty());
    }

    #[test]
    fn a_full_buffer_is_aligned() {
        let pool = BufferPool::default();
        for capacity in [0, 1, 100_000, 10, 100_001] {
            let mut buffer = pool.take_empty(capacity);
            buffer.extend_from_slice(&vec![1; capacity]);
            assert_eq!((buffer.as_ptr().addr() % ALIGNMENT, buffer.len()), (0, capacity));
        }
    }
}
