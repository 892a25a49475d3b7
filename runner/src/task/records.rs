//! Feeds a mapper its records in batches, and remembers the latest batch so that a failure can name its record.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_protocol::column::TableReport;
use shufflebox_protocol::failure::{Failure, Place, Result};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::ids::{Phase, TaskId};
use shufflebox_protocol::plan::{InputPlan, PREVIOUS_STAGE, Piece, Split, TaskContext};
use shufflebox_protocol::spec::{JobSpec, Limit};
use shufflebox_storage::batch::BinaryColumn;
use shufflebox_storage::encoding::{ExpansionLimit, excerpt, show_key, show_value};
use shufflebox_storage::input::{
    BATCH_BYTES, FileSource, Read, ReadLimits, RecordKind, Records, SplitReader, with_filter,
};
use shufflebox_storage::output::stage_of_part;

use super::{largest_pair, wire};
use crate::job_cache;
use crate::link::Link;

const SHOWN_BYTES: usize = 1000;

/// The file that a batch came from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub piece: usize,
    pub shown: String,
    /// The file's path, relative to its input.
    pub name: String,
    pub kind: RecordKind,
    /// Whether an earlier stage wrote the file.
    #[serde(default)]
    pub is_intermediate: bool,
    /// The contract's `source` map.
    encoded: ByteBuf,
    /// The declared columns that the file lacks. They are read as nulls, which may be why the job fails on a row.
    missing_columns: Option<String>,
}

/// Where a mapper's records come from: a split, or the recording of one.
pub trait RecordSource: Send {
    fn next(&mut self, into: &mut Records) -> Result<Read>;
    /// The file that `next` last read from. Do not call this once `next` has reached the end.
    fn origin(&self) -> &Origin;
    fn bytes_read(&self) -> u64;
    /// Whether a decompressor is using part of the memory that is meant for sorting.
    fn borrows_sort_memory(&self) -> bool {
        false
    }
    /// The missing columns and blank rows of the pieces that have been read to their end.
    fn table_report(&self) -> TableReport {
        TableReport::default()
    }
}

/// Reads the records of a split from its files.
pub struct SplitSource {
    reader: SplitReader,
    origin: Option<Origin>,
}

impl SplitSource {
    /// Reads a map or sample task's own split, through its stage's filters.
    pub fn of_task(link: &Link, plan: &TaskContext, task: TaskId, split: Arc<Split>) -> Self {
        let mut inputs = plan.inputs.clone();
        for (name, filter) in &plan.stages[task.stage as usize].filters {
            inputs.entry(name.clone()).and_modify(|plan| *plan = with_filter(plan, &filter.comparisons));
        }
        // Under `--first`, each of the job's inputs has a split to itself.
        let has_records =
            |piece: &Piece| piece.input != PREVIOUS_STAGE && inputs[&piece.input].format != InputFormat::Raw;
        let first = plan.spec.first.filter(|_| split.pieces.iter().all(has_records));
        let mut source = Self::new(Arc::new(link.clone()), &inputs, split, &plan.spec);
        source.reader.stop_after(first.unwrap_or(u64::MAX));
        source.reader.set_sampling(task.phase == Phase::Sample);
        source.reader.share_footers(job_cache::get(plan.job).footers.clone());
        let watchdog = link.watchdog.clone();
        source.reader.on_progress(move || watchdog.note_progress());
        source
    }

    pub fn new(
        files: Arc<dyn FileSource>,
        inputs: &BTreeMap<String, InputPlan>,
        split: Arc<Split>,
        spec: &JobSpec,
    ) -> Self {
        Self { reader: SplitReader::new(files, inputs, split, read_limits(spec)), origin: None }
    }
}

/// The bounds on the memory that reading a job's input may take.
pub fn read_limits(spec: &JobSpec) -> ReadLimits {
    ReadLimits {
        record_bytes: largest_pair(spec),
        expansion: ExpansionLimit(spec.max_converted_bytes()),
        buffer_bytes: spec.memory_shares().io.bytes() / 4,
        decompressor_bytes: spec.max_decompressor_bytes().bytes(),
    }
}

/// The failure for the first bad record beyond the `limit` that may be skipped.
pub fn too_many_bad_records(mut failure: Box<Failure>, limit: u64) -> Box<Failure> {
    let over = Limit::SkipBadRecords
        .exceeded(format_args!("{}. That makes more bad records than the {limit} allowed", failure.message));
    (failure.kind, failure.message) = (over.kind, over.message);
    failure
}

impl RecordSource for SplitSource {
    fn next(&mut self, into: &mut Records) -> Result<Read> {
        #[derive(Serialize)]
        struct SourceMap<'a> {
            input: &'a str,
            stage: Option<u32>,
            file: &'a str,
            folders: &'a BTreeMap<String, String>,
            kind: RecordKind,
        }
        let read = self.reader.next(into)?;
        if matches!(read, Read::End) {
            return Ok(read);
        }
        let source = self.reader.source();
        if self.origin.as_ref().is_none_or(|origin| origin.piece != source.piece) {
            let (file, kind) = (&source.file, source.kind);
            let is_intermediate = source.input == PREVIOUS_STAGE;
            let stage = stage_of_part(&file.name).filter(|_| is_intermediate);
            let map =
                SourceMap { input: &source.input, stage, file: &file.name, folders: &source.folders, kind };
            let encoded = rmp_serde::to_vec_named(&map).expect("a source is plain data").into();
            self.origin = Some(Origin {
                piece: source.piece,
                shown: file.shown.clone(),
                name: file.name.clone(),
                kind,
                is_intermediate,
                encoded,
                missing_columns: source.missing_columns.clone(),
            });
        }
        Ok(read)
    }

    fn origin(&self) -> &Origin {
        self.origin.as_ref().expect("something has been read")
    }

    fn bytes_read(&self) -> u64 {
        self.reader.bytes_read()
    }

    fn borrows_sort_memory(&self) -> bool {
        self.reader.borrows_sort_memory()
    }

    fn table_report(&self) -> TableReport {
        self.reader.table_report().clone()
    }
}

