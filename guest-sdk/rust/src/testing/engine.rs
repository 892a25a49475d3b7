//! MapReduce in memory. Reducers get small batches, so that a test also meets keys that span several.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use super::host::{Emitted, HOST};
use super::{Run, encode};
use crate::codec::Maps;
use crate::description::{Description, STAGE_BEFORE};
use crate::emit::Merge;
use crate::host::{Column, Groups, Records};
use crate::{Result, Task, failure};

const RECORDS_IN_BATCH: usize = 1000;
const VALUES_IN_BATCH: usize = 7;
const BYTES_IN_PIECE: usize = 5;

/// A record's offset, key and value.
type Item<'a> = (usize, &'a [u8], &'a [u8]);

pub struct Source {
    input: String,
    file: String,
    content: Content,
}

enum Content {
    Bytes(Vec<u8>),
    Encoded { kind: &'static str, records: Vec<(Vec<u8>, Vec<u8>)> },
}

impl Source {
    pub fn file(input: &str, file: &str, bytes: Vec<u8>) -> Self {
        Self { input: input.into(), file: file.into(), content: Content::Bytes(bytes) }
    }

    pub fn encoded(
        input: &str,
        file: &str,
        kind: &'static str,
        records: impl Iterator<Item = (Vec<u8>, Vec<u8>)>,
    ) -> Self {
        Self {
            input: input.into(),
            file: file.into(),
            content: Content::Encoded { kind, records: records.collect() },
        }
    }

