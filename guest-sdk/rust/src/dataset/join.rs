//! Joins. `strategy` chooses between two ways to run one:
//!
//! - **Broadcast.** A stage writes the small side with its keys. Each mapper of the other side loads all of that into a
//!   hash `table`, and looks its own records up. The large side is never shuffled, and the steps after the join fuse
//!   with those before it.
//! - **Shuffle.** Both sides go to the reducers by key, the smaller one's values first, and `merge` pairs them up. A
//!   `bloom` filter of the smaller side's keys drops most of the other's records that have no match.

mod bloom;
mod merge;
mod side;
mod strategy;
mod table;

use serde::Serialize;

use self::merge::Merge;
use self::side::{Side, TypedSide};
use self::strategy::Strategy;
use self::table::HashTable;
use super::flow::{Context, Flow, Next, forward};
use super::order::key_writer;
use super::planner::Planner;
use super::{Data, Dataset, Step, split_mix};
use crate::bytes::little_endian;
use crate::codec::{Encoding, Keys, Reader, Token, Values};
use crate::failure::OrFail;

impl<L: Data> Dataset<L> {
    /// Each pair of a record from here and one from `right` whose keys are equal.
    ///
    /// A key that is `None`, or a tuple that holds one, matches nothing. If one side turns out small it is broadcast, and
    /// otherwise both are shuffled. Neither way depends on any key's records fitting in memory.
    #[track_caller]
    pub fn join<R: Data, K: Serialize>(
        &self,
        right: &Dataset<R>,
        left_key: impl Fn(&L) -> K + 'static,
        right_key: impl Fn(&R) -> K + 'static,
    ) -> Dataset<(L, R)> {
        let both =
            |left: Option<L>, right: Option<R>| left.zip(right).expect("an inner join gives only matches");
        self.join_as(Step::here("join"), Kind::Inner, right, (left_key, right_key), both)
    }

    /// As [`join`](Self::join), and also each record from here that has no match, with `None`.
    #[track_caller]
    pub fn left_join<R: Data, K: Serialize>(
        &self,
        right: &Dataset<R>,
        left_key: impl Fn(&L) -> K + 'static,
        right_key: impl Fn(&R) -> K + 'static,
    ) -> Dataset<(L, Option<R>)> {
        let output = |left, right| (only_left(left, None::<R>), right);
        self.join_as(Step::here("left_join"), Kind::Left, right, (left_key, right_key), output)
    }

    /// As [`join`](Self::join), and also each record of either side that has no match, with `None`. It always shuffles.
    #[track_caller]
    pub fn full_join<R: Data, K: Serialize>(
        &self,
        right: &Dataset<R>,
        left_key: impl Fn(&L) -> K + 'static,
        right_key: impl Fn(&R) -> K + 'static,
    ) -> Dataset<(Option<L>, Option<R>)> {
        self.join_as(Step::here("full_join"), Kind::Full, right, (left_key, right_key), |left, right| {
            (left, right)
        })
    }

    /// The records from here that have a match in `right`, once each.
    #[track_caller]
    pub fn semi_join<R: Data, K: Serialize>(
        &self,
        right: &Dataset<R>,
        left_key: impl Fn(&L) -> K + 'static,
        right_key: impl Fn(&R) -> K + 'static,
    ) -> Self {
        self.join_as(Step::here("semi_join"), Kind::Semi, right, (left_key, right_key), only_left)
    }

    /// The records from here that have no match in `right`. Those whose key is null are among them.
    #[track_caller]
    pub fn anti_join<R: Data, K: Serialize>(
        &self,
        right: &Dataset<R>,
        left_key: impl Fn(&L) -> K + 'static,
        right_key: impl Fn(&R) -> K + 'static,
    ) -> Self {
        self.join_as(Step::here("anti_join"), Kind::Anti, right, (left_key, right_key), only_left)
    }

    fn join_as<R: Data, K: Serialize, O: Data>(
        &self,
        step: &'static Step,
        kind: Kind,
        right: &Dataset<R>,
        keys: (impl Fn(&L) -> K + 'static, impl Fn(&R) -> K + 'static),
        output: impl Fn(Option<L>, Option<R>) -> O + Copy + 'static,
    ) -> Dataset<O> {
        let keys = (key_writer(step, keys.0), key_writer(step, keys.1));
        self.derive_with(right, step, move |left, right, planner| {
            let mut left = TypedSide::new(left, keys.0.clone(), kind, Which::Left, planner);
            let mut right = TypedSide::new(right, keys.1.clone(), kind, Which::Right, planner);
            match strategy::choose(kind, &mut left, &mut right, planner) {
                Strategy::Broadcast(Which::Right) => {
                    broadcast(kind, left, &right, planner, move |left, right| output(Some(left), right))
                }
                Strategy::Broadcast(Which::Left) => {
                    broadcast(kind, right, &left, planner, move |right, left| output(left, Some(right)))
                }
                Strategy::Shuffle { first } => shuffle(kind, first, left, right, planner, output),
            }
        })
    }
}

