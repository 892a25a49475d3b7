//! One side of a join, and how its records become pairs of a key and a value.

use super::bloom::{Bloom, PlannedFilter};
use super::{Kind, Which, has_null, hash};
use crate::codec::Values;
use crate::dataset::flow::{Channel, Flow, Origin, Wiring};
use crate::dataset::order::WriteKey;
use crate::dataset::planner::{Planner, StageRef};
use crate::dataset::tasks::{Mapper, Out};
use crate::dataset::{Data, read};
use crate::host::Column;

/// The secondary-sort keys that put one side's values before the other's: the key encodings of `false` and `true`.
pub const FIRST: &[u8] = &[0x26];
const SECOND: &[u8] = &[0x27];

/// What choosing a strategy needs of a side, without its type.
pub trait Side {
    /// The stage that writes this side with its keys, if the side is measured (see `strategy`).
    fn stage(&self) -> Option<StageRef>;
    /// The side's size in bytes if it is measured, and otherwise the size of what it reads.
    fn bytes(&self, planner: &mut Planner) -> u64;
    /// Whether the side is unmeasured and has a step that may drop records, so it may be much smaller than its input.
    fn may_shrink(&self) -> bool;
    /// The most hash-table memory that any one of the side's mappers holds, and the side's total number of broadcasts.
    fn broadcasts(&self) -> (u64, usize);
    /// Adds a stage that writes this side with its keys, unless there already is one.
    fn measure(&mut self, planner: &mut Planner);
    fn set_filter(&mut self, filter: PlannedFilter);
}

/// A side whose records are of type `T`.
pub struct TypedSide<T> {
    /// The side's fused steps. Empty once the side is measured.
    channels: Vec<Channel<T>>,
    stage: Option<StageRef>,
    key: WriteKey<T>,
    kind: Kind,
    which: Which,
    /// A Bloom filter of the other side's keys, applied in the next stage that emits this side's keys.
    filter: Option<PlannedFilter>,
}

impl<T: Data> TypedSide<T> {
    /// If reducers produce the side, their stage ends here and writes it with its keys, so it is measured for free.
    pub fn new(flow: Flow<T>, key: WriteKey<T>, kind: Kind, which: Which, planner: &mut Planner) -> Self {
        let mut side = Self { channels: Vec::new(), stage: None, key, kind, which, filter: None };
        match flow {
            Flow::Mapping(channels) => side.channels = channels,
            reducing => {
                let mut emit = side.emitter(&[]);
                side.stage = Some(planner.end(reducing, "", move |out, record| emit(out, record, None)));
            }
        }
        side
    }

    /// The side's records, to be looked up in the broadcast side, and the function that encodes their keys.
    pub fn into_channels(self) -> (Vec<Channel<T>>, WriteKey<T>) {
        (self.stage.map_or(self.channels, |stage| vec![read::stage_records(stage)]), self.key)
    }

    /// The mappers that shuffle this side. If it reads an origin in `taken`, it is first written by a stage of its own,
    /// because a stage reads each origin only once.
    pub fn into_mappers(mut self, first: Which, taken: &[Origin], planner: &mut Planner) -> Vec<Mapper> {
        if self.channels.iter().any(|channel| taken.contains(&channel.wiring.origin)) {
            self.measure(planner);
        }
        let order = if self.which == first { FIRST } else { SECOND };
        let Some(stage) = self.stage else { return self.mappers(order) };
        let (filter, mut wiring) = (self.filter, Wiring::of(Origin::Stage(stage)));
        wiring.broadcasts.extend(filter.map(|filter| filter.stage));
        vec![Mapper::of_pairs(wiring, move || {
            let filter = filter.map(Bloom::load);
            move |out: &mut Out, key: &[u8], value: &[u8]| {
                if filter.as_ref().is_none_or(|filter| filter.may_contain(hash(key))) {
                    emit(out, key, order, |values| values.push(value));
                }
            }
        })]
    }

    /// Makes each channel a mapper that emits keyed pairs, through the Bloom filter if there is one.
    fn mappers(&mut self, order: &'static [u8]) -> Vec<Mapper> {
        let (filter, channels) = (self.filter.take(), std::mem::take(&mut self.channels));
        let mapper = |mut channel: Channel<T>| {
            channel.wiring.broadcasts.extend(filter.map(|filter| filter.stage));
            let mut emit = self.emitter(order);
            Mapper::new(channel, move || {
                let filter = filter.map(Bloom::load);
                move |out: &mut Out, record| emit(out, record, filter.as_ref())
            })
        };
        channels.into_iter().map(mapper).collect()
    }

    /// Makes the function that emits a record under its key, unless the record is of no use to the join.
    fn emitter(&self, order: &'static [u8]) -> impl FnMut(&mut Out, T, Option<&Bloom>) + Clone + use<T> {
        let (write_key, mut key) = (self.key.clone(), Vec::new());
        let keeps_nulls = self.kind.keeps_unmatched(self.which);
        let has_value = self.which == Which::Left || !self.kind.is_existence_join();
        move |out, record, filter| {
            key.clear();
            write_key(&record, &mut key);
            if filter.is_none_or(|filter| filter.may_contain(hash(&key))) && (keeps_nulls || !has_null(&key))
            {
                emit(out, &key, order, |values| values.encode::<Values>(&has_value.then_some(&record)));
            }
        }
    }
}

/// Emits a pair, with an order key unless that is empty.
#[inline(always)]
fn emit(out: &mut Out, key: &[u8], order: &[u8], push_value: impl FnOnce(&mut Column)) {
    out.emit_with(|pairs| {
        pairs.keys.push(key);
        if !order.is_empty() {
            pairs.orders.push(order);
        }
        push_value(&mut pairs.values);
    });
}

impl<T: Data> Side for TypedSide<T> {
    fn stage(&self) -> Option<StageRef> {
        self.stage
    }

    fn bytes(&self, planner: &mut Planner) -> u64 {
        match self.stage {
            Some(stage) => planner.size_of(stage).bytes,
            None => self.channels.iter().map(|channel| planner.bytes_read_by(&channel.wiring)).sum(),
        }
    }

    fn may_shrink(&self) -> bool {
        self.channels.iter().any(|channel| channel.wiring.may_shrink)
    }

    fn broadcasts(&self) -> (u64, usize) {
        let wirings = || self.channels.iter().map(|channel| &channel.wiring);
        (wirings().map(|it| it.table_bytes).max().unwrap_or(0), wirings().map(|it| it.broadcasts.len()).sum())
    }

    fn measure(&mut self, planner: &mut Planner) {
        if self.stage.is_none() {
            let role = if self.which == Which::Left { ", left side" } else { ", right side" };
            let draft = planner.draft(role, self.mappers(&[]), None);
            self.stage = Some(planner.add(*draft));
        }
    }

    fn set_filter(&mut self, filter: PlannedFilter) {
        self.filter = Some(filter);
    }
}
