//! An attempt's place in the output's store. It has one file open at a time.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::AttemptId;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::{StagedFile, Staging};
use tempfile::{NamedTempFile, TempPath};
use tokio::runtime::Handle;

use crate::output::claim::CLAIM_FILE;
use crate::output::sink::{self, Allowance, FileSink};
use crate::scratch_folder::{DiskClaim, ScratchFolder};
use crate::store::ServedFile;
use crate::{Store, Stores, path};

/// One attempt's staged files, which are removed unless the attempt keeps them.
pub struct AttemptStaging {
    store: Store,
    output_folder: String,
    attempt_folder: String,
    buffer_bytes: usize,
    is_incremental: bool,
    scratch: ScratchFolder,
    /// The open file, if the store is S3 or HDFS. It is uploaded once it is whole, which can be tried again.
    spool: Option<(TempPath, Arc<DiskClaim>)>,
    output_allowance: Allowance,
    scratch_allowance: Allowance,
    /// To be dropped unless the attempt succeeds, each with the path that it is meant for.
    staged: Vec<(Staging, String)>,
    /// Whether there is a folder for the attempt to sync or remove.
    has_folder: bool,
}

impl AttemptStaging {
    pub fn new(
        stores: &Stores,
        plan: &TaskContext,
        attempt: AttemptId,
        scratch: ScratchFolder,
    ) -> Result<Self> {
        let folder = &plan.output.folder;
        Ok(Self {
            store: stores.get(&folder.store)?.clone(),
            output_folder: folder.path.clone(),
            attempt_folder: path::attempt_folder(&folder.path, plan.job, attempt),
            buffer_bytes: super::buffer_bytes(plan),
            is_incremental: plan.spec.incremental,
            scratch,
            spool: None,
            output_allowance: Allowance::new(Limit::OutputBytes, plan.spec.limits.output_bytes),
            scratch_allowance: Allowance::new(Limit::ScratchBytes, plan.spec.limits.scratch_bytes),
            staged: Vec::new(),
            has_folder: false,
        })
    }

    pub fn open(&mut self) -> Result<FileSink> {
        if let Some(home) = self.store.as_served() {
            // It refuses an attempt that has ended, so none can leave files behind, and none has to tidy up.
            let file = ServedFile::new(home.clone(), self.next_path(), self.buffer_bytes);
            return Ok(FileSink::new(file, self.output_allowance));
        }
        let had_folder = std::mem::replace(&mut self.has_folder, true);
        if let Some(local) = self.store.as_local() {
            // This fails once the job's staging folder is gone, so an attempt that outlives its job leaves nothing.
            if !had_folder {
                local.make_folder(&self.attempt_folder)?;
            }
            return Ok(FileSink::new(local.create(&self.next_path())?, self.output_allowance));
        }
        let folder = self.scratch.path();
        let spool = std::fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder));
        let (file, spool) = spool.map_err(sink::scratch_failure)?.into_parts();
        let claim = Arc::new(self.scratch.new_claim());
        self.spool = Some((spool, claim.clone()));
        let tighter = std::cmp::min_by_key(self.output_allowance, self.scratch_allowance, |it| it.left);
        Ok(FileSink::new(SpoolWriter { file, claim }, tighter))
    }

    /// A file that is not `for_output` will be read where it is staged, and never published.
    pub fn close(
        &mut self,
        sink: FileSink,
        name: String,
        records: u64,
        for_output: bool,
    ) -> Result<StagedFile> {
        let (size, checksum) = (sink.size, sink.close()?);
        self.output_allowance.spend(size)?;
        let (path, target) = (self.next_path(), path::join(&self.output_folder, &name));
        let staging = match self.spool.take() {
            Some((spool, _claim)) => {
                // If an incremental job fails, its files move to the kept data, which an open upload could not.
                let is_bound = for_output && !(self.is_incremental && self.store.can_rename(size));
                Handle::current().block_on(self.store.stage(&spool, path, is_bound.then_some(&target)))?
            }
            None => Staging::File { path },
        };
        self.staged.push((staging.clone(), target));
        Ok(StagedFile { name, size, records, checksum, staging })
    }

    /// Leaves the files for the coordinator to publish or remove.
    pub fn keep(mut self) -> Result<()> {
        match self.store.as_local() {
            _ if !self.has_folder => {}
            Some(local) => local.sync_folder(&self.attempt_folder)?,
            None => {
                // The coordinator sweeps after it removes the claim, so whatever was staged by now will be swept.
                let claim = path::join(path::parent(&self.attempt_folder), CLAIM_FILE);
                if Handle::current().block_on(self.store.stat(&claim))?.is_none() {
                    return Err(FailureKind::Output.because("the job's staging folder has been removed"));
                }
            }
        }
        self.has_folder = false;
        Ok(())
    }

    fn next_path(&self) -> String {
        format!("{}/{}", self.attempt_folder, self.staged.len())
    }

    async fn remove_remote(&self) -> Result<()> {
        for (staging, target) in &self.staged {
            self.store.unstage(staging, target).await?;
        }
        self.store.remove_attempt_folder(&self.attempt_folder).await
    }
}

/// Writes the spool file, and claims its space on the worker's disk as it grows.
struct SpoolWriter {
    file: File,
    claim: Arc<DiskClaim>,
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.claim.grow(bytes.len() as u64).map_err(|failure| io::Error::other(*failure))?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for AttemptStaging {
    fn drop(&mut self) {
        let removed = match self.store.as_local() {
            _ if !self.has_folder => Ok(()),
            Some(local) => local.remove_all(&self.attempt_folder),
            None if self.staged.is_empty() => Ok(()),
            None => Handle::current().block_on(self.remove_remote()),
        };
        if let Err(failure) = removed {
            tracing::debug!("staged files stay until their job ends: {failure}");
        }
    }
}
