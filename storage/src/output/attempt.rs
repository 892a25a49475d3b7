//! Staging an attempt's files in the output's store. The worker names, measures and hashes the files itself, because it
//! does not trust the runner.

use std::collections::HashSet;
use std::hash::Hasher;
use std::sync::Arc;

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::graph::MAIN_OUTPUT;
use shufflebox_protocol::ids::{AttemptId, TaskId};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::{Limit, Limits};
use shufflebox_protocol::store::{StagedFile, Staging};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use twox_hash::XxHash3_64;

use super::claim::CLAIM_FILE;
use super::names;
use super::sink::{self, OutputFile, OutputFiles};
use crate::store::{DurableFile, StagingPlace, StreamedFile};
use crate::{Store, Stores, path};

/// More than any file can hold, and little enough that no sum over a job's files overflows.
const MAX_RECORDS: u64 = 1 << 40;

/// What a finished attempt has staged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// The files for the job's output folder.
    pub files: Vec<StagedFile>,
    /// The file for later stages.
    pub stage_output: Option<StagedFile>,
    /// The copy of a map's output for the shuffle.
    pub map_output: Option<StagedFile>,
    /// The records in the job's outputs, without the lists of skipped records.
    pub records: u64,
    /// The bytes of those same files.
    pub bytes: u64,
}

/// One attempt's staged files, which are removed unless it is finished.
///
/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub struct AttemptStaging {
    store: Store,
    plan: Arc<TaskContext>,
    task: TaskId,
    label: Option<String>,
    attempt_folder: String,
    stop: CancellationToken,
    open: Option<OpenFile>,
    /// The bytes of the files that have been closed.
    closed_bytes: u64,
    written: Written,
    names: HashSet<String>,
    /// The files staged so far, each with its target path. They are removed unless the attempt succeeds.
    staged: Vec<(Staging, String)>,
    /// Whether there is a folder for the attempt to sync or remove.
    has_folder: bool,
}

/// The file that is being written.
struct OpenFile {
    name: String,
    purpose: Purpose,
    destination: Destination,
    size: u64,
}

/// Who reads a file.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The user. The file is published in the output folder, while the other kinds are read where they are staged.
    Output,
    LaterStages,
    /// Later incremental runs. The file is a copy of a map's output.
    LaterRuns,
}

/// Where an open file's bytes go.
enum Destination {
    /// Into the attempt's folder in a local store, and into the file's checksum.
    Local(DurableFile, XxHash3_64),
    /// To a served home, S3 or HDFS. The file keeps its own checksum.
    Streamed(StreamedFile),
}

impl AttemptStaging {
    /// Does no I/O. The files are named after `label`, if the task's split has one. Cancelling `stop` ends a wait for
    /// a remote store.
    pub fn new(
        stores: &Stores,
        plan: Arc<TaskContext>,
        (task, label): (TaskId, Option<String>),
        attempt: AttemptId,
        stop: CancellationToken,
    ) -> Result<Self> {
        let folder = &plan.output.folder;
        Ok(Self {
            store: stores.get(&folder.store)?.clone(),
            attempt_folder: path::attempt_folder(&folder.path, plan.job, attempt),
            plan,
            task,
            label,
            stop,
            open: None,
            closed_bytes: 0,
            written: Written::default(),
            names: HashSet::new(),
            staged: Vec::new(),
            has_folder: false,
        })
    }

    /// How much has been written so far, to all files.
    pub fn bytes_written(&self) -> u64 {
        self.closed_bytes + self.open.as_ref().map_or(0, |open| open.size)
    }

    /// Starts the copy of a map's output for the shuffle, from which a later run can restore it.
    pub fn open_map_output(&mut self) -> Result<()> {
        self.start(names::part(self.task, self.label.as_deref(), false), Purpose::LaterRuns)
    }

    /// Leaves the files for the coordinator to publish or remove. They are durable once it returns.
    pub fn finish(&mut self) -> Result<Written> {
        if self.open.is_some() {
            return Err(misuse("left a file open"));
        }
        match self.store.as_local() {
            _ if !self.has_folder => {}
            Some(local) => local.sync_folder(&self.attempt_folder)?,
            None => {
                // The coordinator removes the claim before it cleans up staged files. If the claim is still there, that
                // clean-up will find this attempt's files.
                if Handle::current().block_on(self.store.stat(&self.claim()))?.is_none() {
                    return Err(FailureKind::Output.because("the job's staging folder has been removed"));
                }
            }
        }
        self.has_folder = false;
        Ok(std::mem::take(&mut self.written))
    }

    /// Whether its writes go over the network, and so have time limits of their own.
    pub fn is_remote(&self) -> bool {
        self.store.as_local().is_none()
    }

    fn start(&mut self, name: String, purpose: Purpose) -> Result<()> {
        // A task that runs again without a bad record starts its file anew.
        if self.open.take().is_some()
            && let Some(local) = self.store.as_local()
        {
            local.remove_all(&self.next_path())?;
        }
        let destination = self.destination((purpose == Purpose::Output).then(|| self.target(&name)))?;
        self.open = Some(OpenFile { name, purpose, destination, size: 0 });
        Ok(())
    }

