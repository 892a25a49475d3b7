//! Runs one of a cluster's tasks again on another machine, from a pack: one file with all that the task reads.
//!
//! ```text
//! | MAGIC | Header, in MessagePack | side files, in the order of their names | the task's input |
//! ```
//!
//! The input is a mapper's batches as they were read, or a reducer's runs merged into one.

mod pack;
mod recording;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
pub use pack::PackWriter;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, Digest, Phase, TaskId};
use shufflebox_protocol::plan::{Boundaries, Split, TaskContext};
use shufflebox_protocol::store::{Location, StoreConfig};
use shufflebox_storage::Stores;
use shufflebox_storage::listing::UserPath;
use shufflebox_storage::output::JobOutput;

use self::recording::Playback;
use crate::cache::PinnedFile;
use crate::sandbox::{Compiler, Log, Profile};
use crate::scratch::{Scratch, ScratchFile, disk_failure};
use crate::sort::{Run, RunStorage, block};
use crate::task::{Programs, RecordSource, Task, largest_pair};
use crate::watchdog::Watchdog;

/// The number is the format's version.
const MAGIC: &[u8] = b"shufflebox pack 2\n";

/// The start of a pack: the task, its job's plan, and the job's code.
#[derive(Serialize, Deserialize)]
struct Header {
    /// The plan without its stores and its shuffle token, since the tenant can read the pack.
    plan: TaskContext,
    task: TaskId,
    boundaries: Boundaries,
    components: Vec<ByteBuf>,
    /// The size of each side file, broadcasts included.
    side_files: BTreeMap<String, u64>,
    /// None for a reducer.
    split: Option<Split>,
}

/// How a replayed task ended.
pub struct Replayed {
    /// Its counters, or why it failed.
    pub outcome: Result<Counters>,
    /// What the job's code logged.
    pub log: String,
}

/// Runs the task in `pack`. Its output and scratch files go to `folder`, which the caller deletes.
pub async fn replay(
    pack: &Path,
    folder: &Path,
    compiler: Compiler,
    profile: Option<Profile>,
) -> anyhow::Result<Replayed> {
    let (header, rest) =
        read_header(pack).with_context(|| format!("cannot read the pack {}", pack.display()))?;
    let (limits, task) = (header.plan.spec.limits, header.task);
    let (watchdog, log) = (Watchdog::new(Arc::default(), limits), Log::new(limits.log_bytes));
    let replay = Replay {
        pack: pack.into(),
        rest,
        scratch: Scratch::new(folder.to_path_buf().into(), limits.scratch_bytes, watchdog.clone()),
        compiler,
        log: log.clone(),
        profile,
    };
    let (mut outcome, _) = watchdog.run(move || replay.run(header)).await;
    if let Err(failure) = &mut outcome {
        failure.task = Some(task);
    }
    Ok(Replayed { outcome, log: log.text() })
}

fn read_header(pack: &Path) -> anyhow::Result<(Header, BufReader<File>)> {
    let mut file = BufReader::new(File::open(pack)?);
    ensure!(file.fill_buf()?.starts_with(MAGIC), "it is not a pack that this version of Shufflebox knows");
    file.consume(MAGIC.len());
    Ok((rmp_serde::from_read(&mut file)?, file))
}

/// A replay whose header has been read.
struct Replay {
    pack: PathBuf,
    /// What follows the header.
    rest: BufReader<File>,
    scratch: Scratch,
    compiler: Compiler,
    log: Log,
    profile: Option<Profile>,
}

impl Replay {
    fn run(mut self, header: Header) -> Result<Counters> {
        let Header { mut plan, task: id, boundaries, components, side_files: sizes, split } = header;
        let mut extracted = Vec::new();
        let mut side_files = BTreeMap::new();
        for (name, size) in sizes {
            let copy = self.extract(size)?;
            side_files
                .extend(PinnedFile::open(copy.path()).map_err(disk_failure)?.map(|pinned| (name, pinned)));
            extracted.push(copy);
        }
        let task = Arc::new(Task {
            programs: self.programs(&plan, &components)?.into(),
            stores: self.redirect_output(&mut plan)?,
            plan: plan.into(),
            id,
            label: split.as_ref().and_then(|split| split.label.clone()),
            attempt: AttemptId { boot: 0, serial: 0 },
            side_files,
            boundaries: boundaries.into(),
            scratch: self.scratch.clone(),
            sort_memory: Default::default(),
            map_output_folder: self.scratch.folder().path().into(),
            compress_map_output: false,
            log: self.log.clone(),
            asked: Default::default(),
        });
        let profile = self.profile.take();
        Profile::record(profile.as_ref(), || self.run_task(&task, split))
    }

    fn run_task(&mut self, task: &Arc<Task>, split: Option<Split>) -> Result<Counters> {
        let Some(split) = split else {
            let file = self.extract(u64::MAX)?;
            let largest_block = block::max_bytes(largest_pair(&task.plan.spec));
            let run = Run {
                stored: RunStorage::File(file.clone(), 0..file.size()),
                largest_block,
                if_damaged: FailureKind::Input,
            };
            return Ok(task.reduce_merged(run)?.counters);
        };
        let start = self.rest.stream_position().map_err(disk_failure)?;
        let open = || {
            Ok(Box::new(Playback::open(&self.pack, start).map_err(disk_failure)?) as Box<dyn RecordSource>)
        };
        match task.id.phase {
            Phase::Sample => task.sample(&split, &open).map(|_| Counters::default()),
            _ => Ok(task.map(&split, &open)?.0.counters),
        }
    }

    fn programs(&self, plan: &TaskContext, components: &[ByteBuf]) -> Result<Programs> {
        Programs::load(&plan.spec, |digest, role| {
            self.compiler.load(&plan.tenant, digest, role, &self.scratch.watchdog, || {
                let found = components.iter().find(|component| Digest::of(component) == digest);
                Ok(found
                    .ok_or_else(|| FailureKind::Input.because("the pack lacks its component"))?
                    .to_vec()
                    .into())
            })
        })
    }

    /// Points the plan's output at the scratch folder.
    fn redirect_output(&self, plan: &mut TaskContext) -> Result<Stores> {
        plan.output.folder = Location { store: "replay".into(), path: "output".into() };
        plan.stores =
            [("replay".into(), StoreConfig::Folder { root: self.scratch.folder().path().into() })].into();
        let stores = Stores::open(&plan.stores)?;
        let folder = UserPath { location: plan.output.folder.clone(), shown: plan.spec.output.clone() };
        self.scratch.watchdog.block_on(JobOutput::new(&stores, folder, plan.job)?.prepare(false))?;
        Ok(stores)
    }

    /// Copies the next part of the pack to a scratch file.
    fn extract(&mut self, max_bytes: u64) -> Result<Arc<ScratchFile>> {
        let mut copy = self.scratch.create()?;
        copy.append((&mut self.rest).take(max_bytes))?;
        copy.finish()
    }
}
