//! Staged files: written whole where nobody sees them, and published later without a copy.
//!
//! A store that can rename stages a file in its attempt's folder. S3 cannot, so it stages the file as a multipart upload
//! to its final path, and leaves that open. An open upload is in no folder, and MinIO lists uploads only by their whole
//! key. So an attempt writes an empty *upload note* before it opens one, by which the uploads of a dead worker are found.
//!
//! ```text
//! OUTPUT/_staging-JOB/ATTEMPT/0                 a staged file
//! OUTPUT/_staging-JOB/uploads/ATTEMPT/NAME      the note of an upload to OUTPUT/NAME
//! ```

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::store::{StagedFile, Staging};

use super::backend::{Multipart, OpenUpload, concurrently};
use super::parts::Parts;
use super::retry::retry;
use super::{EntryKind, Store, once};
use crate::path;

const NOTES_FOLDER: &str = "uploads";
/// The largest object that S3 copies in one request.
const MAX_COPY_BYTES: u64 = 5_000_000_000;

/// Where an attempt stages one file.
pub(crate) struct StagingPlace {
    /// Its place in the attempt's folder.
    pub path: String,
    /// Its place in the output folder. A file with none is never published, and is read at `path`.
    pub target: Option<String>,
    /// Whether it should be able to move somewhere else than `target`, which an open upload cannot.
    pub is_movable: bool,
}

impl Store {
    /// Stages a file on S3 or HDFS as its content comes, and holds about `buffer_bytes` of it.
    pub(super) async fn stage(
        &self,
        place: &StagingPlace,
        mut parts: Parts,
        buffer_bytes: usize,
    ) -> Result<Staging> {
        let (path, backend) = (&place.path, self.backend_for(&place.path)?);
        if let Some(uploads) = backend.multipart() {
            return self.stage_on_s3(uploads, place, parts).await;
        }
        // A small file is held in memory, beside the client's copy, so that the write can be retried. For a larger
        // file, the client resends packets if a DataNode fails, and any other failure fails the attempt.
        if parts.is_shorter_than(buffer_bytes / 2).await? {
            let chunks: Vec<_> = parts.into_stream().try_collect().await?;
            retry(|| self.write(path, stream::iter(chunks.clone()).map(Ok).boxed())).await?;
        } else {
            backend.write_within(path, parts.into_stream(), buffer_bytes).await?;
        }
        Ok(Staging::File { path: path.clone() })
    }

    async fn stage_on_s3(
        &self,
        uploads: &dyn Multipart,
        place: &StagingPlace,
        mut parts: Parts,
    ) -> Result<Staging> {
        let StagingPlace { path, target, is_movable } = place;
        let open = |OpenUpload { id, etags }| Staging::Upload { id, parts: etags };
        // Nothing is sent before the first part is whole, so a file that is given up early costs no request.
        let is_small = parts.is_single().await?;
        if let Some(target) = target.as_ref().filter(|_| !is_movable) {
            self.note_upload(path, target).await?;
            return uploads.upload(target, &mut parts, &self.guard).await.map(open);
        }

        if is_small {
            return self.write(path, parts.into_stream()).await.map(|_| Staging::File { path: path.clone() });
        }
        self.note_upload(path, path).await?;
        uploads.upload_and_complete(path, &mut parts, &self.guard).await?;
        let size = parts.total_bytes;
        let Some(target) = target.as_ref().filter(|_| !self.can_rename(size)) else {
            return Ok(Staging::File { path: path.clone() });
        };

        // It has turned out too large for the one request by which a commit would copy it.
        self.note_upload(path, target).await?;
        let upload = uploads.upload_copy(target, path, size).await;
        self.remove(path).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        upload.map(open)
    }

    /// Writes the note of an upload to `key`, for the file whose place in its attempt's folder is `staged`.
    async fn note_upload(&self, staged: &str, key: &str) -> Result<()> {
        let attempt_folder = path::parent(staged);
        let output_folder = path::parent(path::parent(attempt_folder));
        let name = path::relative(key, output_folder).expect("an upload is to its output folder");
        // The note's path holds all of the key's names, so writing it checks those too.
        self.write(&path::join(&notes_of_attempt(attempt_folder), name), once("")).await.map(drop)
    }

    /// Whether a file of this size can be given another name, which on S3 takes a copy.
    pub(crate) fn can_rename(&self, size: u64) -> bool {
        self.backend.multipart().is_none() || size <= MAX_COPY_BYTES
    }

    /// Moves a file over any at `to`. Returns whether `from` was there.
    pub(crate) async fn rename(&self, from: &str, to: &str) -> Result<bool> {
        path::check(to)?;
        self.backend_to_change(from)?.rename(from, to, &self.guard).await
    }

    /// Whether a staged file is still there, whole.
    pub(crate) async fn is_staged(&self, file: &StagedFile, target: &str) -> Result<bool> {
        Ok(match (&file.staging, self.backend_for(target)?.multipart()) {
            (Staging::File { path }, _) => {
                self.stat(path).await?.is_some_and(|it| it.kind == EntryKind::File && it.size == file.size)
            }
            (Staging::Kept { path, version }, _) => {
                self.stat(path).await?.is_some_and(|it| it.size == file.size && it.version == *version)
            }
            (Staging::Upload { id, .. }, Some(uploads)) => uploads.open_uploads(target).await?.contains(id),
            (Staging::Upload { .. }, None) => false,
        })
    }

