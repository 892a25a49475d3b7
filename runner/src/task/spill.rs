//! The blocks that a guest keeps on the worker's disk, through the interface `spill`.

use std::ops::Range;
use std::sync::Arc;

use shufflebox_protocol::failure::Result;
use shufflebox_protocol::spec::Limit;

use super::Task;
use super::wire::broken_contract;
use crate::watchdog::Watchdog;
use shufflebox_storage::scratch::{Scratch, ScratchWriter, disk_failure};

/// The host remembers where each block lies, so their number needs a bound of its own.
const MAX_BLOCKS: usize = 1 << 20;

/// One guest's blocks, end to end in one scratch file.
pub struct Spill {
    scratch: Scratch,
    watchdog: Arc<Watchdog>,
    largest_block: usize,
    file: Option<Box<dyn ScratchWriter>>,
    blocks: Vec<Range<u64>>,
}

impl Spill {
    pub fn new(task: &Task) -> Self {
        let largest_block = task.plan.spec.memory_shares().io.bytes();
        Self {
            scratch: task.scratch.clone(),
            watchdog: task.link.watchdog.clone(),
            largest_block,
            file: None,
            blocks: Vec::new(),
        }
    }

    pub fn write(&mut self, block: &[u8]) -> Result<()> {
        if block.len() > self.largest_block {
            return Err(
                Limit::Memory.exceeded("the job spilled a block of more than an eighth of its memory")
            );
        } else if self.blocks.len() == MAX_BLOCKS {
            return Err(broken_contract(format_args!("a task may spill {MAX_BLOCKS} blocks at a time")));
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.scratch.create()?),
        };
        let start = file.file().size();
        self.blocks.push(start..start + block.len() as u64);
        file.write(block)?;
        file.flush()
    }

    pub fn read(&self, index: u32) -> Result<Vec<u8>> {
        let found = self.blocks.get(index as usize).zip(self.file.as_ref());
        let (range, file) =
            found.ok_or_else(|| broken_contract("there is no spilled block with that index"))?;
        let mut block = vec![0; (range.end - range.start) as usize];
        file.file().read_at(range.start, &mut block).map_err(disk_failure)?;
        self.watchdog.note_progress().map(|()| block)
    }

    pub fn clear(&mut self) {
        (self.file, self.blocks) = (None, Vec::new());
    }
}
