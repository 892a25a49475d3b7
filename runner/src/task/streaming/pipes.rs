//! Connects a command's stdin, stdout and stderr to a task's input, output, counters and log.

use std::ops::Range;

use bytes::Bytes;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_storage::batch::{BinaryColumn, BinaryColumnRef};
use shufflebox_storage::input::RecordKind;

use super::lines::{LineSplitter, decode, encode};
use crate::task::groups::GroupFeed;
use crate::task::io::{Feed, TaskIo};
use crate::task::records::{Origin, RowForm};
use crate::task::sink::{Emitted, Sink};
use crate::task::{largest_pair, wire};

/// A longer line of stderr cannot be a `reporter:counter:` line, so it goes to the log without waiting for its end.
const LONGEST_REPORT: usize = 4 << 10;
/// How many bytes of lines are made at a time. Each line repeats its key, so a whole batch of groups might not fit in
/// memory.
const SORTED_LINES_BYTES: usize = 128 << 10;

/// The state of a command's three streams.
pub struct Pipes {
    pub io: TaskIo,
    unread: Bytes,
    /// The first batch of the next file, which is for the next run of the mapper.
    held_back: Option<wire::Records>,
    file: Option<Origin>,
    /// The values in the latest batch of groups that have not been made into lines.
    unwritten: Range<usize>,
    stdout: LineSplitter,
    stderr: LineSplitter,
    keys: BinaryColumn,
    values: BinaryColumn,
}

impl Pipes {
    pub fn new(io: TaskIo) -> Self {
        let (unwritten, stdout, stderr, keys, values) = Default::default();
        Self {
            io,
            unread: Bytes::new(),
            held_back: None,
            file: None,
            unwritten,
            stdout,
            stderr,
            keys,
            values,
        }
    }

    /// Skips what the mapper left unread of its file, and returns the next file's name.
    pub fn next_file(&mut self) -> Result<Option<String>> {
        while self.next_records()?.is_some() {}
        let (Some(batch), Feed::Records { feed, .. }) = (self.held_back.take(), &self.io.feed) else {
            return Ok(None);
        };
        let file = self.file.insert(feed.source.origin().clone());
        self.unread = record_lines(&batch, file.kind)?.into();
        Ok(Some(file.name.clone()))
    }

    /// Which of the split's pieces a mapper is reading.
    pub fn piece(&self) -> Option<usize> {
        self.file.as_ref().map(|file| file.piece)
    }

    pub fn file_shown(&self) -> Option<&str> {
        self.file.as_ref().map(|file| &*file.shown)
    }

    fn next_records(&mut self) -> Result<Option<wire::Records>> {
        if self.held_back.is_some() {
            return Ok(None);
        }
        self.held_back = self.io.read_batch(RowForm::Maps)?.map(|batch| batch.records);
        Ok(self.held_back.take_if(|batch| batch.source.is_none()))
    }

    fn next_sorted_lines(&mut self, always_tab: bool) -> Result<Option<BinaryColumn>> {
        if self.unwritten.is_empty() && self.io.read_groups()?.is_none() {
            return Ok(None);
        }
        let Feed::Groups(GroupFeed { batch, .. }) = &self.io.feed else { return Ok(None) };
        if self.unwritten.is_empty() {
            self.unwritten = 0..batch.values.len();
        }
        let mut lines = BinaryColumn::default();
        while lines.data.len() < SORTED_LINES_BYTES
            && let Some(index) = self.unwritten.next()
        {
            let key = batch.keys.get(batch.ends.partition_point(|&end| end as usize <= index));
            decode(key, batch.values.get(index), always_tab, &mut lines.data);
            lines.end_item();
        }
        Ok(Some(lines))
    }

    pub fn read(&mut self, size: usize) -> Result<Bytes> {
        while self.unread.is_empty() {
            let lines = match self.file.as_ref().map(|file| file.kind) {
                Some(kind) => self.next_records()?.map(|batch| record_lines(&batch, kind)).transpose()?,
                None => self.next_sorted_lines(true)?.map(|lines| lines.data),
            };
            let Some(lines) = lines else { break };
            self.unread = lines.into();
        }
        Ok(self.unread.split_to(size.min(self.unread.len())))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Self { io, stdout, keys, values, .. } = self;
        let as_text = matches!(io.sink, Sink::Output);
        stdout.feed(bytes, largest_pair(&io.task.plan.spec), |line| {
            encode(line, as_text, keys, values);
            Ok(())
        })?;
        self.emit()
    }

    fn emit(&mut self) -> Result<()> {
        let Self { io, keys, values, .. } = self;
        let orders = BinaryColumnRef::default();
        io.emit(Emitted { keys: keys.as_ref(), orders, values: values.as_ref(), partitions: &[] })?;
        keys.clear();
        values.clear();
        Ok(())
    }

    pub fn end_stdout(&mut self) -> Result<()> {
        if self.stdout.unfinished_bytes() > 0 { self.write(b"\n") } else { Ok(()) }
    }

    /// Copies the sorted input to the output, as an identity reducer would.
    pub fn pass_through(mut self) -> Result<TaskIo> {
        while let Some(lines) = self.next_sorted_lines(false)? {
            for line in lines.iter() {
                encode(&line[..line.len() - 1], true, &mut self.keys, &mut self.values);
            }
            self.emit()?;
        }
        Ok(self.io)
    }

    pub fn write_stderr(&mut self, bytes: &[u8]) -> Result<()> {
        let Self { io, stderr, .. } = self;
        stderr.feed(bytes, usize::MAX, |line| match counter_report(line) {
            Some((name, amount)) => io.count(&name, amount),
            None => {
                io.task.log.write(&[line, b"\n"].concat());
                Ok(())
            }
        })?;
        if stderr.unfinished_bytes() > LONGEST_REPORT {
            io.task.log.write(&stderr.take_unfinished());
        }
        Ok(())
    }

    pub fn end_stderr(&mut self) -> Result<()> {
        if self.stderr.unfinished_bytes() > 0 { self.write_stderr(b"\n") } else { Ok(()) }
    }
}

fn record_lines(batch: &wire::Records, kind: RecordKind) -> Result<Vec<u8>> {
    let (tab, end): (&[u8], &[u8]) = match kind {
        RecordKind::Bytes => (b"", b"\n"),
        RecordKind::KeyValue => (b"\t", b"\n"),
        RecordKind::Chunks => (b"", b""),
        RecordKind::Pairs | RecordKind::Rows => {
            return Err(FailureKind::Spec.because(
                "a streaming mapper reads text, not pairs or rows: use --input-format lines or raw",
            ));
        }
    };
    let (mut keys, mut lines) = (batch.keys.view()?.iter(), Vec::new());
    for value in batch.values.view()?.iter() {
        [keys.next().unwrap_or_default(), tab, value, end].iter().for_each(|part| lines.extend(*part));
    }
    Ok(lines)
}

/// `reporter:counter:GROUP,NAME,AMOUNT` adds to the counter `GROUP.NAME`.
fn counter_report(line: &[u8]) -> Option<(String, i64)> {
    let (names, amount) = str::from_utf8(line.strip_prefix(b"reporter:counter:")?).ok()?.rsplit_once(',')?;
    let (group, name) = names.split_once(',')?;
    Some((format!("{}.{}", group.trim(), name.trim()), amount.trim().parse().ok()?))
}
