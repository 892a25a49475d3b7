//! A command's three streams, joined to a task's ports.

use std::ops::Range;

use bytes::Bytes;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_storage::batch::{Column, ColumnRef};
use shufflebox_storage::input::RecordKind;

use super::lines::{LineCutter, decode, encode};
use crate::task::groups::GroupFeed;
use crate::task::ports::{Feed, Ports};
use crate::task::records::Origin;
use crate::task::sink::{Emitted, Sink};
use crate::task::{largest_pair, wire};

/// No longer line of stderr is a report, so none is held back from the log.
const LONGEST_REPORT: usize = 4 << 10;
/// Each line repeats its key, so a batch of groups can make far more lines than fit in memory.
const SORTED_LINES_BYTES: usize = 128 << 10;

pub struct Pipes {
    pub ports: Ports,
    unread: Bytes,
    /// The first batch of the next file, which is for the next run of the mapper.
    held_back: Option<wire::Records>,
    file: Option<Origin>,
    /// The values in the latest batch of groups that have not been made into lines.
    unwritten: Range<usize>,
    stdout: LineCutter,
    stderr: LineCutter,
    keys: Column,
    values: Column,
}

impl Pipes {
    pub fn new(ports: Ports) -> Self {
        let (unwritten, stdout, stderr, keys, values) = Default::default();
        Self {
            ports,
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

    /// Passes over what the mapper left unread, and returns the next file's name.
    pub fn next_file(&mut self) -> Fallible<Option<String>> {
        while self.next_records()?.is_some() {}
        let (Some(batch), Feed::Records { feed, .. }) = (self.held_back.take(), &self.ports.feed) else {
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

    fn next_records(&mut self) -> Fallible<Option<wire::Records>> {
        if self.held_back.is_some() {
            return Ok(None);
        }
        self.held_back = self.ports.read_records()?;
        Ok(self.held_back.take_if(|batch| batch.source.is_none()))
    }

    fn next_sorted_lines(&mut self, always_tab: bool) -> Fallible<Option<Column>> {
        if self.unwritten.is_empty() && self.ports.read_groups()?.is_none() {
            return Ok(None);
        }
        let Feed::Groups(GroupFeed { batch, .. }) = &self.ports.feed else { return Ok(None) };
        if self.unwritten.is_empty() {
            self.unwritten = 0..batch.values.len();
        }
        let mut lines = Column::default();
        while lines.data.len() < SORTED_LINES_BYTES
            && let Some(index) = self.unwritten.next()
        {
            let key = batch.keys.get(batch.ends.partition_point(|&end| end as usize <= index));
            decode(key, batch.values.get(index), always_tab, &mut lines.data);
            lines.end_item();
        }
        Ok(Some(lines))
    }

    pub fn read(&mut self, size: usize) -> Fallible<Bytes> {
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

    pub fn write(&mut self, bytes: &[u8]) -> Fallible<()> {
        let Self { ports, stdout, keys, values, .. } = self;
        let as_text = matches!(ports.sink, Sink::Output);
        stdout.feed(bytes, largest_pair(&ports.task.plan.spec), |line| {
            encode(line, as_text, keys, values);
            Ok(())
        })?;
        self.emit()
    }

    fn emit(&mut self) -> Fallible<()> {
        let Self { ports, keys, values, .. } = self;
        let orders = ColumnRef::default();
        ports.emit(Emitted { keys: keys.as_ref(), orders, values: values.as_ref(), partitions: &[] })?;
        keys.clear();
        values.clear();
        Ok(())
    }

    pub fn end_stdout(&mut self) -> Fallible<()> {
        if self.stdout.unfinished_bytes() > 0 { self.write(b"\n") } else { Ok(()) }
    }

    pub fn pass_through(mut self) -> Fallible<Ports> {
        while let Some(lines) = self.next_sorted_lines(false)? {
            for line in lines.iter() {
                encode(&line[..line.len() - 1], true, &mut self.keys, &mut self.values);
            }
            self.emit()?;
        }
        Ok(self.ports)
    }

    pub fn write_stderr(&mut self, bytes: &[u8]) -> Fallible<()> {
        let Self { ports, stderr, .. } = self;
        stderr.feed(bytes, usize::MAX, |line| match counter_report(line) {
            Some((name, amount)) => ports.count(&name, amount),
            None => {
                ports.task.log.write(&[line, b"\n"].concat());
                Ok(())
            }
        })?;
        if stderr.unfinished_bytes() > LONGEST_REPORT {
            ports.task.log.write(&stderr.take_unfinished());
        }
        Ok(())
    }

    pub fn end_stderr(&mut self) -> Fallible<()> {
        if self.stderr.unfinished_bytes() > 0 { self.write_stderr(b"\n") } else { Ok(()) }
    }
}

fn record_lines(batch: &wire::Records, kind: RecordKind) -> Fallible<Vec<u8>> {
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
