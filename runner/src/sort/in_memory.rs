//! Short runs that are kept in memory, where files for them would cost more than their pairs do.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use shufflebox_protocol::failure::Result;
use shufflebox_storage::scratch::{ReadAt, Scratch, ScratchSpace, ScratchWriter};

/// The most that a file of [`SmallFilesInMemory`] holds before it moves to the disk.
pub(super) const SMALL_FILE_BYTES: usize = 256 << 10;

/// A file's bytes from some offset on.
#[derive(Default)]
pub struct InMemory {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl InMemory {
    /// Copies a range of a file, with one read.
    pub fn read(file: &dyn ReadAt, range: Range<u64>) -> io::Result<Self> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_at(range.start, &mut bytes).map(|()| Self { start: range.start, bytes })
    }
}

impl ReadAt for InMemory {
    fn size(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let rest = offset.checked_sub(self.start).and_then(|at| self.bytes.get(at as usize..));
        io::Read::read_exact(&mut rest.ok_or(ErrorKind::UnexpectedEof)?, into)
    }
}

/// A scratch space whose files start in memory, and move to the given space if they grow. Nothing limits their total, so
/// it suits only a step that writes one.
pub struct SmallFilesInMemory(pub Scratch);

impl ScratchSpace for SmallFilesInMemory {
    fn create(&self) -> Result<Box<dyn ScratchWriter>> {
        Ok(Box::new(SmallFileWriter::Small(InMemory::default(), self.0.clone())))
    }
}

/// A file of [`SmallFilesInMemory`] that is being written.
enum SmallFileWriter {
    /// Its bytes so far, and where it goes if it grows.
    Small(InMemory, Scratch),
    Grown(Box<dyn ScratchWriter>),
}

impl ScratchWriter for SmallFileWriter {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Small(file, _) if file.bytes.len() + bytes.len() <= SMALL_FILE_BYTES => {
                file.bytes.extend_from_slice(bytes);
            }
            Self::Small(file, disk) => {
                let mut out = disk.create()?;
                out.write(&file.bytes)?;
                out.write(bytes)?;
                *self = Self::Grown(out);
            }
            Self::Grown(out) => out.write(bytes)?,
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if let Self::Grown(out) = self { out.flush() } else { Ok(()) }
    }

    fn file(&self) -> &dyn ReadAt {
        match self {
            Self::Small(file, _) => file,
            Self::Grown(out) => out.file(),
        }
    }

    fn finish(self: Box<Self>) -> Result<Arc<dyn ReadAt>> {
        match *self {
            Self::Small(file, _) => Ok(Arc::new(file)),
            Self::Grown(out) => out.finish(),
        }
    }
}
