//! Batches of records from the host, and where each record comes from.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use serde::Deserialize;

use super::Record;
use crate::Result;
use crate::codec::{Encoding, Maps};
use crate::failure::OrFail;
use crate::host::{self, Array, Records};

/// The file that a batch came from: the contract's `source` map.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Source {
    input: String,
    stage: Option<u32>,
    file: String,
    folders: BTreeMap<String, String>,
    kind: String,
    #[serde(skip)]
    name_start: usize,
}

/// Where a record comes from. It prints as `FILE:OFFSET`.
#[derive(Clone, Debug)]
pub struct Place {
    pub(super) source: Rc<Source>,
    pub(super) offset: u64,
}

impl Place {
    /// The input's name: `main` for `--input`, and empty for the stage before.
    pub fn input(&self) -> &str {
        &self.source.input
    }

    /// The file's path, relative to the input.
    #[inline]
    pub fn file(&self) -> &str {
        &self.source.file
    }

    /// The last part of that path.
    #[inline]
    pub fn file_name(&self) -> &str {
        &self.source.file[self.source.name_start..]
    }

    /// The record's byte offset in the file, or its record number in the formats `pairs` and `parquet`.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The value of a `name=value` folder on the file's path.
    pub fn folder(&self, name: &str) -> Option<&str> {
        self.source.folders.get(name).map(String::as_str)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file(), self.offset)
    }
}

/// Pulls batches of records from the host, from the task's input or from a side file.
#[derive(Default)]
pub struct Feed {
    /// A side file's reader, or none for the task's input.
    reader: Option<u32>,
    source: Rc<Source>,
    /// The result of a read that went past the end of the current file, kept for the next read.
    ahead: Option<Option<host::Batch>>,
}

/// Consecutive records of one file, with the feed that they came from.
pub struct Batch<'a> {
    pub records: Records,
    /// The columns, if the records are rows that have no `values`.
    pub arrays: Vec<Array>,
    pub feed: &'a mut Feed,
}

impl Feed {
    pub fn of_side_file(reader: u32) -> Self {
        Self { reader: Some(reader), ..Self::default() }
    }

    fn read(&mut self) -> Option<host::Batch> {
        self.ahead.take().unwrap_or_else(|| host::read_batch(self.reader))
    }

    pub fn batch(&mut self) -> Option<Batch<'_>> {
        let host::Batch { records, arrays } = self.read()?;
        if let Some(source) = &records.source {
            let source: Source = Maps::read(source).or_fail();
            let name_start = source.file.rfind('/').map_or(0, |slash| slash + 1);
            self.source = Rc::new(Source { name_start, ..source });
        }
        Some(Batch { records, arrays, feed: self })
    }

    pub fn more_of_this_file(&mut self) -> Option<Records> {
        match self.read() {
            Some(batch) if batch.records.source.is_none() => Some(batch.records),
            other => {
                self.ahead = Some(other);
                None
            }
        }
    }

    pub fn place(&self, offset: u64) -> Place {
        Place { source: self.source.clone(), offset }
    }
}

impl Batch<'_> {
    pub fn input(&self) -> &str {
        &self.feed.source.input
    }

    /// The earlier stage that wrote this batch, or None if it is from an input.
    pub fn stage(&self) -> Option<u32> {
        self.feed.source.stage
    }

    pub fn check_kind<R: Record>(&self) -> Result<()> {
        let ((kind, formats), source) = (R::KIND, &self.feed.source);
        if source.kind == kind {
            return Ok(());
        }
        Err(format!("{} is read in a format that the job can't take: it needs {formats}", source.file).into())
    }
}
