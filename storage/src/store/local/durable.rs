//! A task's output file in a local store.

use std::fs::File;
use std::io;

use super::direct::{self, DirectWriter};
use super::syncing::SyncingFile;

/// A file that takes writes of any size, and is all on the disk once [`finish`](Self::finish) returns.
pub struct DurableFile {
    cached: SyncingFile,
    /// How many more bytes are written before the rest bypasses the page cache. None if the file stays cached, or once
    /// `direct` has been started.
    bytes_until_direct: Option<usize>,
    direct: Option<DirectWriter>,
}

impl DurableFile {
    /// Takes an empty file. Unless `is_read_soon`, most of it bypasses the page cache.
    pub fn new(file: File, is_read_soon: bool) -> Self {
        let bytes_until_direct = direct::cached_bytes(&file, is_read_soon);
        Self { cached: SyncingFile::new(file), bytes_until_direct, direct: None }
    }

    /// Adds bytes at the end. An error may come from an earlier call, and makes the file unusable.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if let Some(left) = self.bytes_until_direct.take_if(|left| *left < bytes.len()) {
            self.cached.append(&bytes[..left])?;
            self.direct = DirectWriter::start(self.cached.file())?;
            bytes = &bytes[left..];
        }
        self.bytes_until_direct = self.bytes_until_direct.map(|left| left - bytes.len());
        match &mut self.direct {
            Some(direct) => direct.append(bytes),
            None => self.cached.append(bytes),
        }
    }

    /// Returns when all of the file is on the disk.
    pub fn finish(self) -> io::Result<()> {
        self.direct.map_or(Ok(()), DirectWriter::finish)?;
        self.cached.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::direct::CACHED_BYTES;
    use super::*;

    #[test]
    fn a_file_has_the_same_bytes_whether_or_not_it_bypasses_the_page_cache() {
        let random = &mut fastrand::Rng::with_seed(1);
        let pattern: Vec<u8> = (0..100_003).map(|_| random.u8(..)).collect();
        let content = pattern.repeat(120);
        for length in [0, CACHED_BYTES, CACHED_BYTES + 1, 2 * CACHED_BYTES, content.len()] {
            for is_read_soon in [true, false] {
                let named = tempfile::NamedTempFile::new().unwrap();
                let mut file = DurableFile::new(named.reopen().unwrap(), is_read_soon);
                content[..length].chunks(random.usize(1000..7 << 20)).for_each(|it| file.append(it).unwrap());
                file.finish().unwrap();
                assert!(std::fs::read(&named).unwrap() == content[..length], "{length} bytes");
            }
        }
    }
}