/// How a repeated execution of a task differs from the first. Items are numbered from the start of the task's input.
#[derive(Clone, Default)]
pub struct Rerun {
    /// The items that get a batch each, to find the one that traps.
    pub one_at_a_time: Range<u64>,
    /// The records that made earlier executions fail, each with its failure.
    pub skipped: BTreeMap<u64, Box<Failure>>,
}

/// What a feed has next: a batch, a record that cannot be used, or nothing more.
pub enum Next {
    Batch(wire::Batch),
    Bad(Box<Failure>),
    End,
}

/// The form in which a guest asks for a table's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowForm {
    /// A MessagePack map for each row, as `read-records` gives.
    Maps,
    /// An array for each column, as `read-batch` gives.
    Columns,
}

/// Hands a mapper its batches, cut up as a [`Rerun`] asks.
pub struct RecordFeed {
    pub source: Box<dyn RecordSource>,
    rerun: Rerun,
    batch: Records,
    /// The number of the batch's first record.
    first: u64,
    /// The part of the batch that the guest was given last.
    given: Range<usize>,
    /// Whether that part went as columns.
    pub gave_columns: bool,
    announced_piece: Option<usize>,
}

impl RecordFeed {
    pub fn new(source: Box<dyn RecordSource>, rerun: Rerun) -> Self {
        Self {
            source,
            rerun,
            batch: Records::default(),
            first: 0,
            given: 0..0,
            gave_columns: false,
            announced_piece: None,
        }
    }

    pub fn next(&mut self, form: RowForm) -> Result<Next> {
        while self.given.end == self.batch.offsets.len() {
            self.first += self.given.end as u64;
            self.given = 0..0;
            let instead = match self.source.next(&mut self.batch)? {
                Read::Records => continue,
                Read::End => Next::End,
                Read::Bad(bad) => Next::Bad(bad.failure(&self.source.origin().shown)),
            };
            self.batch.offsets.clear();
            return Ok(instead);
        }
        let start = self.given.end;
        let number = self.first + start as u64;
        let expansion = match self.rerun.skipped.range(number..).next() {
            Some((&skipped, failure)) if skipped == number => {
                self.given = start + 1..start + 1;
                return Ok(Next::Bad(failure.clone()));
            }
            _ if self.rerun.one_at_a_time.contains(&number) => 1,
            next_skipped => next_skipped.map_or(usize::MAX, |(skipped, _)| (skipped - number) as usize),
        };
        self.given = start..start + expansion.min(self.batch.offsets.len() - start);
        Ok(Next::Batch(self.hand_over(form)))
    }

    /// Copies the records in `given` for the guest.
    fn hand_over(&mut self, form: RowForm) -> wire::Batch {
        self.gave_columns = self.batch.is_columnar() && form == RowForm::Columns;
        let (values, arrays) = if self.gave_columns {
            let rows = std::slice::from_ref(&self.given);
            (
                wire::Column::default(),
                self.batch.columns.iter().map(|array| array.select(rows).into()).collect(),
            )
        } else if self.batch.is_columnar() {
            (self.rows_as_maps().into(), Vec::new())
        } else {
            (wire::Column::copy_of(&self.batch.values, self.given.clone()), Vec::new())
        };
        let origin = self.source.origin();
        let is_new = self.announced_piece.replace(origin.piece) != Some(origin.piece);
        let records = wire::Records {
            source: is_new.then(|| origin.encoded.to_vec()),
            keys: wire::Column::copy_of(&self.batch.keys, self.given.clone()),
            values,
            offsets: self.batch.offsets[self.given.clone()].into(),
        };
        wire::Batch { records, arrays }
    }

    /// Encodes rows as MessagePack maps. Each repeats the columns' names, so this shortens `given` to the rows that fit
    /// in a batch.
    fn rows_as_maps(&mut self) -> BinaryColumn {
        let mut maps = BinaryColumn::default();
        while maps.len() < self.given.len() && maps.data.len() < BATCH_BYTES {
            self.batch.write_value(self.given.start + maps.len(), &mut maps.data);
            maps.end_item();
        }
        self.given.end = self.given.start + maps.len();
        maps
    }

    /// The numbers of the records that the guest was given last.
    pub fn current_items(&self) -> Range<u64> {
        self.first + self.given.start as u64..self.first + self.given.end as u64
    }

    /// Puts the record with the index `item` of the latest batch into `failure`, and returns its number. None if there
    /// is no such record.
    pub fn locate(&self, item: u32, failure: &mut Failure) -> Option<u64> {
        let index = self.given.clone().nth(item as usize)?;
        let (origin, value) = (self.source.origin(), &self.batch.value(index)[..]);
        let key = || self.batch.keys.get(index);
        let text = match origin.kind {
            RecordKind::Bytes => Some(value.into()),
            RecordKind::KeyValue => Some([key(), b"\t", value].concat()),
            RecordKind::Pairs => Some(format!("{}\t{}", show_key(key()), show_value(value)).into()),
            RecordKind::Rows => Some(show_value(value).into()),
            RecordKind::Chunks => None,
        };
        failure.place = Some(Place::Record { file: origin.shown.clone(), offset: self.batch.offsets[index] });
        if let Some(missing) = &origin.missing_columns {
            failure.message += &format!(" (the file has {missing})");
        }
        failure.record = text.map(|text: Vec<u8>| excerpt(&text, SHOWN_BYTES));
        Some(self.first + index as u64)
    }
}
