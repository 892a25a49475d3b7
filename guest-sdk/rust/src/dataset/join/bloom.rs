//! A Bloom filter of the keys of one side of a join.
//!
//! Each key sets four bits of one word, so a lookup touches memory once. Where both sides are too large to broadcast, a
//! stage of its own makes the filter: each mapper sets the bits of the keys that it reads, and a combiner merges their words.

use super::{hash, place};
use crate::Result;
use crate::codec::{Encoding, Values};
use crate::dataset::flow::{BatchSink, Channel, Context, Flow, Next, Origin, Wiring};
use crate::dataset::group::combine;
use crate::dataset::planner::{Planner, StageRef};
use crate::dataset::read::each_broadcast_batch;
use crate::failure::OrFail;
use crate::record::Batch;

/// With so few keys in a word, about one absent key in 150 passes.
const KEYS_PER_WORD: u64 = 4;
/// With more keys in a word than this, over a sixth of absent keys would pass, and the filter is not worth a stage.
const MOST_KEYS_PER_WORD: u64 = 16;
const WORDS_PER_CHUNK: usize = 128;

/// A chunk's index, and its consecutive words of the filter.
type Chunk = (u32, Vec<u64>);

/// The stage that makes a filter, and the filter's size.
#[derive(Clone, Copy)]
pub struct PlannedFilter {
    pub stage: StageRef,
    words: usize,
}

/// A filter in memory.
pub struct Bloom(Vec<u64>);

impl Bloom {
    pub const BYTES_PER_KEY: usize = size_of::<u64>() / KEYS_PER_WORD as usize;

    /// An empty filter for this many keys.
    pub fn with_capacity(keys: usize) -> Self {
        Self(vec![0; keys / KEYS_PER_WORD as usize + 1])
    }

    /// Adds the stage that makes a filter of a measured side's keys, unless they are too many.
    pub fn plan(keys: StageRef, planner: &mut Planner) -> Option<PlannedFilter> {
        let (count, most_words) = (planner.size_of(keys).records, (planner.memory() / 16).min(64 << 20) / 8);
        if count > most_words * MOST_KEYS_PER_WORD {
            return None;
        }
        let words = (count / KEYS_PER_WORD).min(most_words).max(1) as usize;
        let start =
            move |_: &Context, next| -> Box<dyn BatchSink> { Box::new(Builder(Self(vec![0; words]), next)) };
        let chunks = Channel { wiring: Wiring::of(Origin::Stage(keys)), start: Box::new(start) };
        let merged = combine(
            Flow::Mapping(vec![chunks]),
            planner,
            ", filter of keys",
            std::convert::identity,
            |words: &mut Vec<u64>, others| {
                words.iter_mut().zip(others).for_each(|(word, other)| *word |= other);
            },
        );
        Some(PlannedFilter { stage: planner.materialize(merged), words })
    }

    pub fn load(PlannedFilter { stage, words }: PlannedFilter) -> Self {
        let mut filter = vec![0; words];
        each_broadcast_batch(stage, |pairs| {
            for chunk in pairs.values.iter() {
                let (number, words): Chunk = Values::read(chunk).or_fail();
                filter[number as usize * WORDS_PER_CHUNK..][..words.len()].copy_from_slice(&words);
            }
        });
        Self(filter)
    }

    /// Adds the key that has this hash.
    #[inline(always)]
    pub fn insert(&mut self, hash: u64) {
        let (word, bits) = self.locate(hash);
        self.0[word] |= bits;
    }

    /// False only if the side has no key with this hash.
    #[inline(always)]
    pub fn may_contain(&self, hash: u64) -> bool {
        let (word, bits) = self.locate(hash);
        self.0[word] & bits == bits
    }

    #[inline(always)]
    fn locate(&self, hash: u64) -> (usize, u64) {
        let bits = [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
        (place(hash, self.0.len()), bits)
    }
}

/// The mapper of the stage that makes a filter.
struct Builder(Bloom, Next<Chunk>);

impl BatchSink for Builder {
    fn push(&mut self, batch: Batch<'_>) {
        batch.records.keys.iter().for_each(|key| self.0.insert(hash(key)));
    }

    fn finish(&mut self) -> Result<()> {
        let Self(Bloom(words), next) = self;
        (0..)
            .zip(words.chunks(WORDS_PER_CHUNK))
            .try_for_each(|(number, chunk)| next.push((number, chunk.into())))?;
        next.finish()
    }
}
