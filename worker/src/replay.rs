//! Runs one of a cluster's tasks again on another machine, from a pack: one file with all that the task reads.
//!
//! ```text
//! | MAGIC | Header, in MessagePack | side files, in the order of their names | the task's input |
//! ```
//!
//! The input is a mapper's batches as they were read, or a reducer's runs merged into one. Only a runner reads it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, Digest, TaskId};
use shufflebox_protocol::message::embedded;
use shufflebox_protocol::plan::{Boundaries, Split, TaskContext};
use shufflebox_protocol::store::{Location, StoreConfig};
use shufflebox_runner::Profile;
use shufflebox_runner::message::{HandedFile, Order, TaskInput, TaskOrder};
use shufflebox_storage::Stores;
use shufflebox_storage::listing::UserPath;
use shufflebox_storage::output::{AttemptStaging, JobOutput};
use shufflebox_storage::scratch::{DiskFile, DiskWriter, ReadAt, ScratchFolder, ScratchWriter, disk_failure};

use crate::attempt::SideFiles;
use crate::compiler::{Compiler, Uploads};
use crate::results;
use crate::runners::Runners;
use crate::session::Session;
use crate::watchdog::Watchdog;

/// The number is the format's version.
const MAGIC: &[u8] = b"shufflebox pack 3\n";

/// The start of a pack: the task, its job's plan, and the job's code.
#[derive(Serialize, Deserialize)]
struct Header {
    /// The plan without its stores and its shuffle token, since the tenant can read the pack.
    #[serde(with = "embedded")]
    plan: TaskContext,
    task: TaskId,
    boundaries: Arc<Boundaries>,
    components: Vec<ByteBuf>,
    /// The size of each side file, broadcasts included.
    side_files: BTreeMap<String, u64>,
    /// None for a reducer.
    split: Option<Arc<Split>>,
}

/// Writes the pack of a task whose `input` has been recorded.
pub(crate) fn write_pack(
    task: TaskOrder,
    components: Vec<Bytes>,
    side_files: &SideFiles,
    input: &DiskFile,
    scratch: &ScratchFolder,
) -> Result<Arc<DiskFile>> {
    let header = Header {
        plan: Arc::unwrap_or_clone(task.plan),
        task: task.id,
        boundaries: task.boundaries,
        components: components.into_iter().map(|bytes| Vec::from(bytes).into()).collect(),
        side_files: side_files.iter().map(|(name, (_, size))| (name.clone(), *size)).collect(),
        split: if let TaskInput::Split(split) = task.input { Some(split) } else { None },
    };
    let mut out = scratch.create_file()?;
    out.write(MAGIC)?;
    out.write(&rmp_serde::to_vec_named(&header).expect("a header is plain data"))?;
    for path in side_files.values().map(|(file, _)| (**file).as_ref()).chain([input.as_ref()]) {
        append(&mut out, BufReader::new(File::open(path).map_err(disk_failure)?))?;
    }
    out.close()
}

fn append(out: &mut DiskWriter, mut from: impl BufRead) -> Result<()> {
    while let bytes @ [_, ..] = from.fill_buf().map_err(disk_failure)? {
        let length = bytes.len();
        out.write(bytes)?;
        from.consume(length);
    }
    Ok(())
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
    runners: Arc<Runners>,
    compiler: Compiler,
    profile: Option<Profile>,
) -> anyhow::Result<Replayed> {
    let (header, rest) =
        read_header(pack).with_context(|| format!("cannot read the pack {}", pack.display()))?;
    let (limits, task) = (header.plan.spec.limits, header.task);
    let watchdog = Watchdog::new(Arc::default(), limits);
    let scratch = ScratchFolder::new(folder.into(), limits.scratch_bytes);
    let replay = Replay { scratch, runners, compiler, watchdog: watchdog.clone(), profile };
    let (mut outcome, _) = watchdog.run(move || replay.run(header, rest)).await;
    if let Err(failure) = &mut outcome {
        failure.task = Some(task);
    }
    Ok(Replayed { outcome, log: watchdog.handle.take_log() })
}

