//! MapReduce in memory. Reducers get small batches, so that a test also meets keys that span several.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use super::host::{Emitted, HOST};
use super::{Run, arrays, encode};
use crate::codec::Maps;
use crate::description::{Description, MAIN_OUTPUT, PREVIOUS_STAGE};
use crate::emit::GroupCombiner;
use crate::host::{Batch, Column, Groups, Records};
use crate::{Result, Task, TaskPosition, failure};

const RECORDS_IN_BATCH: usize = 1000;
const VALUES_IN_BATCH: usize = 7;
const BYTES_IN_PIECE: usize = 5;

/// A record's offset, key and value.
type Item<'a> = (usize, &'a [u8], &'a [u8]);

/// One input file of a test, or one stage's output, which becomes one map task.
#[derive(Clone)]
pub struct Source {
    input: String,
    /// The stage that wrote it, if it is not an input's.
    stage: Option<u32>,
    file: String,
    content: Content,
}

/// A file's bytes, or its records if the test gave those.
#[derive(Clone)]
enum Content {
    Bytes(Vec<u8>),
    Encoded { kind: &'static str, records: Vec<(Vec<u8>, Vec<u8>)> },
}

impl Source {
    pub fn file(input: &str, file: &str, bytes: Vec<u8>) -> Self {
        Self { input: input.into(), stage: None, file: file.into(), content: Content::Bytes(bytes) }
    }

    pub fn encoded(
        input: &str,
        file: &str,
        kind: &'static str,
        records: impl Iterator<Item = (Vec<u8>, Vec<u8>)>,
    ) -> Self {
        Self {
            input: input.into(),
            stage: None,
            file: file.into(),
            content: Content::Encoded { kind, records: records.collect() },
        }
    }

    fn of_stage(stage: u32, pairs: Vec<Emitted>) -> Self {
        let pairs = pairs.into_iter().map(|pair| (pair.key, pair.value));
        Self { stage: Some(stage), ..Self::encoded(PREVIOUS_STAGE, "", "pairs", pairs) }
    }

    /// Its size in bytes, about as the engine would store it, and the number of its records if they were given as such.
    pub fn size(&self) -> (u64, u64) {
        match &self.content {
            Content::Bytes(bytes) => (bytes.len() as u64, 0),
            Content::Encoded { records, .. } => (
                records.iter().map(|(key, value)| (8 + key.len() + value.len()) as u64).sum(),
                records.len() as u64,
            ),
        }
    }