    fn destination(&mut self, target: Option<String>) -> Result<Destination> {
        let (path, buffer_bytes) = (self.next_path(), super::buffer_bytes(&self.plan));
        let is_for_later_stages = self.plan.graph().output(self.task.stage).is_none();
        if let Some(home) = self.store.as_served() {
            // The coordinator refuses writes from an attempt that has ended, so the attempt need not clean up.
            let file = home.stream_file(path, buffer_bytes, is_for_later_stages, &self.stop);
            return Ok(Destination::Streamed(file));
        }
        let had_folder = std::mem::replace(&mut self.has_folder, true);
        let Some(local) = self.store.as_local() else {
            // If an incremental job fails, its files move to the kept data.
            let place = StagingPlace { path, target, is_movable: self.plan.spec.incremental };
            return Ok(Destination::Streamed(self.store.stream_file(place, buffer_bytes, &self.stop)));
        };
        // This fails once the job's staging folder is gone, so an attempt that outlives its job leaves nothing.
        if !had_folder {
            local.make_folder(&self.attempt_folder)?;
        }
        Ok(Destination::Local(DurableFile::new(local.create(&path)?, is_for_later_stages), XxHash3_64::new()))
    }

    /// The name that a file for the output folder is published under.
    fn output_name(&self, folder: &str, extension: &str) -> Result<String> {
        names::check_folder(folder, self.plan.job).and(names::check_extension(extension)).map_err(misuse)?;
        let output = folder.split('/').next().filter(|first| !path::is_partition(first));
        let is_owner = self.plan.graph().owner(output.unwrap_or(MAIN_OUTPUT)) == self.task.stage;
        let name = path::join(folder, &(names::part(self.task, self.label.as_deref(), is_owner) + extension));
        // The 2 is for the files that the limits do not count: the main output's and the list of skipped records.
        let Limits { output_folders, named_outputs, .. } = self.plan.spec.limits;
        if self.names.len() as u64 >= u64::from(output_folders) + u64::from(named_outputs) + 2 {
            return Err(misuse("wrote more files than its limits allow"));
        }
        if self.names.contains(&name) { Err(misuse("wrote the same file twice")) } else { Ok(name) }
    }

    /// Makes a file durable.
    fn stage(&mut self, file: OpenFile, records: u64) -> Result<StagedFile> {
        let OpenFile { name, destination, size, .. } = file;
        let (staging, checksum) = match destination {
            Destination::Local(file, hasher) => {
                file.finish().map_err(sink::failure)?;
                (Staging::File { path: self.next_path() }, hasher.finish())
            }
            Destination::Streamed(file) => file.finish()?,
        };
        self.closed_bytes += size;
        self.staged.push((staging.clone(), self.target(&name)));
        Ok(StagedFile { name, size, records, checksum, staging })
    }

    fn target(&self, name: &str) -> String {
        path::join(&self.plan.output.folder.path, name)
    }

    fn claim(&self) -> String {
        path::join(path::parent(&self.attempt_folder), CLAIM_FILE)
    }

    fn next_path(&self) -> String {
        format!("{}/{}", self.attempt_folder, self.staged.len())
    }

    async fn remove_remote(&self) -> Result<()> {
        for (staging, target) in &self.staged {
            self.store.unstage(staging, target).await?;
        }
        self.store.remove_attempt_folder(&self.attempt_folder, &self.claim()).await
    }
}

impl OutputFiles for AttemptStaging {
    fn open(&mut self, OutputFile { folder, extension }: OutputFile) -> Result<()> {
        if let Some(folder) = folder {
            return self.start(self.output_name(&folder, &extension)?, Purpose::Output);
        }
        if self.plan.graph().output(self.task.stage).is_some() || self.written.stage_output.is_some() {
            return Err(misuse("wrote a file for later stages that none reads"));
        }
        self.start(names::part(self.task, self.label.as_deref(), false), Purpose::LaterStages)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let limit = self.plan.spec.limits.output_bytes;
        if self.bytes_written() + bytes.len() as u64 > limit.0 {
            return Err(Limit::OutputBytes.exceeded(format_args!("the task's output is larger than {limit}")));
        }
        let OpenFile { destination, size, .. } = self.open.as_mut().ok_or_else(no_open_file)?;
        *size += bytes.len() as u64;
        match destination {
            Destination::Local(file, hasher) => {
                hasher.write(bytes);
                file.append(bytes).map_err(sink::failure)
            }
            Destination::Streamed(file) => file.write(bytes),
        }
    }

    fn close(&mut self, records: u64) -> Result<()> {
        if records > MAX_RECORDS {
            return Err(misuse("counted more records than a file can hold"));
        }
        let open = self.open.take().ok_or_else(no_open_file)?;
        let (purpose, file) = (open.purpose, self.stage(open, records)?);
        match purpose {
            Purpose::LaterStages => self.written.stage_output = Some(file),
            Purpose::LaterRuns => self.written.map_output = Some(file),
            Purpose::Output => {
                if names::output_of(&file.name) != Some(names::SKIPPED) {
                    self.written.records = self.written.records.saturating_add(records);
                    self.written.bytes += file.size;
                }
                self.names.insert(file.name.clone());
                self.written.files.push(file);
            }
        }
        Ok(())
    }
}

impl Drop for AttemptStaging {
    fn drop(&mut self) {
        self.open = None;
        let removed = match self.store.as_local() {
            _ if !self.has_folder => Ok(()),
            Some(local) => local.remove_all(&self.attempt_folder),
            None => Handle::current().block_on(self.remove_remote()),
        };
        if let Err(failure) = removed {
            tracing::debug!("staged files stay until their job ends: {failure}");
        }
    }
}

/// The failure for a call that a [`TaskOutput`](super::TaskOutput) would never make. `what` follows "the runner".
fn misuse(what: impl std::fmt::Display) -> Box<Failure> {
    FailureKind::Runner.because(what)
}

fn no_open_file() -> Box<Failure> {
    misuse("used a file that it had not opened")
}