fn read_header(pack: &Path) -> anyhow::Result<(Header, BufReader<File>)> {
    let mut file = BufReader::new(File::open(pack)?);
    ensure!(file.fill_buf()?.starts_with(MAGIC), "it is not a pack that this version of Shufflebox knows");
    file.consume(MAGIC.len());
    let header: Header = rmp_serde::from_read(&mut file)?;
    ensure!((header.task.stage as usize) < header.plan.stages.len(), "its task is not in its plan");
    Ok((header, file))
}

/// The services that a replayed task uses.
struct Replay {
    scratch: ScratchFolder,
    runners: Arc<Runners>,
    compiler: Compiler,
    watchdog: Arc<Watchdog>,
    profile: Option<Profile>,
}

impl Replay {
    /// `rest` is what follows the header.
    fn run(&self, header: Header, mut rest: BufReader<File>) -> Result<Counters> {
        let Header { mut plan, task: id, boundaries, components, side_files, split } = header;
        let stores = self.redirect_output(&mut plan)?;
        let (plan, label) = (Arc::new(plan), split.as_ref().and_then(|split| split.label.clone()));
        let attempt = AttemptId { boot: 0, serial: 0 };
        let staging = || {
            AttemptStaging::new(
                &stores,
                plan.clone(),
                (id, label.clone()),
                attempt,
                self.watchdog.handle.stop.clone(),
            )
        };

        let mut session = Session::new(&self.runners, &plan.tenant, &self.watchdog, plan.spec.memory);
        (session.scratch, session.map_output) = (Some(self.scratch.clone()), Some(self.scratch.clone()));
        session.output = Some(&staging);
        session.profile = self.profile.as_ref();
        session.uploads = Some(self.uploads(&plan, &components));
        let mut extract = |max_bytes| self.extract((&mut rest).take(max_bytes), &mut session);
        let side_files =
            side_files.into_iter().map(|(name, size)| Ok((name, extract(size)?))).collect::<Result<_>>()?;
        let input = match split {
            Some(split) => TaskInput::RecordedSplit(split, extract(u64::MAX)?),
            None => TaskInput::RecordedRuns(extract(u64::MAX)?),
        };

        let (compress_map_output, is_profiled) = (false, self.profile.is_some());
        let task = TaskOrder {
            plan: plan.clone(),
            id,
            input,
            side_files,
            boundaries,
            compress_map_output,
            is_profiled,
        };
        let (done, _) = session.run(&Order::Run(task.into()), |outcome, broker| {
            results::task((&plan, id), outcome, broker, &self.watchdog)
        })?;
        Ok(done.task_result().map(|result| result.counters.clone()).unwrap_or_default())
    }

    fn uploads<'a>(&'a self, plan: &TaskContext, components: &'a [ByteBuf]) -> Uploads<'a> {
        let fetch = Box::new(|digest| match components.iter().find(|it| Digest::of(it) == digest) {
            Some(component) => Ok(Bytes::copy_from_slice(component)),
            None => Err(FailureKind::Input.because("the pack lacks its component")),
        });
        let digests = plan.spec.components().unwrap_or_default();
        Uploads { compiler: &self.compiler, digests, fetch, scratch: self.scratch.path().into() }
    }

    /// Points the plan's output at the scratch folder.
    fn redirect_output(&self, plan: &mut TaskContext) -> Result<Stores> {
        plan.output.folder = Location { store: "replay".into(), path: "output".into() };
        let stores = Stores::open(
            &[("replay".into(), StoreConfig::Folder { root: self.scratch.path().into() })].into(),
        )?;
        let folder = UserPath { location: plan.output.folder.clone(), shown: plan.spec.output.clone() };
        self.watchdog.block_on(JobOutput::new(&stores, folder, plan.job)?.prepare(false))?;
        Ok(stores)
    }

    /// Copies a part of the pack to a scratch file, which the session may read.
    fn extract(&self, part: impl BufRead, session: &mut Session) -> Result<HandedFile> {
        let mut copy = self.scratch.create_file()?;
        let copy = self.watchdog.during_long_work(|| append(&mut copy, part)).and_then(|()| copy.close())?;
        Ok(session.hand(copy.clone(), copy.size()))
    }
}
