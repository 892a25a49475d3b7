//! An attempt's files on the worker's disk. Each counts against its limit, and goes when it is dropped.

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use tempfile::{NamedTempFile, TempPath};

use crate::watch::Watch;

pub fn disk_failure(error: io::Error) -> Box<Failure> {
    FailureKind::Disk.because(format_args!("the worker's disk failed: {error}"))
}

#[derive(Clone)]
pub struct Scratch {
    pub watch: Arc<Watch>,
    folder: PathBuf,
    limit: Size,
    used: Arc<AtomicU64>,
}

impl Scratch {
    pub fn new(folder: PathBuf, limit: Size, watch: Arc<Watch>) -> Self {
        Self { watch, folder, limit, used: Arc::default() }
    }

    /// Another folder, under the same limit.
    pub fn in_folder(&self, folder: PathBuf) -> Self {
        Self { folder, ..self.clone() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn create(&self) -> Fallible<ScratchWriter> {
        let (file, path) = NamedTempFile::new_in(&self.folder).map_err(disk_failure)?.into_parts();
        Ok(ScratchWriter {
            out: BufWriter::with_capacity(32 << 10, file),
            file: Arc::new(ScratchFile { path, size: 0.into(), used: self.used.clone() }),
            scratch: self.clone(),
        })
    }
}

/// It holds no descriptor, so a task may have thousands under a low `ulimit -n`.
pub struct ScratchFile {
    path: TempPath,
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

    /// Only a hint: the read that follows reports any trouble.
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

pub struct ScratchWriter {
    out: BufWriter<File>,
    file: Arc<ScratchFile>,
    scratch: Scratch,
}

impl ScratchWriter {
    /// It can be read once the writer has finished.
    pub fn file(&self) -> &Arc<ScratchFile> {
        &self.file
    }

    pub fn write(&mut self, bytes: &[u8]) -> Fallible<()> {
        let Scratch { watch, limit, used, .. } = &self.scratch;
        let length = bytes.len() as u64;
        self.file.size.fetch_add(length, Relaxed);
        if used.fetch_add(length, Relaxed) + length > limit.0 {
            return Err(Limit::ScratchBytes
                .exceeded(format_args!("the task put more than {limit} on its worker's disk")));
        }
        self.out.write_all(bytes).map_err(disk_failure)?;
        watch.advance()
    }

    pub fn append(&mut self, mut from: impl BufRead) -> Fallible<()> {
        while let bytes @ [_, ..] = from.fill_buf().map_err(disk_failure)? {
            let length = bytes.len();
            self.write(bytes)?;
            from.consume(length);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Fallible<Arc<ScratchFile>> {
        self.out.flush().map_err(disk_failure)?;
        Ok(self.file)
    }
}

#[cfg(test)]
impl Scratch {
    pub fn for_test(folder: &tempfile::TempDir) -> Self {
        Self::new(folder.path().into(), Size::gib(1), Watch::new(Arc::default(), Default::default()))
    }
}
