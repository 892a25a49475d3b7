//! A task's side files, which are on the worker's disk before it starts.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use shufflebox_protocol::description::InputDescription;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::plan::{InputPlan, Piece, Split};
use shufflebox_protocol::store::InputFile;
use shufflebox_storage::PinnedFile;
use shufflebox_storage::encoding::excerpt;
use shufflebox_storage::input::{Fetch, FileSource, OpenedFile};

use super::Task;
use super::describe::decode_map;
use super::records::{Next, RecordFeed, Rerun, RowForm, SplitSource};
use super::wire::{self, broken_contract};
use crate::link::WorkerFile;
use crate::sandbox::HostWork;
use shufflebox_storage::scratch::{ReadAt, disk_failure};

const MAX_READ_BYTES: u32 = 16 << 20;
const MAX_READERS: usize = 8;

/// A guest's access to the side files, with the record readers that it has open.
pub struct SideFiles {
    task: Arc<Task>,
    readers: BTreeMap<u32, RecordFeed>,
    opened: u32,
}

impl SideFiles {
    pub fn new(task: Arc<Task>) -> Self {
        Self { task, readers: BTreeMap::new(), opened: 0 }
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.task.side_files.get(name).map(|file| file.size())
    }

    fn find(&self, name: &str) -> Result<&Arc<WorkerFile>> {
        self.task.side_files.get(name).ok_or_else(|| {
            let name = excerpt(name.as_bytes(), 100);
            FailureKind::Spec
                .because(format_args!("the job reads the side file {name}: give it with --file {name}=PATH"))
        })
    }

    pub fn read(&self, name: &str, offset: u64, length: u32) -> Result<Vec<u8>> {
        let _work = HostWork::ReadSideFile.start();
        if length > MAX_READ_BYTES {
            return Err(broken_contract("a side file is read at most 16 MiB at a time"));
        }
        let file = self.find(name)?;
        let mut bytes = vec![0; file.size().saturating_sub(offset).min(length.into()) as usize];
        file.read_at(offset, &mut bytes).map_err(disk_failure)?;
        Ok(bytes)
    }

    pub fn open(&mut self, name: &str, input: &[u8]) -> Result<u32> {
        let InputDescription { format, columns, .. } = decode_map(input, "a side file's format")?;
        // None for a broadcast, which does not come from a user's file.
        let original = self.task.plan.side_files.get(name);
        let handed = self.find(name)?;
        let file = InputFile {
            location: Default::default(),
            shown: original.map_or(name, |it| &it.shown).into(),
            name: original.map_or(name, |it| &it.name).into(),
            size: handed.size(),
            version: String::new(),
            block_size: None,
        };
        let copy = Arc::new(LocalCopy(handed.descriptor()?));
        let piece = Piece::new(name, &file, 0..file.size);
        let inputs = [(
            name.into(),
            InputPlan { format: format.unwrap_or_default(), columns, ..InputPlan::default() },
        )]
        .into();
        let source = SplitSource::new(copy, &inputs, Arc::new(Split::new(vec![piece])), &self.task.plan.spec);
        // A guest cannot close a reader that it stops reading, so the oldest reader is closed to make room.
        if self.readers.len() == MAX_READERS {
            self.readers.pop_first();
        }
        self.opened = self.opened.wrapping_add(1);
        self.readers.insert(self.opened, RecordFeed::new(Box::new(source), Rerun::default()));
        Ok(self.opened)
    }

    pub fn next(&mut self, reader: u32, form: RowForm) -> Result<Option<wire::Batch>> {
        let _work = HostWork::ReadSideFile.start();
        let closed = || {
            broken_contract(format_args!(
                "a side file's reader is closed: the newest {MAX_READERS} stay open"
            ))
        };
        match self.readers.get_mut(&reader).ok_or_else(closed)?.next(form)? {
            Next::Batch(records) => self.task.link.watchdog.note_progress().map(|()| Some(records)),
            Next::Bad(failure) => Err(failure),
            Next::End => {
                self.readers.remove(&reader);
                Ok(None)
            }
        }
    }
}

/// The worker's copy of one side file, as a source for a parser.
struct LocalCopy(Arc<File>);

impl FileSource for LocalCopy {
    fn open_input(&self, input: &InputFile) -> Result<OpenedFile> {
        Ok(OpenedFile::Local(PinnedFile::immutable(self.0.clone(), &input.shown)))
    }

    fn fetch(&self, _: &InputFile, _: Range<u64>, _: usize) -> Result<Box<dyn Fetch>> {
        unreachable!("a local file is never fetched")
    }
}
