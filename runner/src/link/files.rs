//! Files on the worker's disk, read through descriptors that the worker hands over when they are first needed.

use std::any::Any;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use shufflebox_protocol::failure::Result;
use shufflebox_storage::scratch::ReadAt;

use super::Link;
use crate::message::{FileId, HandedFile, Request};

/// How many more descriptors the process may keep open. Beyond that, a file is requested from the worker again for each
/// read.
static SPARE_DESCRIPTORS: AtomicU64 = AtomicU64::new(0);

/// Sets how many files the process may have open. Half of that limit is left for sockets, inputs and compiled code.
pub fn set_descriptor_limit(limit: u64) {
    SPARE_DESCRIPTORS.store(limit / 2, Relaxed);
}

/// A file that the worker handed to this session, or that the session wrote.
pub struct WorkerFile {
    link: Link,
    id: FileId,
    pub(super) size: AtomicU64,
    descriptor: OnceLock<Arc<File>>,
    /// Whether dropping this asks the worker to delete the file.
    pub(super) is_temporary: AtomicBool,
}

impl Link {
    pub(crate) fn file(&self, HandedFile { id, size }: HandedFile) -> Arc<WorkerFile> {
        let (descriptor, is_temporary) = Default::default();
        Arc::new(WorkerFile { link: self.clone(), id, size: size.into(), descriptor, is_temporary })
    }

    /// Asks the worker for a file's descriptor, which stays valid after the session ends.
    pub(crate) fn open(&self, id: FileId) -> Result<File> {
        Ok(self.call(&Request::Open(id))?.1.expect("the worker answers with a descriptor"))
    }
}

impl WorkerFile {
    /// Keeps a scratch file from being deleted on drop, and returns its id, by which the outcome hands it to the
    /// worker.
    pub fn leave_to_worker(file: &Arc<dyn ReadAt>) -> FileId {
        let file: &Self = (&**file as &dyn Any).downcast_ref().expect("a session's files are the worker's");
        file.is_temporary.store(false, Relaxed);
        file.id
    }

    pub fn descriptor(&self) -> Result<Arc<File>> {
        if let Some(kept) = self.descriptor.get() {
            return Ok(kept.clone());
        }
        let file = Arc::new(self.link.open(self.id)?);
        if SPARE_DESCRIPTORS.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok()
            && self.descriptor.set(file.clone()).is_err()
        {
            SPARE_DESCRIPTORS.fetch_add(1, Relaxed);
        }
        Ok(file)
    }
}

impl ReadAt for WorkerFile {
    fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.descriptor().map_err(|failure| io::Error::other(*failure))?.read_exact_at(into, offset)
    }

    fn read_ahead(&self, range: Range<u64>) {
        if let Some(length) = NonZero::new(range.end.saturating_sub(range.start))
            && let Ok(file) = self.descriptor()
        {
            let _ = rustix::fs::fadvise(file, range.start, Some(length), rustix::fs::Advice::WillNeed);
        }
    }
}

impl Drop for WorkerFile {
    fn drop(&mut self) {
        if self.descriptor.take().is_some() {
            SPARE_DESCRIPTORS.fetch_add(1, Relaxed);
        }
        if *self.is_temporary.get_mut() {
            // If this request fails, the worker deletes the file when the session ends.
            let _ = self.link.call(&Request::DeleteScratch(self.id));
        }
    }
}

/// A file that is open already, and needs no session.
pub struct OpenFile {
    /// The file.
    pub file: File,
    /// Its length in bytes.
    pub size: u64,
}

impl ReadAt for OpenFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, offset)
    }
}
