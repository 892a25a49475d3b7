//! From a split to batches of records.
//!
//! Where a batch ends depends only on the data, never on how reads arrive, so every attempt sees the same batches.

mod csv;
mod cutter;
mod file;
mod jsonl;
mod parquet;
mod plain;
mod text;
mod window;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{InputPlan, Split};
use shufflebox_protocol::store::{InputFile, StoreConfig};
use tokio::io::AsyncWriteExt;

pub(crate) use self::file::{FileBytes, Reading};
pub(crate) use self::text::is_splittable;
use crate::batch::Column;
use crate::encoding::Room;
use crate::store::{Local, file_failure};
use crate::{Stores, address, encoding, pairs, path};

/// A batch is copied on its way to the guest, and must leave most of a core's cache to the job.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    pub record_bytes: usize,
    pub room: Room,
    /// How far reading may run ahead.
    pub buffer_bytes: usize,
}

/// Consecutive records of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    /// Empty unless the format has keys.
    pub keys: Column,
    pub values: Column,
    /// In bytes, but for `pairs` and `parquet`, whose records are numbered.
    pub offsets: Vec<u64>,
}

impl Records {
    fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
        self.offsets.clear();
    }

    #[inline]
    fn is_full(&self) -> bool {
        // Counting what a record costs besides its bytes bounds a batch of empty ones.
        self.keys.data.len() + self.values.data.len() + 12 * self.offsets.len() >= BATCH_BYTES
    }

    /// By a hash, so that data with a period of its own is still drawn evenly.
    fn keep_one_in(&mut self, count: u32, seed: u64) {
        let draw = |offset: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&offset.to_le_bytes(), seed);
        let is_kept = |offset: &u64| draw(*offset) % u64::from(count) == 0;
        for column in [&mut self.keys, &mut self.values] {
            *column = column
                .iter()
                .zip(&self.offsets)
                .filter(|(_, at)| is_kept(at))
                .map(|(item, _)| item)
                .collect();
        }
        self.offsets.retain(is_kept);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    Records,
    /// A record that the format cannot make sense of. Reading can go on after it.
    Bad(BadRecord),
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecord {
    pub offset: u64,
    pub message: String,
    /// Its start.
    pub text: String,
}

impl Read {
    fn bad(offset: u64, message: String, record: &[u8]) -> Self {
        Self::Bad(BadRecord { offset, message, text: encoding::excerpt(record, 1000) })
    }
}

/// Where records came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// An index into the split's pieces.
    pub piece: usize,
    pub file: InputFile,
    pub input: String,
    /// The `name=value` folders on the file's path.
    pub folders: BTreeMap<String, String>,
    pub kind: RecordKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordKind {
    Bytes,
    KeyValue,
    Pairs,
    Rows,
    Chunks,
}

/// Reads the records that one piece owns.
pub(crate) trait Parser: Send {
    /// Adds records to an empty batch, and says why it stopped: `Read::Records` if there may be more.
    fn fill(&mut self, records: &mut Records) -> Fallible<Read>;
}

/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub struct SplitReader {
    stores: Stores,
    inputs: BTreeMap<String, InputPlan>,
    split: Arc<Split>,
    limits: ReadLimits,
    next_piece: usize,
    open: Option<(Reading, Box<dyn Parser>)>,
    /// What ended the latest batch, to be told once the batch has been seen.
    held: Option<Read>,
    source: Option<Source>,
    finished_bytes: u64,
}

impl SplitReader {
    pub fn new(
        stores: Stores,
        inputs: &BTreeMap<String, InputPlan>,
        split: Arc<Split>,
        limits: ReadLimits,
    ) -> Self {
        let inputs = inputs.clone();
        Self {
            stores,
            inputs,
            split,
            limits,
            next_piece: 0,
            open: None,
            held: None,
            source: None,
            finished_bytes: 0,
        }
    }

