//! Writes the pack from which a task can be replayed. It runs on a worker, which can reach the task's input.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::{Split, TaskContext};

use super::{Header, MAGIC, recording};
use crate::scratch::{ScratchFile, ScratchWriter, disk_failure};
use crate::sort::{Run, merge_into_one, reduce_fan_in};
use crate::task::{RecordSource, Task, sort_budget};

/// Writes one task's pack to a scratch file.
pub struct PackWriter<'a> {
    pub task: &'a Task,
    pub components: Vec<Bytes>,
}

impl PackWriter<'_> {
    /// The pack of a map or sample task.
    pub fn with_records(self, split: &Split, source: Box<dyn RecordSource>) -> Result<Arc<ScratchFile>> {
        let mut out = self.start(Some(split.clone()))?;
        recording::record(source, &mut out)?;
        out.finish()
    }

    /// The pack of a reduce task.
    pub fn with_runs(self, runs: Vec<Run>) -> Result<Arc<ScratchFile>> {
        let Task { plan, scratch, .. } = self.task;
        let merged = merge_into_one(reduce_fan_in(runs, sort_budget(&plan.spec) / 2, scratch)?, scratch)?;
        let mut out = self.start(None)?;
        append_file(&mut out, merged.file.path())?;
        out.finish()
    }

    fn start(self, split: Option<Split>) -> Result<ScratchWriter> {
        let task = self.task;
        let header = Header {
            plan: TaskContext {
                stores: Default::default(),
                shuffle_token: "".into(),
                ..(*task.plan).clone()
            },
            task: task.id,
            boundaries: (*task.boundaries).clone(),
            components: self.components.into_iter().map(|bytes| Vec::from(bytes).into()).collect(),
            side_files: task.side_files.iter().map(|(name, file)| (name.clone(), file.size)).collect(),
            split,
        };
        let mut out = task.scratch.create()?;
        out.write(MAGIC)?;
        out.write(&rmp_serde::to_vec_named(&header).expect("a header is plain data"))?;
        task.side_files.values().try_for_each(|file| append_file(&mut out, &file.path))?;
        Ok(out)
    }
}

fn append_file(out: &mut ScratchWriter, path: &Path) -> Result<()> {
    out.append(BufReader::new(File::open(path).map_err(disk_failure)?))
}
