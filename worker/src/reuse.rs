//! The worker's part in an incremental job: restoring a map's output from an earlier run, and telling whether a
//! reducer's partition is one that has been reduced before.

use futures::TryStreamExt;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::work::TaskResult;
use shufflebox_storage::Stores;
use xxhash_rust::xxh3::Xxh3;

use crate::scratch::Scratch;
use crate::sort::block::{self, HEADER_BYTES};
use crate::sort::{PartitionedFile, Run};
use crate::task::largest_pair;

/// Copies the output of a map's `kept` result to a scratch file. Fails unless it is whole.
pub fn restore_map_output(
    kept: &TaskResult,
    reducers: u32,
    plan: &TaskContext,
    stores: &Stores,
    scratch: &Scratch,
) -> Result<PartitionedFile> {
    let damaged = || FailureKind::Input.because("the kept output of the map is damaged");
    let (copy, store) = (kept.map_output.as_ref().ok_or_else(damaged)?, &plan.output.folder.store);
    let mut content = stores.get(store)?.read(&copy.as_kept(store).ok_or_else(damaged)?, 0..copy.size);
    let (mut file, mut checksum) = (scratch.create()?, Xxh3::new());
    while let Some(chunk) = scratch.watchdog.block_on_long_work(content.try_next())? {
        checksum.update(&chunk);
        file.write(&chunk)?;
    }
    let (file, max_block_bytes) = (file.finish()?, block::max_bytes(largest_pair(&plan.spec)));
    let restored = (checksum.digest() == copy.checksum)
        .then(|| PartitionedFile::from_footer(file, reducers as usize, kept.digest, max_block_bytes));
    restored.flatten().ok_or_else(damaged)
}

/// A hash of a reducer's runs. Empty ones are left out, so a map that has nothing for the reducer changes nothing.
pub fn partition_digest(runs: &[Run]) -> Result<Digest> {
    // A block's header has its checksum, and so stands for it.
    let mut headers = Vec::new();
    for run in runs.iter().filter(|run| run.bytes() > 0) {
        headers.extend(run.bytes().to_le_bytes());
        let mut at = 0;
        while at < run.bytes() {
            let header = run.header_at(at)?;
            headers.extend(header.to_bytes());
            at += (HEADER_BYTES + header.stored_bytes) as u64;
        }
    }
    Ok(Digest::of(headers))
}