    /// Replaces `records` with the next batch, which is never empty.
    pub fn next(&mut self, records: &mut Records) -> Fallible<Read> {
        loop {
            records.clear();
            let Some((reading, parser)) = &mut self.open else {
                if self.next_piece == self.split.pieces.len() {
                    return Ok(Read::End);
                }
                self.open_next()?;
                continue;
            };
            let stop = self.held.take().map_or_else(|| parser.fill(records), Ok)?;
            if reading.piece.keep_one_in > 1 {
                records.keep_one_in(reading.piece.keep_one_in, self.next_piece as u64);
            }
            match stop {
                _ if !records.offsets.is_empty() => {
                    self.held = Some(stop).filter(|stop| *stop != Read::Records);
                    return Ok(Read::Records);
                }
                Read::Records => {}
                Read::Bad(_) => return Ok(stop),
                Read::End => {
                    self.finished_bytes += reading.length();
                    self.open = None;
                }
            }
        }
    }

    /// Of the latest batch or bad record. Panics before the first.
    pub fn source(&self) -> &Source {
        self.source.as_ref().expect("a source is asked for after a read")
    }

    /// How much of the split is behind, in bytes as stored.
    pub fn bytes_read(&self) -> u64 {
        self.finished_bytes + self.open.as_ref().map_or(0, |(reading, _)| reading.progress())
    }

    fn open_next(&mut self) -> Fallible<()> {
        let piece = &self.split.pieces[self.next_piece];
        let plan = self.inputs.get(&piece.input);
        let plan =
            plan.ok_or_else(|| FailureKind::Internal.because(format_args!("no input {:?}", piece.input)))?;
        let reading = Reading::new(self.stores.get(&piece.file.location.store)?, piece, self.limits);
        let (kind, parser): (_, Box<dyn Parser>) = match plan.format {
            InputFormat::Lines | InputFormat::Delimited { .. } => {
                (RecordKind::Bytes, plain::lines(&reading, plan)?)
            }
            InputFormat::KeyValue { .. } => (RecordKind::KeyValue, plain::lines(&reading, plan)?),
            InputFormat::Fixed { length } => (RecordKind::Bytes, plain::fixed(&reading, plan, length)?),
            InputFormat::Raw => (RecordKind::Chunks, plain::raw(&reading, plan)?),
            InputFormat::Pairs => (RecordKind::Pairs, Box::new(pairs::Reader::open(&reading)?)),
            InputFormat::Csv { delimiter, header, skip, .. } => {
                (RecordKind::Rows, csv::open(&reading, plan, delimiter, header, skip)?)
            }
            InputFormat::Jsonl => (RecordKind::Rows, jsonl::open(&reading, plan)?),
            InputFormat::Parquet => (RecordKind::Rows, parquet::open(&reading, plan)?),
        };
        let (file, input, folders) =
            (piece.file.clone(), piece.input.clone(), path_folders(&piece.file.name));
        self.source = Some(Source { piece: self.next_piece, file, input, folders, kind });
        self.open = Some((reading, parser));
        self.next_piece += 1;
        Ok(())
    }
}

fn path_folders(file: &str) -> BTreeMap<String, String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path::segments(path::parent(file)).filter_map(|folder| folder.split_once('='));
    folders
        .map(|(name, value)| (decode(name), decode(if value == path::NO_VALUE { "" } else { value })))
        .collect()
}

/// Refuses a plan that no file could be read by.
pub fn check(plan: &InputPlan) -> Fallible<()> {
    text::encoding(plan).map(drop)
}

/// Copies a file to this machine, as it is stored.
pub async fn download(stores: &Stores, file: &InputFile, to: &Path) -> Fallible<()> {
    let failure =
        |error| FailureKind::Disk.because(file_failure(&format!("keep a copy of {}", file.shown), error));
    let mut content = stores.get(&file.location.store)?.read(file, 0..file.size);
    let mut copy = tokio::fs::File::create(to).await.map_err(failure)?;
    while let Some(chunk) = content.try_next().await? {
        copy.write_all(&chunk).await.map_err(failure)?;
    }
    copy.flush().await.map_err(failure)
}

/// A file on this machine, to be read as if it were called `name`.
pub fn local_file(path: &Path, name: &str) -> Fallible<(Stores, InputFile)> {
    let location = address::local(path)?;
    let entry = Local::Caller.stat(&location.path)?;
    let entry = entry.ok_or_else(|| FailureKind::Input.because(format_args!("{name} does not exist")))?;
    let file = InputFile { name: name.into(), ..entry.to_input(&location.store, name) };
    Ok((Stores::open(&[(location.store, StoreConfig::Caller)].into())?, file))
}