    /// Its bytes, if the test gave those.
    pub fn bytes(&self) -> &[u8] {
        let Content::Bytes(bytes) = &self.content else { return &[] };
        bytes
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

    pub fn batches(&self, format: Option<&str>) -> VecDeque<Batch> {
        #[derive(Serialize)]
        struct Described<'a> {
            input: &'a str,
            stage: Option<u32>,
            file: &'a str,
            folders: BTreeMap<&'a str, &'a str>,
            kind: &'a str,
        }
        let (kind, items) = self.items(format);
        let folders = self.file.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')).collect();
        let mut source = Some(encode::<Maps>(&Described {
            input: &self.input,
            stage: self.stage,
            file: &self.file,
            folders,
            kind,
        }));
        let batch = |items: &[Item<'_>]| {
            let values = column(items.iter().map(|item| item.2));
            let arrays = if kind == "rows" { arrays::of_rows(&values) } else { Vec::new() };
            let records = Records {
                source: source.take(),
                offsets: items.iter().map(|item| item.0 as u64).collect(),
                keys: column(items.iter().map(|item| item.1)),
                values: if arrays.is_empty() { values } else { Column::EMPTY },
            };
            Batch { records, arrays }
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

/// The contract's `sizes` map.
#[derive(Serialize)]
struct Sizes {
    memory: u64,
    inputs: BTreeMap<String, u64>,
    stages: Vec<StageSize>,
}

#[derive(Serialize)]
struct StageSize {
    id: u64,
    bytes: u64,
    records: u64,
}

/// Runs every stage, and returns their names. As the engine does, it describes the job again while some are provisional.
pub fn run(run: Run) -> Result<Vec<String>> {
    let mut sizes = Sizes { memory: run.task.memory, inputs: BTreeMap::new(), stages: Vec::new() };
    for source in &run.sources {
        *sizes.inputs.entry(source.input.clone()).or_default() += source.size().0;
    }
    let mut written: Vec<Source> = Vec::new();
    loop {
        HOST.with_borrow_mut(|host| host.sizes = encode::<Maps>(&sizes));
        let job = (run.job)(&run.task.params)?.description;
        job.side_files.iter().try_for_each(|name| crate::SideFile::open(name).map(drop))?;
        let (last, settled) = (job.stages.len() - 1, job.stages.len() - job.provisional as usize);
        assert!(settled > written.len(), "a job that is described again settles a further stage");
        let mut ran = job.stages.iter().zip(&sizes.stages);
        assert!(ran.all(|(stage, size)| stage.id == size.id), "it keeps the stages that have run");
        for index in written.len()..settled {
            let (stage, mut pairs) = (&job.stages[index], run_stage(&run, &job, index as u32, &written)?);
            if let Some(output) = stage.output.as_deref().or((index == last).then_some(MAIN_OUTPUT)) {
                HOST.with_borrow_mut(|host| {
                    host.outputs.entry(output.into()).or_default().append(&mut pairs)
                });
            }
            written.push(Source::of_stage(index as u32, pairs));
            let (bytes, records) = written[index].size();
            sizes.stages.push(StageSize { id: stage.id, bytes, records });
        }
        if job.provisional == 0 {
            return Ok(job.stages.into_iter().map(|stage| stage.name.unwrap_or_default()).collect());
        }
    }
}

/// `written` has what each earlier stage wrote for later ones.
fn run_stage(run: &Run, job: &Description, stage: u32, written: &[Source]) -> Result<Vec<Emitted>> {
    let (plan, description) = (|| (run.job)(&run.task.params), &job.stages[stage as usize]);
    let reducers = if description.reduce { description.reducers.unwrap_or(run.task.reducers) } else { 0 };
    let task = |index: u32| Task {
        stage,
        position: TaskPosition { index }.into(),
        reducers,
        seed: u64::from(stage) << 32 | u64::from(index),
        ..run.task.clone()
    };
    let broadcasts =
        description.broadcasts.iter().map(|(name, &from)| (name.clone(), written[from as usize].clone()));
    HOST.with_borrow_mut(|host| host.side_files.extend(broadcasts));

    let reads = description.reads.clone().unwrap_or_else(|| Vec::from_iter(stage.checked_sub(1)));
    let is_read = |source: &&Source| {
        description.inputs.as_ref().map_or(stage == 0, |named| named.contains(&source.input))
    };
    let sources =
        reads.iter().map(|&earlier| &written[earlier as usize]).chain(run.sources.iter().filter(is_read));
    let mut pairs = Vec::new();
    for (index, source) in (0..).zip(sources) {
        let records = source.batches(job.inputs.get(&source.input).and_then(|input| input.format.as_deref()));
        HOST.with_borrow_mut(|host| (host.records, host.file) = (records, source.file.clone()));
        let combiner = plan()?.map(task(index));
        pairs.extend(combiner.map_or_else(take_emitted, |combiner| combine(take_emitted(), combiner)));
    }
    if description.combine {
        let combiner = plan()?.map(Task { combine_only: true, ..task(0) });
        pairs = combine(pairs, combiner.expect("the stage has a combiner"));
    }
    if description.reduce {
        pairs = reduce(pairs, reducers, |index| plan().map(|plan| plan.reduce(task(index))))?;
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

/// Sorts pairs, and merges the values of each key into one.
fn combine(mut pairs: Vec<Emitted>, mut combiner: Box<dyn GroupCombiner>) -> Vec<Emitted> {
    sort(&mut pairs);
    let groups = groups(&pairs, None);
    HOST.with_borrow_mut(|host| host.hand_over(&groups));
    let merged = combiner.merge(&groups);
    failure::clear_current_item();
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