fn only_left<L, R>(left: Option<L>, _: Option<R>) -> L {
    left.expect("this kind of join gives the left side's records")
}

/// Which records a join gives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

/// One of a join's two sides.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Which {
    Left,
    Right,
}

impl Which {
    fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

impl Kind {
    /// Whether the side's records that have no match are in the output.
    fn keeps_unmatched(self, side: Which) -> bool {
        self == Self::Full || (side == Which::Left && matches!(self, Self::Left | Self::Anti))
    }

    /// Whether the join only tests for keys on the right side, and never needs that side's records.
    fn is_existence_join(self) -> bool {
        matches!(self, Self::Semi | Self::Anti)
    }

    /// Whether `side` may be broadcast. It may not if the join must know which of its records have a match, since no
    /// mapper sees all of the other side.
    fn can_broadcast(self, side: Which) -> bool {
        self == Self::Inner || (side == Which::Right && self != Self::Full)
    }
}

/// Adds the step that looks each record of `probe` up in `built`.
fn broadcast<P: Data, B: Data, O: 'static>(
    kind: Kind,
    probe: TypedSide<P>,
    built: &TypedSide<B>,
    planner: &mut Planner,
    output: impl Fn(P, Option<B>) -> O + Copy + 'static,
) -> Flow<O> {
    let stage = built.stage().expect("a side is measured before it is broadcast");
    let (size, (channels, key)) = (planner.size_of(stage), probe.into_channels());
    let channels = channels.into_iter().map(|mut channel| {
        channel.wiring.broadcasts.push(stage);
        channel.wiring.table_bytes += HashTable::bytes_for(size);
        channel.wiring.may_shrink |= kind != Kind::Left;
        channel.wiring.is_guess |= planner.is_guessing();
        let key = key.clone();
        channel.then(move |_: &Context, next| {
            let (table, mut scratch) = (HashTable::load(stage, size), Vec::new());
            forward(next, move |record: P, next: &mut Next<O>| {
                scratch.clear();
                key(&record, &mut scratch);
                let mut matches = table.values_of(&scratch);
                let mut value = match (matches.next(), kind) {
                    (Some(_), Kind::Semi) | (None, Kind::Left | Kind::Anti) => {
                        return next.push(output(record, None));
                    }
                    (Some(_), Kind::Anti) | (None, _) => return Ok(()),
                    (Some(first), _) => first,
                };
                // The last match takes the record itself, so a unique key needs no copy.
                for following in matches {
                    let matched = Values::read(std::mem::replace(&mut value, following))?;
                    next.push(output(record.clone(), Some(matched)))?;
                }
                next.push(output(record, Some(Values::read(value)?)))
            })
        })
    });
    Flow::Mapping(channels.collect())
}

/// Adds the stage that shuffles both sides. Each key's values from the side `first` reach the reducer first.
fn shuffle<L: Data, R: Data, O: 'static>(
    kind: Kind,
    first: Which,
    left: TypedSide<L>,
    right: TypedSide<R>,
    planner: &mut Planner,
    output: impl Fn(Option<L>, Option<R>) -> O + 'static,
) -> Flow<O> {
    let mut mappers = left.into_mappers(first, &[], planner);
    let taken: Vec<_> = mappers.iter().map(|mapper| mapper.wiring.origin.clone()).collect();
    mappers.extend(right.into_mappers(first, &taken, planner));
    let mut draft = planner.draft("", mappers, None);
    draft.description.secondary_sort = true;
    let reduce = move |context: &Context, mut next: Next<O>| {
        let mut emit = |left: Option<&[u8]>, right: Option<&[u8]>| {
            let (left, right) = (left.map(Values::read).transpose(), right.map(Values::read).transpose());
            next.push(output(left.or_fail(), right.or_fail())).or_fail();
        };
        Merge::new(kind, first, context.task.memory, &mut emit).run();
        next.finish().or_fail();
    };
    Flow::Reducing(draft, Box::new(reduce))
}

/// A hash of an encoded key, for tables and filters.
#[inline(always)]
fn hash(key: &[u8]) -> u64 {
    let (words, rest) = key.as_chunks();
    let start = words.iter().fold(key.len() as u64, |hash, &word| split_mix(hash ^ u64::from_le_bytes(word)));
    split_mix(start.rotate_right(8) ^ little_endian(rest))
}

/// Maps a hash to an index below `count`. It uses the upper 32 bits, and leaves the lower for tags and Bloom bits.
#[inline(always)]
fn place(hash: u64, count: usize) -> usize {
    (((hash >> 32) * count as u64) >> 32) as usize
}

/// Whether an encoded key is null, or holds a null.
#[inline]
fn has_null(key: &[u8]) -> bool {
    fn among_items(reader: &mut impl Reader) -> crate::codec::Result<bool> {
        while !reader.ended()? {
            let token = reader.token()?;
            if matches!(token, Token::Null) || (matches!(token, Token::Sequence(_)) && among_items(reader)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }
    key.contains(&0) && among_items(&mut Keys::reader(key)).or_fail()
}
