//! Keeps the output of earlier stages on the worker's disk, as side files for a stage that they are broadcast to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::store::InputFile;
use shufflebox_storage::scratch::DiskFile;

use crate::watchdog::Watchdog;

/// One stage's broadcasts on this worker: a file of `pairs` for each, which all the stage's attempts share.
#[derive(Default)]
pub struct Broadcasts(Mutex<BTreeMap<String, Arc<DiskFile>>>);

impl Broadcasts {
    /// Returns the stage's broadcast files by name. `copy` makes each missing one from the earlier stage's files.
    pub fn get_all(
        &self,
        plan: &TaskContext,
        watchdog: &Watchdog,
        copy: impl Fn(&[InputFile]) -> Result<Arc<DiskFile>>,
    ) -> Result<BTreeMap<String, Arc<DiskFile>>> {
        // It polls, because a thread that blocks on the lock could not be stopped with its attempt.
        let mut copies = loop {
            match self.0.try_lock_for(Duration::from_millis(10)) {
                Some(copies) => break copies,
                None => watchdog.note_progress()?,
            }
        };
        for (name, parts) in &plan.broadcasts {
            if !copies.contains_key(name) {
                copies.insert(name.clone(), copy(parts)?);
            }
        }
        Ok(copies.clone())
    }
}
