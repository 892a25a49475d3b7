//! Reading a local file that must stay as it was listed.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use futures::{StreamExt, stream};
use rustix::fs::{Advice, OFlags};
use rustix::io::{ReadWriteFlags, preadv2};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::store::InputFile;

use super::{Local, if_present};
use crate::buffer_pool::BufferPool;
use crate::local_version;
use crate::store::transfer::CHUNK_BYTES;
use crate::store::{ByteStream, changed, vanished};

/// An open input file, whose version is checked again after every read.
pub struct PinnedFile {
    file: Arc<File>,
    /// None for a file that nothing writes to any more.
    version: Option<String>,
    shown: String,
}

impl Local {
    /// Opens an input file, and fails unless it is the version that was listed.
    pub fn pin(&self, input: &InputFile) -> Result<PinnedFile> {
        // Without NONBLOCK, a pipe that took the file's place would hold the thread for ever.
        let opened = if_present(self.open(&input.location.path, OFlags::CLOEXEC | OFlags::NONBLOCK));
        let file =
            opened.map_err(|error| unreadable(&input.shown, error))?.ok_or_else(|| vanished(&input.shown))?;
        let pinned = PinnedFile::new(file.into(), input);
        pinned.check_version().map(|()| pinned)
    }

    pub(in crate::store) async fn read(&self, input: &InputFile, range: Range<u64>) -> Result<ByteStream> {
        let input = input.clone();
        let file = Arc::new(self.spawn("", move |local, _| local.pin(&input)).await?);
        let (local, buffers) = (self.clone(), BufferPool::default());
        let chunks = stream::iter(range.clone().step_by(CHUNK_BYTES)).then(move |start| {
            let (local, file) = (local.clone(), file.clone());
            let mut chunk = buffers.take((range.end - start).min(CHUNK_BYTES as u64) as usize);
            async move {
                // Handing a read to another thread and back costs about as much as copying the chunk.
                let cached = file.read_cached(&mut chunk, start);
                if cached == chunk.len() {
                    tokio::task::coop::consume_budget().await;
                    return file.check_version().map(|()| chunk.into());
                }
                let read_rest = move |_: &Local, _: &str| {
                    file.read_exact_at(&mut chunk[cached..], start + cached as u64).map(|()| chunk.into())
                };
                local.spawn("", read_rest).await
            }
        });
        Ok(chunks.boxed())
    }
}

impl PinnedFile {
    /// Takes an open file that is to stay the version that `input` lists.
    pub fn new(file: File, input: &InputFile) -> Self {
        Self { file: file.into(), version: Some(input.version.clone()), shown: input.shown.clone() }
    }

    /// Takes a file whose version is not checked, because a worker's cache updates a file's times whenever a task
    /// starts to use it.
    pub fn immutable(file: Arc<File>, shown: &str) -> Self {
        Self { file, version: None, shown: shown.into() }
    }

    /// The open file, to be handed to another process.
    pub fn into_file(self) -> Arc<File> {
        self.file
    }

    /// Fills `buffer`. The version is checked afterwards, so that a change during the read is caught too.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file.read_exact_at(buffer, offset);
        self.check_version()?;
        read.map_err(|error| unreadable(&self.shown, error))
    }

    /// Fills `buffer` as far as the page cache can, and returns how far. It never waits for a disk. The caller must check
    /// the version afterwards.
    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> usize {
        preadv2(&self.file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
    }

    /// Has the system drop a range that will not be read again from the page cache.
    pub fn uncache(&self, range: Range<u64>) {
        if let Some(length) = NonZero::new(range.end.saturating_sub(range.start)) {
            let _ = rustix::fs::fadvise(&self.file, range.start, Some(length), Advice::DontNeed);
        }
    }

    fn check_version(&self) -> Result<()> {
        let Some(version) = &self.version else { return Ok(()) };
        let stat = rustix::fs::fstat(&self.file).map_err(|error| unreadable(&self.shown, error.into()))?;
        if local_version::is_unchanged(version, &local_version::of(&stat)) {
            Ok(())
        } else {
            Err(changed(&self.shown))
        }
    }
}

fn unreadable(shown: &str, error: io::Error) -> Box<Failure> {
    let kind = match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::InvalidFilename => FailureKind::Input,
        _ => FailureKind::Disk,
    };
    kind.because(format_args!("cannot read {shown}: {error}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn a_file_is_read_whole_however_much_of_it_is_cached() {
        let (folder, mut content) = (tempfile::tempdir().unwrap(), vec![0; 2 * CHUNK_BYTES]);
        fastrand::Rng::with_seed(1).fill(&mut content);
        let (local, size) = (Local::Confined(folder.path().into()), content.len() as u64);
        for cached in [0, 64 << 10, CHUNK_BYTES as u64 + (64 << 10), size] {
            let name = cached.to_string();
            let mut file = local.create(&name).unwrap();
            // Small writes get small pages, which can be dropped one by one.
            content.chunks(4096).for_each(|page| file.write_all(page).unwrap());
            file.sync_all().unwrap();
            let input = local.stat(&name).unwrap().unwrap().to_input("", &name);
            local.pin(&input).unwrap().uncache(cached..size);
            let chunks: Vec<_> = local.read(&input, 5..size).await.unwrap().try_collect().await.unwrap();
            assert!(chunks.concat() == content[5..], "with {cached} bytes cached");
        }
    }
}
