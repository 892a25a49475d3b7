//! Copies the output of earlier stages to the worker's disk, as side files for a stage that they are broadcast to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::{PREVIOUS_STAGE, Piece, Split, TaskContext};
use shufflebox_protocol::store::InputFile;
use shufflebox_storage::input::SplitReader;
use shufflebox_storage::{Stores, concatenate_pairs};

use crate::cache::PinnedFile;
use crate::scratch::{Scratch, ScratchFile, disk_failure};
use crate::task::read_limits;

/// One stage's broadcasts on this worker: a file of `pairs` for each, which all the stage's attempts share.
#[derive(Default)]
pub struct Broadcasts(Mutex<BTreeMap<String, Arc<ScratchFile>>>);

impl Broadcasts {
    /// Opens each of them, by name, and first copies those that are missing.
    pub fn open_all(
        &self,
        plan: &TaskContext,
        stores: &Stores,
        scratch: &Scratch,
    ) -> Result<BTreeMap<String, PinnedFile>> {
        // It polls, because a thread that blocks on the lock could not be stopped with its attempt.
        let mut copies = loop {
            match self.0.try_lock_for(Duration::from_millis(10)) {
                Some(copies) => break copies,
                None => scratch.watchdog.note_progress()?,
            }
        };
        let mut opened = BTreeMap::new();
        for (name, parts) in &plan.broadcasts {
            if !copies.contains_key(name) {
                copies.insert(name.clone(), copy(parts, plan, stores, scratch)?);
            }
            let pinned = PinnedFile::open(copies[name].path()).map_err(disk_failure)?;
            opened.extend(pinned.map(|pinned| (name.clone(), pinned)));
        }
        Ok(opened)
    }
}

fn copy(
    parts: &[InputFile],
    plan: &TaskContext,
    stores: &Stores,
    scratch: &Scratch,
) -> Result<Arc<ScratchFile>> {
    let pieces = parts.iter().map(|part| Piece::new(PREVIOUS_STAGE, part, 0..part.size)).collect();
    let reader =
        SplitReader::new(stores.clone(), &plan.inputs, Split::new(pieces).into(), read_limits(&plan.spec));
    let mut copy = scratch.create()?;
    concatenate_pairs(reader, |bytes| copy.write(bytes))?;
    copy.finish()
}
