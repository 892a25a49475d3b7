//! Writing a pack, on a worker.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::plan::{JobPlan, Split};

use super::{Header, MAGIC, recording};
use crate::scratch::{ScratchFile, ScratchWriter, disk_failure};
use crate::sort::{Run, merge_into_one, narrow};
use crate::task::{RecordSource, Task, sort_budget};

pub struct PackWriter<'a> {
    pub task: &'a Task,
    pub components: Vec<Bytes>,
}

impl PackWriter<'_> {
    pub fn with_records(self, split: &Split, source: Box<dyn RecordSource>) -> Fallible<Arc<ScratchFile>> {
        let mut out = self.start(Some(split.clone()))?;
        recording::record(source, &mut out)?;
        out.finish()
    }

    pub fn with_runs(self, runs: Vec<Run>) -> Fallible<Arc<ScratchFile>> {
        let Task { plan, scratch, .. } = self.task;
        let merged = merge_into_one(narrow(runs, sort_budget(&plan.spec) / 2, scratch)?, scratch)?;
        let mut out = self.start(None)?;
        append_file(&mut out, merged.file.path())?;
        out.finish()
    }

    fn start(self, split: Option<Split>) -> Fallible<ScratchWriter> {
        let task = self.task;
        let header = Header {
            plan: JobPlan { stores: Default::default(), shuffle_token: "".into(), ..(*task.plan).clone() },
            task: task.id,
            boundaries: (*task.boundaries).clone(),
            components: self.components.into_iter().map(|bytes| Vec::from(bytes).into()).collect(),
            split,
        };
        let mut out = task.scratch.create()?;
        out.write(MAGIC)?;
        out.write(&rmp_serde::to_vec_named(&header).expect("a header is plain data"))?;
        task.side_files.values().try_for_each(|file| append_file(&mut out, &file.path))?;
        Ok(out)
    }
}

fn append_file(out: &mut ScratchWriter, path: &Path) -> Fallible<()> {
    out.append(BufReader::new(File::open(path).map_err(disk_failure)?))
}
