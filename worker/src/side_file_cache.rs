//! Copies a job's side files from their stores into the worker's cache, before a task starts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use futures::TryStreamExt;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::{InputFile, Location};
use shufflebox_storage::Stores;
use shufflebox_storage::scratch::{DiskClaim, ScratchFolder, disk_failure};
use url::Url;

use crate::cache::{Cache, CachedFile};
use crate::watchdog::Watchdog;

/// Pins each of the job's side files in `cache`, by name, and downloads those that are missing.
pub fn pin_all(
    cache: &Cache,
    coordinator: &Url,
    plan: &TaskContext,
    stores: &Stores,
    scratch: &ScratchFolder,
    watchdog: &Watchdog,
) -> Result<BTreeMap<String, CachedFile>> {
    let limit = plan.spec.limits.scratch_bytes;
    if total_bytes(plan) > limit.0 {
        return Err(Limit::ScratchBytes.exceeded(format_args!("the side files take more than {limit}")));
    }
    let claim = scratch.new_claim();
    let pinned = plan.side_files.iter().map(|(name, file)| {
        let (store, Location { path, .. }) = (plan.stores.get(&file.location.store), &file.location);
        let key = Digest::of(format!("{:?}", (coordinator, store, path, file.size, &file.version)));
        let download = |to: &mut _| watchdog.block_on_long_work(download(stores, file, to, &claim));
        Ok((name.clone(), cache.get(&plan.tenant, key, watchdog, download)?))
    });
    pinned.collect()
}

/// The size of all the job's side files together.
pub fn total_bytes(plan: &TaskContext) -> u64 {
    plan.side_files.values().map(|file| file.size).sum()
}

/// Copies a side file from its store. The writes block, so this must run on the attempt's own thread.
async fn download(stores: &Stores, file: &InputFile, copy: &mut File, claim: &DiskClaim) -> Result<()> {
    let mut content = stores.get(&file.location.store)?.read(file, 0..file.size);
    while let Some(chunk) = content.try_next().await? {
        claim.grow(chunk.len() as u64)?;
        copy.write_all(&chunk).map_err(disk_failure)?;
    }
    Ok(())
}
