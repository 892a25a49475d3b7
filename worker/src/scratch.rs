//! An attempt's temporary files on the worker's disk. Each counts against the attempt's limit and the job's disk
//! account, and is deleted when it is dropped.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_storage::scratch_folder::{DiskClaim, ScratchFolder};
use tempfile::{NamedTempFile, TempPath};

use crate::watchdog::Watchdog;

/// What a file is taken to cost beyond its content, since file systems give out whole blocks.
const FILE_OVERHEAD_BYTES: u64 = 4 << 10;

/// A failure of the worker's own disk, after which the task is tried on another worker.
pub fn disk_failure(error: io::Error) -> Box<Failure> {
    FailureKind::Disk.because(format_args!("the worker's disk failed: {error}"))
}

/// Makes an attempt's scratch files, and counts their bytes against `scratch_bytes`.
#[derive(Clone)]
pub struct Scratch {
    pub watchdog: Arc<Watchdog>,
    folder: ScratchFolder,
    limit: Size,
    used: Arc<AtomicU64>,
}

impl Scratch {
    pub fn new(folder: ScratchFolder, limit: Size, watchdog: Arc<Watchdog>) -> Self {
        Self { watchdog, folder, limit, used: Arc::default() }
    }

    /// Another folder, under the same limit.
    pub fn in_folder(&self, folder: PathBuf) -> Self {
        Self { folder: self.folder.with_path(folder), ..self.clone() }
    }

    pub fn folder(&self) -> &ScratchFolder {
        &self.folder
    }

    pub fn create(&self) -> Result<ScratchWriter> {
        let claim = self.folder.new_claim();
        claim.grow(FILE_OVERHEAD_BYTES)?;
        let (file, path) = NamedTempFile::new_in(self.folder.path()).map_err(disk_failure)?.into_parts();
        Ok(ScratchWriter {
            out: BufWriter::with_capacity(32 << 10, file),
            file: Arc::new(ScratchFile { path, claim, size: 0.into(), used: self.used.clone() }),
            scratch: self.clone(),
        })
    }
}

/// A scratch file. It holds no descriptor, so a task may have thousands under a low `ulimit -n`.
pub struct ScratchFile {
    path: TempPath,
    claim: DiskClaim,
    size: AtomicU64,
    used: Arc<AtomicU64>,
}

impl ScratchFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        File::open(&self.path)?.read_exact_at(into, offset)
    }

    /// Asks the system to start reading a range. Errors are left for the read that follows to report.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn read_ahead(&self, range: Range<u64>) {
        #[cfg(target_os = "linux")]
        if let Some(length) = std::num::NonZero::new(range.end.saturating_sub(range.start))
            && let Ok(file) = File::open(&self.path)
        {
            let _ = rustix::fs::fadvise(file, range.start, Some(length), rustix::fs::Advice::WillNeed);
        }
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        self.used.fetch_sub(self.size(), Relaxed);
    }
}

/// Appends to a new scratch file.
pub struct ScratchWriter {
    out: BufWriter<File>,
    file: Arc<ScratchFile>,
    scratch: Scratch,
}

impl ScratchWriter {
    /// The file that is being written. It can be read as far as the writer has flushed.
    pub fn file(&self) -> &Arc<ScratchFile> {
        &self.file
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Scratch { watchdog, limit, used, .. } = &self.scratch;
        let length = bytes.len() as u64;
        self.file.size.fetch_add(length, Relaxed);
        if used.fetch_add(length, Relaxed) + length > limit.0 {
            return Err(Limit::ScratchBytes
                .exceeded(format_args!("the task put more than {limit} on its worker's disk")));
        }
        self.file.claim.grow(length)?;
        self.out.write_all(bytes).map_err(disk_failure)?;
        watchdog.note_progress()
    }

    pub fn append(&mut self, mut from: impl BufRead) -> Result<()> {
        while let bytes @ [_, ..] = from.fill_buf().map_err(disk_failure)? {
            let length = bytes.len();
            self.write(bytes)?;
            from.consume(length);
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(disk_failure)
    }

    pub fn finish(mut self) -> Result<Arc<ScratchFile>> {
        self.flush()?;
        Ok(self.file)
    }
}

#[cfg(test)]
impl Scratch {
    pub fn for_test(folder: &tempfile::TempDir) -> Self {
        Self::new(
            folder.path().to_path_buf().into(),
            Size::gib(1),
            Watchdog::new(Arc::default(), Default::default()),
        )
    }
}
