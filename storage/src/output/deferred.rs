//! Pairs for all of a task's files but its main one, held until the task ends.
//!
//! A task may write to thousands of folders in any order. To keep each file open would take a descriptor, a compressor
//! and a row group apiece. So pairs wait here, in memory and then in one scratch file, and the files are written one
//! after another. On disk, a folder's blocks are chained backwards, so that memory does not grow with the spills.

use std::collections::BTreeMap;
use std::io;

use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::Compression;

use super::encoder::Encoder;
use crate::pairs::block::Block;
use crate::scratch::{FileReader, ReadAt, Scratch, ScratchWriter, disk_failure};

const NO_BLOCK: u64 = u64::MAX;

/// The pairs that wait for a task's end, by the folder that they go to.
pub struct Deferred {
    /// By the path under the job's output folder, an index into `queues`.
    folders: BTreeMap<String, usize>,
    queues: Vec<Queue>,
    held_bytes: usize,
    buffer_bytes: usize,
    scratch: Scratch,
    spills: Option<Box<dyn ScratchWriter>>,
}

/// One folder's pairs: those in memory, and where its latest block is in the scratch file.
struct Queue {
    held: Block,
    last_spilled: u64,
    records: u64,
}

impl Deferred {
    pub fn new(scratch: Scratch, buffer_bytes: usize) -> Self {
        Self {
            folders: BTreeMap::new(),
            queues: Vec::new(),
            held_bytes: 0,
            buffer_bytes,
            scratch,
            spills: None,
        }
    }

    /// The number by which [`Self::push`] knows a folder.
    pub fn queue(&mut self, folder: String) -> usize {
        *self.folders.entry(folder).or_insert_with(|| {
            self.queues.push(Queue { held: Block::default(), last_spilled: NO_BLOCK, records: 0 });
            self.queues.len() - 1
        })
    }

    /// Each folder's path under the job's output folder, and its queue.
    pub fn folders(&self) -> &BTreeMap<String, usize> {
        &self.folders
    }

    /// How much has gone to the scratch file.
    pub fn spilled_bytes(&self) -> u64 {
        self.spills.as_ref().map_or(0, |spills| spills.file().size())
    }

    pub fn push(&mut self, queue: usize, key: &[u8], value: &[u8]) -> Result<()> {
        self.queues[queue].held.push(key, value);
        self.queues[queue].records += 1;
        self.held_bytes += 8 + key.len() + value.len();
        if self.held_bytes >= self.buffer_bytes {
            self.spill()?;
        }
        Ok(())
    }

    /// Writes a folder's pairs in the order that they came, and returns how many there were.
    pub fn drain(&mut self, queue: usize, encoder: &mut dyn Encoder) -> Result<u64> {
        let Queue { held, last_spilled, records } = &mut self.queues[queue];
        if let Some(file) = self.spills.as_ref().map(|spills| spills.file()) {
            let mut block = Block::default();
            for offset in chain(file, *last_spilled).map_err(disk_failure)? {
                block.read(&mut FileReader { file, offset }, usize::MAX).map_err(disk_failure)?;
                encoder.write(block.keys.as_ref(), block.values.as_ref())?;
            }
        }
        let held = std::mem::take(held);
        encoder.write(held.keys.as_ref(), held.values.as_ref()).map(|()| *records)
    }

    fn spill(&mut self) -> Result<()> {
        let spills = match &mut self.spills {
            Some(spills) => spills,
            none => none.insert(self.scratch.create()?),
        };
        for queue in self.queues.iter_mut().filter(|queue| !queue.held.keys.is_empty()) {
            spills.write(&std::mem::replace(&mut queue.last_spilled, spills.file().size()).to_le_bytes())?;
            let mut out = Appender(&mut **spills);
            std::mem::take(&mut queue.held).write(Compression::None, &mut out).map_err(disk_failure)?;
        }
        self.held_bytes = 0;
        spills.flush()
    }
}

/// Lends a scratch file to code that takes any writer.
struct Appender<'a>(&'a mut dyn ScratchWriter);

impl io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map(|()| bytes.len()).map_err(|failure| io::Error::other(*failure))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The offsets of a folder's blocks, from the first.
fn chain(spills: &dyn ReadAt, mut link: u64) -> io::Result<Vec<u64>> {
    let mut offsets = Vec::new();
    while link != NO_BLOCK {
        let mut previous = [0; 8];
        spills.read_at(link, &mut previous)?;
        offsets.push(link + 8);
        link = u64::from_le_bytes(previous);
    }
    offsets.reverse();
    Ok(offsets)
}
