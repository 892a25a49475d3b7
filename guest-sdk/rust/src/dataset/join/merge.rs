//! The reducer of a shuffled join.
//!
//! For each key, the values of one side arrive first and are buffered. The other side's values then stream past them.
//! If the buffered values outgrow a block of memory, they are spilled to the worker's disk. The other side is then
//! gathered into blocks too, and each is paired with every spilled block: a block nested-loop join, in bounded memory.

use super::side::FIRST;
use super::{Kind, Which, has_null};
use crate::reduce::Cursor;
use crate::{bytes, host};

/// Takes an encoded record of the left side and one of the right, or one of them alone.
type Emit<'a> = &'a mut dyn FnMut(Option<&[u8]>, Option<&[u8]>);

/// Encoded records end to end, each after its length.
#[derive(Default)]
struct Block(Vec<u8>);

impl Block {
    fn push(&mut self, record: &[u8]) {
        bytes::append_after(&mut self.0, (record.len() as u32).to_le_bytes(), record);
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let record;
            (record, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            Some(record)
        })
    }
}

/// One key's values from the side that comes first.
#[derive(Default)]
struct Held {
    spilled_blocks: u32,
    latest: Block,
}

impl Held {
    fn is_empty(&self) -> bool {
        self.spilled_blocks == 0 && self.latest.0.is_empty()
    }

    fn push(&mut self, record: &[u8], block_bytes: usize) {
        self.latest.push(record);
        if self.latest.0.len() >= block_bytes {
            host::write_block(&self.latest.0);
            self.spilled_blocks += 1;
            self.latest.0.clear();
        }
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8])) {
        (0..self.spilled_blocks).for_each(|index| Block(host::read_block(index)).iter().for_each(&mut visit));
        self.latest.iter().for_each(visit);
    }

    fn clear(&mut self) {
        if std::mem::take(&mut self.spilled_blocks) > 0 {
            host::clear_blocks();
        }
        self.latest.0.clear();
    }
}

/// A reduce task of a join.
pub struct Merge<'a> {
    kind: Kind,
    first: Which,
    block_bytes: usize,
    emit: Emit<'a>,
}

impl<'a> Merge<'a> {
    pub fn new(kind: Kind, first: Which, memory: u64, emit: Emit<'a>) -> Self {
        Self { kind, first, block_bytes: (memory / 32).min(64 << 20) as usize, emit }
    }

    pub fn run(mut self) {
        let (mut cursor, mut held, mut gathered) = (Cursor::new(), Held::default(), Block::default());
        while cursor.next_group() {
            // In any other kind of join, one side has dropped its null keys.
            let matches_nothing = self.kind == Kind::Full && has_null(cursor.key());
            let mut was_matched = false;
            while let Some((order, value)) = cursor.next_ordered() {
                match (order == FIRST, matches_nothing) {
                    (true, true) => self.unmatched(self.first, value),
                    (true, false) if self.kind.is_existence_join() && !held.is_empty() => {}
                    (true, false) => held.push(value, self.block_bytes),
                    (false, _) if held.is_empty() => self.unmatched(self.first.other(), value),
                    (false, _) => {
                        was_matched = true;
                        self.matched(&held, value, &mut gathered);
                    }
                }
            }
            self.pair_up(&held, &mut gathered);
            if !was_matched && self.kind.keeps_unmatched(self.first) {
                held.for_each(|value| self.unmatched(self.first, value));
            }
            held.clear();
        }
    }

    /// Takes a value of the second side, whose key the first side has too.
    fn matched(&mut self, held: &Held, value: &[u8], gathered: &mut Block) {
        match self.kind {
            Kind::Anti => {}
            Kind::Semi => (self.emit)(Some(value), None),
            _ if held.spilled_blocks == 0 => held.for_each(|first| self.pair(first, value)),
            _ => {
                gathered.push(value);
                if gathered.0.len() >= self.block_bytes {
                    self.pair_up(held, gathered);
                }
            }
        }
    }

    /// Pairs each of the gathered values with each of the held ones.
    fn pair_up(&mut self, held: &Held, gathered: &mut Block) {
        if !gathered.0.is_empty() {
            held.for_each(|first| gathered.iter().for_each(|second| self.pair(first, second)));
            gathered.0.clear();
        }
    }

    fn pair(&mut self, first: &[u8], second: &[u8]) {
        let (left, right) = if self.first == Which::Left { (first, second) } else { (second, first) };
        (self.emit)(Some(left), Some(right));
    }

    fn unmatched(&mut self, side: Which, value: &[u8]) {
        if self.kind.keeps_unmatched(side) {
            (self.emit)((side == Which::Left).then_some(value), (side == Which::Right).then_some(value));
        }
    }
}
