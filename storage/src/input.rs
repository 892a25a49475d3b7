//! Reading a split as batches of records.
//!
//! A [`SplitReader`] opens each piece of its split in turn, with the [`Parser`] of that input's format.
//!
//! Where a batch ends depends only on the data, never on how reads arrive, so every attempt sees the same batches.

mod avro;
mod compression;
mod csv;
mod file;
mod filter;
mod folders;
mod format_choice;
mod inspect;
mod jsonl;
mod parquet;
mod plain;
mod preview;
mod record_splitter;
mod records;
mod sequence;
mod signature;
mod source;
mod table;
mod text;
mod warc;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::column::{InputReport, StoredColumn, TableReport};
use shufflebox_protocol::failure::{Failure, FailureKind, Place, Result};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{InputPlan, Split};
use shufflebox_protocol::store::InputFile;

pub use self::compression::strip_compression_extension;
pub(crate) use self::file::{FileBytes, PieceContext};
pub use self::filter::{FolderFilter, check_filter, own_columns, with_filter};
pub use self::folders::{Folder, folders_of};
pub use self::format_choice::plan_input;
pub use self::inspect::FileStart;
pub use self::parquet::FooterCache;
pub use self::preview::PreviewPlan;
pub use self::records::{BATCH_BYTES, Records};
pub(crate) use self::signature::not_a;
pub use self::source::{Fetch, FileSource, OpenedFile};
pub(crate) use self::table::TypedColumn;
pub(crate) use self::text::is_splittable;
use crate::encoding::ExpansionLimit;
pub use crate::store::SmallFiles;
use crate::{encoding, pairs};

/// The bounds on the memory that reading a split may take.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// The size limit for one record, before conversion.
    pub record_bytes: usize,
    /// How far a record may grow as it is converted.
    pub expansion: ExpansionLimit,
    /// How far reading may run ahead.
    pub buffer_bytes: usize,
    /// The most that a decompressor may hold. See [`SplitReader::borrows_sort_memory`].
    pub decompressor_bytes: usize,
}

/// What one step of reading found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// A batch of records.
    Records,
    /// A record that the format cannot make sense of. Reading can go on after it.
    Bad(BadRecord),
    /// There are no more records.
    End,
}

/// A malformed record, which fails the job or is skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecord {
    /// Its place in the file, as in [`Records::offsets`].
    pub offset: u64,
    /// What is wrong with it.
    pub message: String,
    /// The start of its text, for people to read.
    pub text: String,
}

impl BadRecord {
    /// The failure that it causes in this file, unless it is skipped.
    pub fn failure(self, file: &str) -> Box<Failure> {
        let mut failure = FailureKind::Input.because(self.message);
        failure.place = Some(Place::Record { file: file.into(), offset: self.offset });
        failure.record = Some(encoding::excerpt(self.text.as_bytes(), 1000));
        failure
    }
}

impl Read {
    fn bad(offset: u64, message: String, record: &[u8]) -> Self {
        Self::Bad(BadRecord { offset, message, text: encoding::excerpt(record, 1000) })
    }
}

/// The piece of a file that some records came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// An index into the split's pieces.
    pub piece: usize,
    /// The piece's file.
    pub file: InputFile,
    /// The name of the input that the file belongs to.
    pub input: String,
    /// The file's `name=value` folders, except those whose value is null.
    pub folders: BTreeMap<String, String>,
    /// What its records are.
    pub kind: RecordKind,
    /// If the file lacks declared columns, a message fragment that names them and the file's own columns. It is worded
    /// to follow "it has".
    pub missing_columns: Option<String>,
}

/// What the keys and values of a batch hold. It is the `kind` of the contract's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordKind {
    /// Each value is a record's bytes.
    Bytes,
    /// Each key and value are the bytes before and after a line's separator.
    KeyValue,
    /// Encoded keys and values.
    Pairs,
    /// Each record is a row: either an encoded map from column names to values, or one index of the batch's columns.
    Rows,
    /// The values are consecutive parts of the whole file.
    Chunks,
}

/// Reads the records that one piece owns.
pub(crate) trait Parser: Send {
    /// Adds records to an empty batch, and says why it stopped: `Read::Records` if there may be more.
    fn fill(&mut self, records: &mut Records) -> Result<Read>;

    /// For a table: adds the piece's missing columns and blank rows to the report, once the piece has been read.
    fn report(&self, _report: &mut InputReport) {}

