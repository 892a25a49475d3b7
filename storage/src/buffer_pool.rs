//! Reuses the buffers of one transfer.
//!
//! A chunk is filled on one thread and dropped on another. The allocator would give its pages back to the system, and
//! zero fresh ones for the next chunk, which costs more than filling it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// The buffers that are not in use. Dropping the pool frees them.
#[derive(Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

/// A `Vec` that goes back to its pool when it is dropped, or when the last [`Bytes`] that was made of it is.
pub struct Buffer {
    bytes: Vec<u8>,
    pool: Weak<Mutex<Vec<Vec<u8>>>>,
}

impl BufferPool {
    /// A buffer of `length` bytes, to be overwritten. It may hold anything that the pool's earlier buffers did.
    pub fn take(&self, length: usize) -> Buffer {
        let mut buffer = self.take_last(length);
        buffer.resize(length, 0);
        buffer
    }

    /// An empty buffer with room for `capacity` bytes.
    pub fn take_empty(&self, capacity: usize) -> Buffer {
        let mut buffer = self.take_last(capacity);
        buffer.clear();
        buffer
    }

    /// The buffer that came back last is the likeliest to be in the processor's cache.
    fn take_last(&self, capacity: usize) -> Buffer {
        let spare = self.0.lock().pop().filter(|spare| spare.capacity() >= capacity);
        Buffer { bytes: spare.unwrap_or_else(|| Vec::with_capacity(capacity)), pool: Arc::downgrade(&self.0) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.lock().push(std::mem::take(&mut self.bytes));
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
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
        buffer.extend(b"abcd");
        let part = Bytes::from(buffer).slice(1..);
        assert_eq!(*pool.take(4), [0; 4]);
        assert_eq!(part, "bcd");
        drop(part);
        assert_eq!(*pool.take(3), b"abc");
        assert!(pool.take_empty(4).is_empty());
        assert!(pool.take_empty(100).capacity() >= 100);
    }
}
