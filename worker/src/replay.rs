//! Running a cluster's task again on another machine, from a pack.
//!
//! A pack is `MAGIC`, then a `Header` in MessagePack, the side files in the order of their names, and the
//! task's input to its end: a mapper's batches as they were read, or a reducer's runs merged into one.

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
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::{AttemptId, Digest, Phase, TaskId};
use shufflebox_protocol::plan::{Boundaries, JobPlan, Split};
use shufflebox_protocol::store::{Location, StoreConfig};
use shufflebox_storage::Stores;
use shufflebox_storage::listing::Given;
use shufflebox_storage::output::JobOutput;

use self::recording::Playback;
use crate::cache::Pinned;
use crate::sandbox::{Compiler, Log, Profile};
use crate::scratch::{Scratch, ScratchFile, disk_failure};
use crate::sort::{Run, Stored, block};
use crate::task::{Programs, RecordSource, Task, largest_pair};
use crate::watch::Watch;

/// The number is the format's version.
const MAGIC: &[u8] = b"shufflebox pack 1\n";

#[derive(Serialize, Deserialize)]
struct Header {
    /// Without its stores and its shuffle token: a pack is for a tenant's eyes.
    plan: JobPlan,
    task: TaskId,
    boundaries: Boundaries,
    components: Vec<ByteBuf>,
    /// None for a reducer.
    split: Option<Split>,
}

pub struct Replayed {
    pub outcome: Fallible<Counters>,
    pub log: String,
}

/// The task's output goes to `folder`, with its scratch files. It is the caller's to delete.
pub async fn replay(
    pack: &Path,
    folder: &Path,
    compiler: Compiler,
    profile: Option<Profile>,
) -> anyhow::Result<Replayed> {
    let (header, rest) =
        read_header(pack).with_context(|| format!("cannot read the pack {}", pack.display()))?;
    let (limits, task) = (header.plan.spec.limits, header.task);
    let (watch, log) = (Watch::new(Arc::default(), limits), Log::new(limits.log_bytes));
    let replay = Replay {
        pack: pack.into(),
        rest,
        scratch: Scratch::new(folder.into(), limits.scratch_bytes, watch.clone()),
        compiler,
        log: log.clone(),
        profile,
    };
    let (mut outcome, _) = watch.run(move || replay.run(header)).await;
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
    fn run(mut self, header: Header) -> Fallible<Counters> {
        let Header { mut plan, task: id, boundaries, components, split } = header;
        let mut extracted = Vec::new();
        let mut side_files = BTreeMap::new();
        for (name, file) in &plan.side_files {
            let copy = self.extract(file.size)?;
            side_files.extend(
                Pinned::open(copy.path()).map_err(disk_failure)?.map(|pinned| (name.clone(), pinned)),
            );
            extracted.push(copy);
        }
        let task = Arc::new(Task {
            programs: self.programs(&plan, &components)?.into(),
            stores: self.redirect_output(&mut plan)?,
            plan: plan.into(),
            id,
            attempt: AttemptId { boot: 0, serial: 0 },
            side_files,
            boundaries: boundaries.into(),
            scratch: self.scratch.clone(),
            sort_memory: Default::default(),
            map_output_folder: self.scratch.folder().into(),
            compress_map_output: false,
            log: self.log.clone(),
            profile: self.profile.clone(),
        });
        let Some(split) = split else {
            let file = self.extract(u64::MAX)?;
            let largest_block = block::max_bytes(largest_pair(&task.plan.spec));
            let run = Run {
                stored: Stored::File(file.clone(), 0..file.size()),
                largest_block,
                if_damaged: FailureKind::Input,
            };
            return Ok(task.reduce(vec![run])?.counters);
        };
        let start = self.rest.stream_position().map_err(disk_failure)?;
        let open = || {
            Ok(Box::new(Playback::open(&self.pack, start).map_err(disk_failure)?) as Box<dyn RecordSource>)
        };
        match id.phase {
            Phase::Sample => task.sample(&split, &open).map(|_| Counters::default()),
            _ => Ok(task.map(&split, &open)?.0.counters),
        }
    }

    fn programs(&self, plan: &JobPlan, components: &[ByteBuf]) -> Fallible<Programs> {
        Programs::load(&plan.spec, |digest, role| {
            self.compiler.load(&plan.tenant, digest, role, &self.scratch.watch, || {
                let found = components.iter().find(|component| Digest::of(component) == digest);
                Ok(found
                    .ok_or_else(|| FailureKind::Input.because("the pack lacks its component"))?
                    .to_vec()
                    .into())
            })
        })
    }

    fn redirect_output(&self, plan: &mut JobPlan) -> Fallible<Stores> {
        plan.output.folder = Location { store: "replay".into(), path: "output".into() };
        plan.stores = [("replay".into(), StoreConfig::Folder { root: self.scratch.folder().into() })].into();
        let stores = Stores::open(&plan.stores)?;
        let folder = Given { location: plan.output.folder.clone(), shown: plan.spec.output.clone() };
        self.scratch.watch.wait_for(JobOutput::new(&stores, folder, plan.job)?.prepare(false, &[]))?;
        Ok(stores)
    }

    fn extract(&mut self, max_bytes: u64) -> Fallible<Arc<ScratchFile>> {
        let mut copy = self.scratch.create()?;
        copy.append((&mut self.rest).take(max_bytes))?;
        copy.finish()
    }
}