    /// For a table whose batches are typed columns: the schema of those columns.
    fn schema(&self) -> Option<&table::Schema> {
        None
    }

    /// For a table: see [`Source::missing_columns`].
    fn missing_columns(&self) -> Option<String> {
        None
    }

    /// For a table: the columns that its rows have, unless each row names its own.
    fn columns(&self) -> Option<Vec<StoredColumn>> {
        None
    }
}

/// The reader of one split's records. It blocks, so it needs a thread of its own.
pub struct SplitReader {
    files: Arc<dyn FileSource>,
    inputs: BTreeMap<String, InputPlan>,
    split: Arc<Split>,
    limits: ReadLimits,
    is_sample: bool,
    footers: FooterCache,
    /// How many more records, good or bad, the reader may return.
    records_left: u64,
    next_piece: usize,
    open: Option<(PieceContext, Box<dyn Parser>)>,
    /// The bad record or end that cut the latest batch short. The next call returns it.
    held: Option<Read>,
    source: Option<Source>,
    /// The size of the pieces that have been read to their end.
    finished_bytes: u64,
    table_report: TableReport,
    on_progress: Box<dyn Fn() -> Result<()> + Send>,
}

impl SplitReader {
    /// Opens nothing yet. `inputs` says how to read each input that the split's pieces name.
    pub fn new(
        files: Arc<dyn FileSource>,
        inputs: &BTreeMap<String, InputPlan>,
        split: Arc<Split>,
        limits: ReadLimits,
    ) -> Self {
        let inputs = inputs.clone();
        Self {
            files,
            inputs,
            split,
            limits,
            is_sample: false,
            footers: FooterCache::default(),
            records_left: u64::MAX,
            next_piece: 0,
            open: None,
            held: None,
            source: None,
            finished_bytes: 0,
            table_report: TableReport::default(),
            on_progress: Box::new(|| Ok(())),
        }
    }

    /// Marks the read as a sample. A piece of CSV may then start within a field, to avoid a long search for a row
    /// start.
    pub fn set_sampling(&mut self, is_sample: bool) {
        self.is_sample = is_sample;
    }

    /// Shares parsed Parquet footers with other readers.
    pub fn share_footers(&mut self, footers: FooterCache) {
        self.footers = footers;
    }

    /// Makes the reader end after this many records, good or bad.
    pub fn stop_after(&mut self, records: u64) {
        self.records_left = records;
    }

    /// Sets a callback that runs after each step of reading that gave no records, since a filter may drop rows for a
    /// long time. If the callback fails, so does [`Self::next`].
    pub fn on_progress(&mut self, call: impl Fn() -> Result<()> + Send + 'static) {
        self.on_progress = Box::new(call);
    }

    /// Replaces `records` with the next batch, which is never empty.
    pub fn next(&mut self, records: &mut Records) -> Result<Read> {
        loop {
            match self.step(records)? {
                Some(read) => return Ok(read),
                None => (self.on_progress)()?,
            }
        }
    }

    /// Opens a piece, or reads one batch of it. Returns None if the step produced nothing for the caller.
    fn step(&mut self, records: &mut Records) -> Result<Option<Read>> {
        records.clear();
        let Some((context, parser)) = &mut self.open else {
            if self.next_piece == self.split.pieces.len() || self.records_left == 0 {
                return Ok(Some(Read::End));
            }
            records.columns.clear();
            return self.open_next().map(|()| None);
        };
        let is_cut_short = self.records_left == 0;
        let stop = match self.held.take() {
            _ if is_cut_short => Read::End,
            held => held.map_or_else(|| parser.fill(records), Ok)?,
        };
        if context.piece.keep_one_in > 1 {
            records.keep_one_in(context.piece.keep_one_in, self.next_piece as u64);
        }
        if records.offsets.len() as u64 > self.records_left {
            records.retain(|index| (index as u64) < self.records_left);
        }
        Ok(match stop {
            _ if !records.offsets.is_empty() => {
                self.records_left -= records.offsets.len() as u64;
                self.held = Some(stop).filter(|stop| *stop != Read::Records);
                Some(Read::Records)
            }
            Read::Records => None,
            Read::Bad(_) => {
                self.records_left -= 1;
                Some(stop)
            }
            Read::End => {
                if self.source.as_ref().is_some_and(|source| source.kind == RecordKind::Rows) {
                    parser.report(self.table_report.inputs.entry(context.piece.input.clone()).or_default());
                }
                self.finished_bytes += if is_cut_short { context.progress() } else { context.length() };
                self.open = None;
                None
            }
        })
    }

