//! Writing to files by way of the page cache.

use std::io::{self, Write};

/// The most that goes to the kernel in one write. A larger write gets larger pages, which a virtual machine must often
/// first get back from its hypervisor. That doubled the system's time in a sort.
pub const WRITE_BYTES: usize = 32 << 10;

/// Writes all of `bytes`, at most [`WRITE_BYTES`] at a time.
pub fn write_all(mut file: impl Write, bytes: &[u8]) -> io::Result<()> {
    bytes.chunks(WRITE_BYTES).try_for_each(|piece| file.write_all(piece))
}
