//! Feeding a mapper its records, and remembering which it has in hand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible, Place};
use shufflebox_protocol::plan::{InputPlan, Split};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_storage::Stores;
use shufflebox_storage::encoding::Room;
use shufflebox_storage::encoding::{excerpt, show_key, show_value};
use shufflebox_storage::input::{Read, ReadLimits, RecordKind, Records, SplitReader};

use super::{largest_pair, wire};

const SHOWN_BYTES: usize = 1000;

/// The file that a batch came from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub piece: usize,
    pub shown: String,
    /// Relative to its input.
    pub name: String,
    pub kind: RecordKind,
    /// The contract's `source` map.
    encoded: ByteBuf,
}

pub trait RecordSource: Send {
    fn next(&mut self, into: &mut Records) -> Fallible<Read>;
    /// Of what `next` last read, unless that was the end.
    fn origin(&self) -> &Origin;
    fn bytes_read(&self) -> u64;
}

pub struct SplitSource {
    reader: SplitReader,
    origin: Option<Origin>,
}

impl SplitSource {
    pub fn new(
        stores: Stores,
        inputs: &BTreeMap<String, InputPlan>,
        split: Arc<Split>,
        spec: &JobSpec,
    ) -> Self {
        let limits = ReadLimits {
            record_bytes: largest_pair(spec),
            room: Room(spec.max_converted_bytes()),
            buffer_bytes: spec.memory_shares().io.bytes() / 4,
        };
        Self { reader: SplitReader::new(stores, inputs, split, limits), origin: None }
    }
}

impl RecordSource for SplitSource {
    fn next(&mut self, into: &mut Records) -> Fallible<Read> {
        #[derive(Serialize)]
        struct SourceMap<'a> {
            input: &'a str,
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
            let map = SourceMap { input: &source.input, file: &file.name, folders: &source.folders, kind };
            let encoded = rmp_serde::to_vec_named(&map).expect("a source is plain data").into();
            self.origin = Some(Origin {
                piece: source.piece,
                shown: file.shown.clone(),
                name: file.name.clone(),
                kind,
                encoded,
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
}

/// How a run differs from a first one. Items are numbered from the start of the task's input.
#[derive(Clone, Default)]
pub struct Rerun {
    /// These are fed one at a time, to find the one that traps.
    pub singly: Range<u64>,
    /// These brought an earlier run down.
    pub left_out: BTreeMap<u64, Box<Failure>>,
}

pub enum Next {
    Batch(wire::Records),
    Bad(Box<Failure>),
    End,
}

pub struct RecordFeed {
    pub source: Box<dyn RecordSource>,
    rerun: Rerun,
    batch: Records,
    /// The number of the batch's first record.
    first: u64,
    /// The part of the batch that the guest has in hand.
    given: Range<usize>,
    announced_piece: Option<usize>,
}

impl RecordFeed {
    pub fn new(source: Box<dyn RecordSource>, rerun: Rerun) -> Self {
        Self { source, rerun, batch: Records::default(), first: 0, given: 0..0, announced_piece: None }
    }

    pub fn next(&mut self) -> Fallible<Next> {
        while self.given.end == self.batch.offsets.len() {
            self.first += self.given.end as u64;
            self.given = 0..0;
            let instead = match self.source.next(&mut self.batch)? {
                Read::Records => continue,
                Read::End => Next::End,
                Read::Bad(bad) => {
                    let mut failure = FailureKind::Input.because(bad.message);
                    failure.place =
                        Some(Place::Record { file: self.source.origin().shown.clone(), offset: bad.offset });
                    failure.record = Some(excerpt(bad.text.as_bytes(), SHOWN_BYTES));
                    Next::Bad(failure)
                }
            };
            self.batch.offsets.clear();
            return Ok(instead);
        }
        let start = self.given.end;
        let number = self.first + start as u64;
        let room = match self.rerun.left_out.range(number..).next() {
            Some((&left_out, failure)) if left_out == number => {
                self.given = start + 1..start + 1;
                return Ok(Next::Bad(failure.clone()));
            }
            _ if self.rerun.singly.contains(&number) => 1,
            next_left_out => next_left_out.map_or(usize::MAX, |(left_out, _)| (left_out - number) as usize),
        };
        self.given = start..start + room.min(self.batch.offsets.len() - start);
        let origin = self.source.origin();
        let is_new = self.announced_piece.replace(origin.piece) != Some(origin.piece);
        Ok(Next::Batch(wire::Records {
            source: is_new.then(|| origin.encoded.to_vec()),
            keys: wire::Column::copy_of(&self.batch.keys, self.given.clone()),
            values: wire::Column::copy_of(&self.batch.values, self.given.clone()),
            offsets: self.batch.offsets[self.given.clone()].into(),
        }))
    }

    /// The numbers of the records that the guest has in hand.
    pub fn in_hand(&self) -> Range<u64> {
        self.first + self.given.start as u64..self.first + self.given.end as u64
    }

    /// Says in `failure` which record it is about, if the guest has such an item in hand.
    pub fn blame(&self, item: u32, failure: &mut Failure) -> Option<u64> {
        let index = self.given.clone().nth(item as usize)?;
        let (origin, value) = (self.source.origin(), self.batch.values.get(index));
        let key = || self.batch.keys.get(index);
        let text = match origin.kind {
            RecordKind::Bytes => Some(value.into()),
            RecordKind::KeyValue => Some([key(), b"\t", value].concat()),
            RecordKind::Pairs => Some(format!("{}\t{}", show_key(key()), show_value(value)).into()),
            RecordKind::Rows => Some(show_value(value).into()),
            RecordKind::Chunks => None,
        };
        failure.place = Some(Place::Record { file: origin.shown.clone(), offset: self.batch.offsets[index] });
        failure.record = text.map(|text: Vec<u8>| excerpt(&text, SHOWN_BYTES));
        Some(self.first + index as u64)
    }
}