    /// Where the latest batch or bad record came from. It panics if nothing has been read yet.
    pub fn source(&self) -> &Source {
        self.source.as_ref().expect("a source is asked for after a read")
    }

    /// How much of the split has been read, in bytes as stored.
    pub fn bytes_read(&self) -> u64 {
        self.finished_bytes + self.open.as_ref().map_or(0, |(context, _)| context.progress())
    }

    /// Whether the open file's decompressor needs more than the I/O share of memory, so that the sort buffer must
    /// shrink.
    pub fn borrows_sort_memory(&self) -> bool {
        self.open.as_ref().is_some_and(|(context, _)| context.borrows_sort_memory())
    }

    /// The missing columns and blank rows of the pieces that have been read to their end.
    pub fn table_report(&self) -> &TableReport {
        &self.table_report
    }

    fn open_next(&mut self) -> Result<()> {
        let piece = &self.split.pieces[self.next_piece];
        let plan = self.inputs.get(&piece.input);
        let plan =
            plan.ok_or_else(|| FailureKind::Internal.because(format_args!("no input {:?}", piece.input)))?;
        let mut context = PieceContext::open(&self.files, piece, self.limits)?;
        (context.is_sample, context.footers) = (self.is_sample, self.footers.clone());
        let (kind, parser): (_, Box<dyn Parser>) = match plan.format {
            InputFormat::Lines | InputFormat::Delimited { .. } => {
                (RecordKind::Bytes, plain::lines(&context, plan)?)
            }
            InputFormat::KeyValue { .. } => (RecordKind::KeyValue, plain::lines(&context, plan)?),
            InputFormat::Fixed { length } => (RecordKind::Bytes, plain::fixed(&context, plan, length)?),
            InputFormat::Raw => (RecordKind::Chunks, plain::raw(&context, plan)?),
            InputFormat::Pairs => (RecordKind::Pairs, Box::new(pairs::Reader::open(&context)?)),
            InputFormat::Csv(ref options) => (RecordKind::Rows, csv::open(&context, plan, options)?),
            InputFormat::Jsonl => (RecordKind::Rows, jsonl::open(&context, plan)?),
            InputFormat::Parquet => (RecordKind::Rows, parquet::open(&context, plan)?),
            InputFormat::Avro => (RecordKind::Rows, avro::open(&context, plan)?),
            InputFormat::Sequence => (RecordKind::Pairs, sequence::open(&context)?),
            InputFormat::Warc => (RecordKind::Rows, warc::open(&context, plan)?),
        };
        let parser = filter::apply(&context, plan, parser)?;
        check_passed_columns(&context, plan, &*parser)?;
        self.source = Some(Source {
            piece: self.next_piece,
            file: piece.file.clone(),
            input: piece.input.clone(),
            folders: folders_of(&piece.file)
                .into_iter()
                .filter_map(|it| Some((it.name, it.value?)))
                .collect(),
            kind,
            missing_columns: parser.missing_columns(),
        });
        self.open = Some((context, parser));
        self.next_piece += 1;
        Ok(())
    }
}

/// If an output takes its columns from this input, refuses a file with a column that those columns cannot hold.
fn check_passed_columns(context: &PieceContext, plan: &InputPlan, parser: &dyn Parser) -> Result<()> {
    let passed = &plan.passed_columns;
    let Some(own) = (!passed.is_empty()).then(|| parser.columns()).flatten() else { return Ok(()) };
    let misfit = match StoredColumn::union(passed, &own) {
        Ok(all) => {
            all.into_iter().enumerate().find(|(index, it)| passed.get(*index) != Some(it)).map(|it| it.1)
        }
        Err([_, column]) => Some(column.clone()),
    };
    misfit.map_or(Ok(()), |StoredColumn { name, kind }| {
        Err(context.failure(format_args!(
            "the output takes its columns from some of the input's files, and none of those has this one's column \
             {name:?} as {kind}: declare the output's columns"
        )))
    })
}

/// Refuses a plan that names an unknown text encoding.
pub fn check(plan: &InputPlan) -> Result<()> {
    text::encoding(plan).map(drop)
}
