//! The coordinator's side of a task's write to a served home, by way of a [`Draft`].
//!
//! A draft outlives a coordinator that is killed or stopped. Not all of it was synced, so the part that a task builds on is
//! read again and checked against the task's checksum. That part is copied to a new file, because a leader that was only
//! frozen still has the old one open.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};

use futures::{StreamExt, TryStreamExt, stream};
use rustix::fs::OFlags;
use shufflebox_protocol::draft::Draft;
use shufflebox_protocol::failure::{FailureKind, Result};
use twox_hash::XxHash3_64;

use super::direct::CHUNK_BYTES;
use super::{ChunkedFile, Local, if_present};
use crate::buffer_pool::BufferPool;
use crate::disk_reserve::DiskSpace;
use crate::store::ByteStream;
use crate::{Store, path};

impl Store {
    /// Writes `content` into a draft of a file in a local store, syncs it, and renames it to `path`. Returns false if the
    /// draft is gone or damaged, or there is no room to go on from it.
    ///
    /// If it fails or is cancelled, the draft is removed, unless `is_stopping` says that this process is about to end.
    pub async fn write_draft(
        &self,
        path: &str,
        draft: Draft,
        content: ByteStream,
        is_stopping: impl Fn() -> bool + Send,
    ) -> Result<bool> {
        let local = self.as_local().ok_or_else(|| FailureKind::Internal.because("a served home is local"))?;
        // Wait for a chunk before touching the draft. If a request was sent again because its answer was lost, the
        // first request never gets a chunk, and must leave the draft alone.
        let mut content = content.fuse();
        let first = content.try_next().await?;
        self.guard.check()?;
        let draft_path = path::numbered_draft_of(path, draft.id);
        let _removal = Removal { local, path: &draft_path, is_stopping };
        let opened = local.spawn(&draft_path, move |local, path| local.open_draft(path, draft));
        let Some(file) = opened.await? else { return Ok(false) };
        let content = stream::iter(first.map(Ok)).chain(content).boxed();
        file.finish_with(content, &self.guard, |error| local.failure("write", path, error)).await?;
        let (from, guard) = (draft_path.clone(), self.guard.clone());
        let finished = local.spawn(path, move |local, path| {
            guard.check()?;
            let is_renamed = local.rename(&from, path)?;
            local.sync_folder(path::parent(path)).map(|()| is_renamed)
        });
        finished.await
    }
}

impl Local {
    /// Recreates a draft's file, and copies the first `draft.offset` bytes from the earlier file. Returns None if those
    /// are missing or damaged, or if the disk has no room for them.
    fn open_draft(&self, path: &str, draft: Draft) -> Result<Option<ChunkedFile>> {
        let failure = |error| self.failure("write", path, error);
        let earlier = if_present(self.open(path, OFlags::CLOEXEC)).map_err(failure)?;
        self.remove(path)?;
        self.make_parents(path)?;
        let file = self.open(path, OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC).map_err(failure)?;
        let mut file = ChunkedFile::new(file.into(), !draft.direct);
        let is_intact = match earlier {
            _ if draft.offset == 0 => true,
            Some(earlier) => copy_start(earlier.into(), &mut file, draft).map_err(failure)?,
            None => false,
        };
        Ok(is_intact.then_some(file))
    }
}

/// Copies up to the draft's offset, and says whether those bytes have its checksum. It gives up, so that the task starts
/// again, as soon as the rest would not fit beside the disk's reserve.
fn copy_start(from: File, to: &mut ChunkedFile, draft: Draft) -> io::Result<bool> {
    let (mut start, mut hasher, mut buffer) =
        (from.take(draft.offset), XxHash3_64::new(), BufferPool::default().take(CHUNK_BYTES));
    while let length @ 1.. = start.read(&mut buffer)? {
        if !DiskSpace::measure_at(start.get_ref())?.has_room_for(start.limit() + length as u64) {
            return Ok(false);
        }
        hasher.write(&buffer[..length]);
        to.append(&buffer[..length])?;
    }
    Ok(start.limit() == 0 && hasher.finish() == draft.checksum)
}

/// Removes a draft that is still there when its request ends.
struct Removal<'a, F: Fn() -> bool> {
    local: &'a Local,
    path: &'a str,
    is_stopping: F,
}

impl<F: Fn() -> bool> Drop for Removal<'_, F> {
    fn drop(&mut self) {
        if !(self.is_stopping)()
            && let Err(failure) = self.local.remove(self.path)
        {
            tracing::warn!("{failure}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use shufflebox_protocol::store::StoreConfig;

    use super::*;
    use crate::store::once;

    #[test]
    fn a_start_that_would_reach_the_reserve_is_not_copied() {
        let sparse = tempfile::tempfile().unwrap();
        let offset = DiskSpace::measure_at(&sparse).unwrap().available.0;
        sparse.set_len(offset).unwrap();
        let mut refuses_writes = ChunkedFile::new(File::create("/dev/full").unwrap(), true);
        assert!(!copy_start(sparse, &mut refuses_writes, Draft { offset, ..Draft::default() }).unwrap());
    }

    #[tokio::test]
    async fn a_draft_is_continued_only_if_a_stop_left_it_with_the_right_start() {
        for (is_stopping, start, is_continued) in [
            (true, "ab", true),
            (true, "abcd", true),
            (true, "xb", false),
            (true, "abcde", false),
            (false, "ab", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            let store = Store::open(&StoreConfig::Folder { root: root.path().into() }).unwrap();
            let broken = once("abcd").chain(stream::iter([Err(FailureKind::Stopped.because("cut"))])).boxed();
            store.write_draft("d/f", Draft::default(), broken, || is_stopping).await.unwrap_err();

            // As a frozen leader has it.
            let draft_path = root.path().join(path::numbered_draft_of("d/f", 0));
            let left_open = File::options().write(true).open(draft_path);

            let draft = Draft {
                offset: start.len() as u64,
                checksum: XxHash3_64::oneshot(start.as_bytes()),
                ..Draft::default()
            };
            let outcome = store.write_draft("d/f", draft, once(&"abcdef"[start.len()..]), || false).await;
            assert_eq!(outcome.unwrap(), is_continued, "{start}");
            left_open.into_iter().for_each(|mut file| file.write_all(b"late").unwrap());
            let files = std::fs::read_dir(root.path().join("d")).unwrap();
            let texts =
                Vec::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
            assert_eq!(texts, Vec::from_iter(is_continued.then_some("abcdef")));
        }
    }
}
