//! Scratch files and output files. Their bytes gather in a slot, and the worker writes each full slot out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::failure::Result;
use shufflebox_storage::output::{OutputFile, OutputFiles};
use shufflebox_storage::scratch::{ReadAt, ScratchSpace, ScratchWriter};

use super::{Link, SlotBuffer, WorkerFile};
use crate::message::{HandedFile, Reply, Request, ScratchUse, Slot};
use crate::shared::SLOT_BYTES;

/// A slot that is being filled.
struct WriteBuffer {
    buffer: SlotBuffer,
    filled: usize,
}

impl WriteBuffer {
    fn new(link: &Link) -> Result<Self> {
        Ok(Self { buffer: link.take_slot()?, filled: 0 })
    }

    /// Copies `bytes` in, and sends the slot with `request` each time that it has no more room.
    fn write(&mut self, mut bytes: &[u8], request: fn(Slot, usize) -> Request) -> Result<()> {
        while !bytes.is_empty() {
            if self.filled == SLOT_BYTES {
                self.send(request)?;
            }
            let (first, rest) = bytes.split_at(bytes.len().min(SLOT_BYTES - self.filled));
            self.buffer.bytes()[self.filled..][..first.len()].copy_from_slice(first);
            (self.filled, bytes) = (self.filled + first.len(), rest);
        }
        Ok(())
    }

    fn send(&mut self, request: impl FnOnce(Slot, usize) -> Request) -> Result<()> {
        self.buffer.link.call(&request(self.buffer.slot, std::mem::take(&mut self.filled))).map(drop)
    }
}

/// Scratch space on the worker's disk, for either temporary files or map output.
pub struct WorkerScratch(pub Link, pub ScratchUse);

impl ScratchSpace for WorkerScratch {
    fn create(&self) -> Result<Box<dyn ScratchWriter>> {
        let Self(link, scratch_use) = self;
        let out = WriteBuffer::new(link)?;
        let (Reply::Created(id), _) = link.call(&Request::CreateScratch(out.buffer.slot, *scratch_use))?
        else {
            unreachable!("the worker answers with the new file")
        };
        let file = link.file(HandedFile { id, size: 0 });
        file.is_temporary.store(true, Relaxed);
        Ok(Box::new(WorkerScratchWriter { file, out }))
    }
}

/// A scratch file that is being written.
struct WorkerScratchWriter {
    file: Arc<WorkerFile>,
    out: WriteBuffer,
}

impl ScratchWriter for WorkerScratchWriter {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.size.fetch_add(bytes.len() as u64, Relaxed);
        self.out.write(bytes, Request::WriteScratch)?;
        self.out.buffer.link.watchdog.note_progress()
    }

    fn flush(&mut self) -> Result<()> {
        self.out.send(Request::WriteScratch)
    }

    fn file(&self) -> &dyn ReadAt {
        &*self.file
    }

    fn finish(mut self: Box<Self>) -> Result<Arc<dyn ReadAt>> {
        self.out.send(Request::FinishScratch)?;
        Ok(self.file)
    }
}

/// The task's files in the output's store.
pub struct WorkerOutput(WriteBuffer);

impl WorkerOutput {
    pub fn new(link: &Link) -> Result<Self> {
        WriteBuffer::new(link).map(Self)
    }
}

impl OutputFiles for WorkerOutput {
    fn open(&mut self, file: OutputFile) -> Result<()> {
        self.0.send(|_, _| Request::OpenOutput(file))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write(bytes, Request::WriteOutput)
    }

    fn close(&mut self, records: u64) -> Result<()> {
        self.0.send(|slot, length| Request::CloseOutput(slot, length, records))
    }
}
