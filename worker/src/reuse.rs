//! The worker's part in an incremental job: restoring a map's output from an earlier run, and telling whether a
//! reducer's partition is one that has been reduced before.

use std::hash::Hasher;

use futures::TryStreamExt;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::work::TaskResult;
use shufflebox_runner::block::{self, HEADER_BYTES};
use shufflebox_runner::message::{Order, Outcome};
use shufflebox_runner::{OpenFile, largest_pair};
use shufflebox_storage::Stores;
use shufflebox_storage::scratch::{ReadAt, ScratchFolder, ScratchWriter};
use twox_hash::XxHash3_64;

use crate::results::{self, MapFile};
use crate::session::{Session, wrong_outcome};
use crate::shuffle::DiskRun;

/// Copies the output of a map's `kept` result to a file in `folder`. Fails unless it is whole.
pub fn restore_map_output(
    mut session: Session,
    kept: &TaskResult,
    reducers: u32,
    plan: &TaskContext,
    stores: &Stores,
    folder: &ScratchFolder,
) -> Result<MapFile> {
    let damaged = || FailureKind::Input.because("the kept output of the map is damaged");
    let (copy, store) = (kept.map_output.as_ref().ok_or_else(damaged)?, &plan.output.folder.store);
    let mut content = stores.get(store)?.read(&copy.as_kept(store).ok_or_else(damaged)?, 0..copy.size);
    let (mut file, mut checksum) = (folder.create_file()?, XxHash3_64::new());
    while let Some(chunk) = session.watchdog.block_on_long_work(content.try_next())? {
        checksum.write(&chunk);
        file.write(&chunk)?;
    }
    let file = file.close()?;
    if checksum.finish() != copy.checksum {
        return Err(damaged());
    }
    // The tenant can write to its kept data, so only its runner reads what is in it.
    let max_block_bytes = block::max_bytes(largest_pair(&plan.spec));
    let order = Order::Restore {
        file: session.hand(file.clone(), file.size()),
        partitions: reducers,
        max_block_bytes,
    };
    session.run(&order, |outcome, _| {
        let Outcome::Restored(mut index) = outcome else { return Err(wrong_outcome()) };
        index.digest = kept.digest;
        let bytes = file.size().saturating_sub(index.footer().len() as u64);
        results::map_file(index.with_file(|()| file.clone()), bytes, plan, reducers)
    })
}

/// A hash of a reducer's runs. Empty ones are left out, so a map that has nothing for the reducer changes nothing.
pub fn partition_digest(runs: &[DiskRun]) -> Result<Digest> {
    // A block's header holds its checksum, so hashing the headers is enough.
    let mut headers = Vec::new();
    for run in runs.iter().filter(|run| run.bytes() > 0) {
        headers.extend(run.bytes().to_le_bytes());
        // Opening the file for each header would take longer than reading it.
        let unreadable =
            |error| run.if_damaged.clone().because(format_args!("map output is damaged: {error}"));
        let file = OpenFile { file: run.file.open().map_err(unreadable)?, size: run.file.size() };
        let (run, mut at) = (run.clone().with_file(|_| &file), 0);
        while at < run.bytes() {
            let header = run.header_at(at)?;
            headers.extend(header.to_bytes());
            at += (HEADER_BYTES + header.stored_bytes) as u64;
        }
    }
    Ok(Digest::of(headers))
}