    fn items(&self, format: Option<&str>) -> (&'static str, Vec<Item<'_>>) {
        match (&self.content, format) {
            (Content::Encoded { kind, records }, _) => (
                kind,
                records.iter().enumerate().map(|(at, (key, value))| (at, &key[..], &value[..])).collect(),
            ),
            (Content::Bytes(bytes), Some("raw")) => {
                let pieces = (0..bytes.len().max(1)).step_by(BYTES_IN_PIECE);
                (
                    "chunks",
                    pieces
                        .map(|at| (at, &[][..], &bytes[at..bytes.len().min(at + BYTES_IN_PIECE)]))
                        .collect(),
                )
            }
            (Content::Bytes(bytes), Some("key-value")) => {
                let cut = lines(bytes).map(|(at, _, line)| {
                    let mut halves = line.splitn(2, |&byte| byte == b'\t');
                    (at, halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
                });
                ("key-value", cut.collect())
            }
            (Content::Bytes(bytes), None | Some("lines")) => ("bytes", lines(bytes).collect()),
            (Content::Bytes(_), Some(format)) => {
                panic!("the test helper can't read {} as {format}", self.file)
            }
        }
    }

    pub fn batches(&self, format: Option<&str>) -> VecDeque<Records> {
        #[derive(Serialize)]
        struct Described<'a> {
            input: &'a str,
            file: &'a str,
            folders: BTreeMap<&'a str, &'a str>,
            kind: &'a str,
        }
        let (kind, items) = self.items(format);
        let folders = self.file.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')).collect();
        let mut source =
            Some(encode::<Maps>(&Described { input: &self.input, file: &self.file, folders, kind }));
        let batch = |items: &[Item<'_>]| Records {
            source: source.take(),
            offsets: items.iter().map(|item| item.0 as u64).collect(),
            keys: column(items.iter().map(|item| item.1)),
            values: column(items.iter().map(|item| item.2)),
        };
        items.chunks(if kind == "chunks" { 2 } else { RECORDS_IN_BATCH }).map(batch).collect()
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = Item<'_>> {
    let mut at = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    std::iter::from_fn(move || {
        let (start, rest) = (at, bytes.get(at..).filter(|rest| !rest.is_empty())?);
        let length = rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(rest.len());
        at += length + if rest[length..].starts_with(b"\r\n") { 2 } else { 1 };
        Some((start, &[][..], &rest[..length]))
    })
}

fn column<'a>(items: impl Iterator<Item = &'a [u8]>) -> Column {
    let mut column = Column::EMPTY;
    items.for_each(|item| column.push(item));
    column
}

pub fn run(run: Run) -> Result<Vec<Emitted>> {
    let plan = || (run.job)(&run.task.params);
    let Description { stages, inputs, side_files, .. } = plan()?.description;
    side_files.iter().try_for_each(|name| crate::SideFile::open(name).map(drop))?;
    let mut pairs = Vec::new();
    for (stage, description) in (0..).zip(&stages) {
        let reducers = if description.reduce { description.reducers.unwrap_or(run.task.reducers) } else { 0 };
        let task = |index| Task { stage, index, reducers, ..run.task.clone() };
        let before = pairs.drain(..).map(|pair: Emitted| (pair.key, pair.value));
        let before = Source::encoded(STAGE_BEFORE, "", "pairs", before);
        let read = |source: &&Source| {
            description.inputs.as_ref().map_or(stage == 0, |named| named.contains(&source.input))
        };
        let sources = (stage > 0).then_some(&before).into_iter().chain(run.sources.iter().filter(read));
        for (index, source) in (0..).zip(sources) {
            let records = source.batches(inputs.get(&source.input).and_then(|input| input.format.as_deref()));
            HOST.with_borrow_mut(|host| (host.records, host.file) = (records, source.file.clone()));
            let combiner = plan()?.map(task(index));
            pairs.extend(combiner.map_or_else(take_emitted, |combiner| combine(take_emitted(), combiner)));
        }
        if description.reduce {
            pairs = reduce(pairs, reducers, |index| plan().map(|plan| plan.reduce(task(index))))?;
        }
    }
    Ok(pairs)
}

fn take_emitted() -> Vec<Emitted> {
    HOST.with_borrow_mut(|host| std::mem::take(&mut host.emitted))
}

fn sort(pairs: &mut [Emitted]) {
    pairs.sort_by(|a, b| (a.partition, &a.key, &a.order).cmp(&(b.partition, &b.key, &b.order)));
}

fn groups(pairs: &[Emitted], next: Option<&Emitted>) -> Groups {
    let runs = || pairs.chunk_by(|a, b| a.key == b.key);
    let ends = runs().scan(0, |end, run| {
        *end += run.len() as u32;
        Some(*end)
    });
    Groups {
        keys: column(runs().map(|run| &run[0].key[..])),
        ends: ends.collect(),
        orders: column(pairs.iter().map(|pair| &pair.order[..])),
        values: column(pairs.iter().map(|pair| &pair.value[..])),
        unfinished: next.zip(pairs.last()).is_some_and(|(next, last)| next.key == last.key),
    }
}

fn combine(mut pairs: Vec<Emitted>, mut combiner: Box<dyn Merge>) -> Vec<Emitted> {
    sort(&mut pairs);
    let groups = groups(&pairs, None);
    HOST.with_borrow_mut(|host| host.hand_over(&groups));
    let merged = combiner.merge(&groups);
    failure::blame_nothing();
    pairs.dedup_by(|a, b| a.key == b.key);
    pairs.iter_mut().zip(merged.iter()).for_each(|(pair, value)| pair.value = value.into());
    pairs
}

fn reduce(mut pairs: Vec<Emitted>, reducers: u32, task: impl Fn(u32) -> Result<()>) -> Result<Vec<Emitted>> {
    sort(&mut pairs);
    if let Some(stray) = pairs.last().filter(|pair| pair.partition >= reducers) {
        return Err(format!("the partitioner chose reducer {}, of {reducers}", stray.partition).into());
    }
    let mut rest = &pairs[..];
    for index in 0..reducers {
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|pair| pair.partition == index));
        let batches = own.chunks(VALUES_IN_BATCH).zip(1..);
        let batches = batches.map(|(batch, count)| groups(batch, own.get(count * VALUES_IN_BATCH))).collect();
        HOST.with_borrow_mut(|host| host.groups = batches);
        task(index)?;
    }
    Ok(take_emitted())
}
