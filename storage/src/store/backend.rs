//! The interface that each kind of store implements.
//!
//! Backends are trait objects, and their futures are boxed. An `async fn` is compiled in the crate that polls it, so
//! without this the S3 and HDFS clients would be compiled again in every crate that uses a store.

use std::fmt::Debug;
use std::ops::Range;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::InputFile;

use super::parts::Parts;
use super::{ByteStream, Entry, EntryKind, Guard, Local, Served};
use crate::path;

const CONCURRENT_REQUESTS: usize = 16;

/// One kind of store. Paths have been checked, and listings may be in any order. A method with no comment does what
/// [`Store`](super::Store)'s method of that name says.
///
/// The store checks its [`Guard`] before it calls a method that takes one. A backend checks it again before each later
/// request of that method, and before each retry.
#[async_trait]
pub(super) trait Backend: Debug + Send + Sync {
    async fn stat(&self, path: &str) -> Result<Option<Entry>>;

    async fn children(&self, folder: &str) -> Result<Vec<Entry>>;

    async fn walk(&self, folder: &str, wanted: NameFilter) -> Result<Vec<Entry>> {
        let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            path::check(&folder)?;
            for entry in self.children(&folder).await?.into_iter().filter(|it| wanted(path::name(&it.path))) {
                match entry.kind {
                    EntryKind::Folder => folders.push(entry.path),
                    EntryKind::File | EntryKind::Other => files.push(entry),
                }
            }
        }
        Ok(files)
    }

    /// Makes one request for a range that is not empty, and fails unless the reply is that range of that version.
    async fn read(&self, file: &InputFile, range: Range<u64>) -> Result<ByteStream>;

    async fn write(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64>;

    /// As [`Self::write`], for a backend whose client would else queue more than `buffer_bytes` of the content.
    async fn write_within(&self, path: &str, content: ByteStream, _buffer_bytes: usize) -> Result<u64> {
        self.write(path, content, Guard::NONE).await
    }

    /// Moves a file over any at `to`, which changes atomically, and makes its folders.
    /// Returns whether `from` was there.
    async fn rename(&self, from: &str, to: &str, guard: &Guard) -> Result<bool>;

    /// As [`Self::rename`], but makes no folder. Returns false if `from` or the folder of `to` is missing.
    async fn rename_into_existing(&self, _from: &str, _to: &str, _guard: &Guard) -> Result<bool> {
        Err(FailureKind::Internal.because(format_args!("{self:?} has no folders to rename into")))
    }

    async fn remove(&self, path: &str, guard: &Guard) -> Result<()>;

    async fn remove_many(&self, paths: &[String], guard: &Guard) -> Result<()> {
        concurrently(paths.iter().map(|path| self.remove(path, guard)).collect()).await.map(drop)
    }

    async fn remove_all(&self, folder: &str, guard: &Guard) -> Result<()>;

    async fn remove_if_empty(&self, folder: &str, guard: &Guard) -> Result<()>;

    /// A remote store has made each change durable by the time it answers.
    async fn sync_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    fn as_local(&self) -> Option<&Local> {
        None
    }

    fn as_served(&self) -> Option<&Served> {
        None
    }

    /// The store's multipart uploads, if it stages files in those because it renames only by copying.
    fn multipart(&self) -> Option<&dyn Multipart> {
        None
    }
}

/// Decides whether a walk includes a file or enters a folder, by its name.
pub(super) type NameFilter = fn(&str) -> bool;

/// A multipart upload that has all its parts.
pub(super) struct OpenUpload {
    pub id: String,
    /// The ETags of its parts, in order.
    pub etags: Vec<String>,
}

/// Uploads that one process can fill and another complete. Nobody sees the file until then.
#[async_trait]
pub(super) trait Multipart: Sync {
    /// Sends all the parts for `path`, and leaves the upload open. If that fails, it aborts the upload.
    async fn upload(&self, path: &str, parts: &mut Parts, guard: &Guard) -> Result<OpenUpload>;

    /// The same, but completes the upload.
    async fn upload_and_complete(&self, path: &str, parts: &mut Parts, guard: &Guard) -> Result<()>;

    /// As [`Self::upload`], with the content of the file `from`, which the server copies.
    async fn upload_copy(&self, path: &str, from: &str, size: u64) -> Result<OpenUpload>;

    /// The ids of the open uploads for exactly this path.
    async fn open_uploads(&self, path: &str) -> Result<Vec<String>>;

    /// Makes the file appear, given the ETags of its parts. Returns whether the upload was still open.
    async fn complete(&self, path: &str, id: &str, etags: &[String], guard: &Guard) -> Result<bool>;

    /// Removes a file, by a request that expires a few seconds after the guard was checked.
    async fn remove_unless_late(&self, path: &str, guard: &Guard) -> Result<()>;

    /// Drops an upload, if it is still open.
    async fn abort(&self, path: &str, id: &str, guard: &Guard) -> Result<()>;
}

/// Runs a few requests at a time until one fails, and returns their results in order.
pub(crate) async fn concurrently<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).try_collect().await
}