    /// Gives a staged file its name, atomically replacing any file there. Returns false if it was no longer staged,
    /// which is also the case when an earlier request published it and the reply was lost.
    pub(crate) async fn publish(&self, file: &StagedFile, target: &str) -> Result<bool> {
        match (&file.staging, self.backend_for(target)?.multipart()) {
            (Staging::File { path } | Staging::Kept { path, .. }, _) => self.rename(path, target).await,
            (Staging::Upload { id, parts }, Some(uploads)) => {
                uploads.complete(target, id, parts, &self.guard).await
            }
            (Staging::Upload { .. }, None) => Ok(false),
        }
    }

    /// Writes a file as [`Self::write`] does, but keeps its draft in a staging folder. So a process that is killed
    /// meanwhile leaves nothing beside `target`. Returns false if the draft was gone before it could be renamed.
    ///
    /// S3 needs a draft only if it is fenced, so that a successor can call the write off by removing the draft.
    pub(crate) async fn write_via_draft(
        &self,
        staging: &str,
        target: &str,
        content: Vec<u8>,
    ) -> Result<bool> {
        if self.backend.multipart().is_some() && !self.is_fenced() {
            return self.write(target, once(content)).await.map(|_| true);
        }
        let draft = path::draft_of(&path::join(staging, path::name(target)));
        self.write(&draft, once(content)).await?;
        let is_renamed = self.rename(&draft, target).await?;
        self.sync_folder(path::parent(target)).await.map(|()| is_renamed)
    }

    /// Drops a staged file, if it is still there.
    pub(crate) async fn unstage(&self, staging: &Staging, target: &str) -> Result<()> {
        match (staging, self.backend_for(target)?.multipart()) {
            (Staging::File { path }, _) => self.remove(path).await,
            (Staging::Upload { id, .. }, Some(uploads)) => uploads.abort(target, id, &self.guard).await,
            (Staging::Upload { .. }, None) | (Staging::Kept { .. }, _) => Ok(()),
        }
    }

    /// Removes what is left of an attempt whose files have been unstaged. That includes the job's staging folder if
    /// it is empty, since an attempt that outlives its job makes it again.
    ///
    /// While the job's `claim` exists, upload notes stay, so that its clean-up finds any upload whose abort failed.
    pub(crate) async fn remove_attempt_folder(&self, attempt_folder: &str, claim: &str) -> Result<()> {
        if self.backend.multipart().is_some() {
            let is_swept = self.stat(claim).await?.is_none();
            return if is_swept { self.remove_all(&notes_of_attempt(attempt_folder)).await } else { Ok(()) };
        }
        self.remove_if_empty(attempt_folder).await?;
        self.remove_if_empty(path::parent(attempt_folder)).await
    }

    /// Aborts a job's open uploads into the output `folder`, reported or not, and removes their notes.
    ///
    /// A path that another job has noted too is left to that job, whose own call aborts the uploads of both.
    pub(crate) fn abort_uploads<'a>(
        &'a self,
        folder: &'a str,
        staging_folder: &'a str,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Some(uploads) = self.backend.multipart() else { return Ok(()) };
            let (notes, targets) = self.upload_notes(folder, staging_folder).await?;
            let ids = concurrently(targets.iter().map(|it| uploads.open_uploads(it)).collect()).await?;
            let mut open: Vec<_> = targets.iter().zip(ids).filter(|(_, ids)| !ids.is_empty()).collect();

            // The other jobs' notes are read second, so that any upload of theirs that was listed has its note by now.
            if !open.is_empty() {
                for other in self.children(folder).await? {
                    if path::is_staged(path::name(&other.path)) && other.path != staging_folder {
                        let (_, theirs) = self.upload_notes(folder, &other.path).await?;
                        open.retain(|(target, _)| !theirs.contains(*target));
                    }
                }
            }

            let mut aborts = Vec::new();
            for (target, ids) in &open {
                aborts.extend(ids.iter().map(|id| uploads.abort(target, id, &self.guard)));
            }
            concurrently(aborts).await?;
            self.remove_many(&notes).await
        })
    }

    /// The paths of a job's upload notes, and the paths in the output `folder` that they stand for.
    async fn upload_notes(
        &self,
        folder: &str,
        staging_folder: &str,
    ) -> Result<(Vec<String>, BTreeSet<String>)> {
        let notes_folder = path::join(staging_folder, NOTES_FOLDER);
        let notes: Vec<_> = self.walk(&notes_folder, |_| true).await?.into_iter().map(|it| it.path).collect();
        let targets = notes.iter().filter_map(|note| {
            let (_attempt, name) = path::relative(note, &notes_folder)?.split_once('/')?;
            Some(path::join(folder, name))
        });
        let targets = targets.collect();
        Ok((notes, targets))
    }
}

/// The folder that holds an attempt's upload notes.
fn notes_of_attempt(attempt_folder: &str) -> String {
    format!("{}/{NOTES_FOLDER}/{}", path::parent(attempt_folder), path::name(attempt_folder))
}
