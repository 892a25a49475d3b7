//! The sort buffer: pairs fill it from the front, and an entry for each from the back.
//!
//! An entry is one 128-bit number: a window of 11 bytes onto the partition and key, how many bytes
//! the key has left, and the pair's offset. Sorting the numbers touches no pair. Entries that tie
//! slide their windows on and sort again, so a long shared prefix is read once and never compared.

use std::ops::Range;

use memmap2::MmapMut;
use shufflebox_protocol::failure::{FailureKind, Fallible};

use super::pair::{Cursor, Layout, Pair, prefix};

type Entry = [u8; 16];

const WINDOW: usize = 11;

/// Offsets must fit in 32 bits.
const MAX_BYTES: usize = u32::MAX as usize / size_of::<Entry>() * size_of::<Entry>();

pub struct Buffer {
    memory: MmapMut,
    /// It is full at this many bytes, though one pair alone may take more.
    budget: usize,
    pairs_end: usize,
    entries_start: usize,
    counts: Vec<u32>,
    partition_bytes: usize,
}

/// Entries whose windows are sorted, and whose ties are still to be settled.
struct Pass {
    entries: Range<usize>,
    on_order_key: bool,
    depth: usize,
    width: usize,
}

impl Buffer {
    pub fn new(budget: usize, largest_pair: usize, partitions: u32) -> Fallible<Self> {
        let needed = largest_pair + Pair::MAX_OVERHEAD + size_of::<Entry>();
        let capacity = budget.max(needed).next_multiple_of(size_of::<Entry>()).min(MAX_BYTES);
        let memory = MmapMut::map_anon(capacity).map_err(|error| {
            FailureKind::Internal.because(format_args!("the worker has no memory for a sort buffer: {error}"))
        })?;
        // Pairs are gathered in random order, which small pages make a TLB miss each.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self {
            memory,
            budget: budget.min(capacity),
            pairs_end: 0,
            entries_start: capacity,
            counts: vec![0; partitions as usize],
            partition_bytes: (u32::BITS - (partitions - 1).leading_zeros()).div_ceil(8) as usize,
        })
    }

    pub fn len(&self) -> usize {
        (self.memory.len() - self.entries_start) / size_of::<Entry>()
    }

    #[inline]
    pub fn has_room_for(&self, pair: Pair) -> bool {
        let used = self.pairs_end + self.memory.len() - self.entries_start;
        used == 0 || used + pair.size() + Pair::MAX_OVERHEAD + size_of::<Entry>() <= self.budget
    }

    #[inline]
    pub fn push(&mut self, partition: u32, pair: Pair) {
        let shift = 8 * self.partition_bytes as u32;
        let window = u128::from(partition).unbounded_shl(128 - shift) | prefix(pair.key) >> shift;
        let entry = entry(window, WINDOW - self.partition_bytes, pair.key.len(), self.pairs_end);
        self.pairs_end = pair.store(&mut self.memory, self.pairs_end);
        self.entries_start -= size_of::<Entry>();
        self.memory[self.entries_start..][..size_of::<Entry>()].copy_from_slice(&entry);
        self.counts[partition as usize] += 1;
    }

    pub fn clear(&mut self) {
        (self.pairs_end, self.entries_start) = (0, self.memory.len());
        self.counts.fill(0);
    }

    /// Sorts, and returns each partition's pairs.
    pub fn sorted(&mut self, has_order_keys: bool) -> impl Iterator<Item = BufferCursor<'_>> {
        let (pairs, entries) = self.memory.split_at_mut(self.entries_start);
        let (pairs, entries) = (&*pairs, entries.as_chunks_mut().0);
        sort(pairs, entries, WINDOW - self.partition_bytes, has_order_keys);
        let mut rest = &*entries;
        self.counts.iter().map(move |&count| {
            let entries;
            (entries, rest) = rest.split_at(count as usize);
            BufferCursor { pairs, entries }
        })
    }
}

fn sort(pairs: &[u8], entries: &mut [Entry], first_width: usize, has_order_keys: bool) {
    entries.sort_unstable_by_key(number);
    // A stack of our own, because a guest chooses how deep keys tie.
    let mut passes =
        vec![Pass { entries: 0..entries.len(), on_order_key: false, depth: 0, width: first_width }];
    while let Some(pass) = passes.last_mut() {
        let Some(tied) = next_tie(entries, &mut pass.entries) else {
            passes.pop();
            continue;
        };
        let (on_order_key, depth) = if bytes_left(&entries[tied.start]) > pass.width {
            (pass.on_order_key, pass.depth + pass.width)
        } else if has_order_keys && !pass.on_order_key {
            (true, 0)
        } else {
            continue;
        };
        if pass.entries.is_empty() {
            passes.pop();
        }
        for index in tied.clone() {
            prefetch(pairs, entries.get(index + LOOK_AHEAD));
            let pair = pair_of(pairs, &entries[index]);
            let rest = &if on_order_key { pair.order } else { pair.key }[depth..];
            entries[index] = entry(prefix(rest), WINDOW, rest.len(), offset(&entries[index]));
        }
        entries[tied.clone()].sort_unstable_by_key(number);
        passes.push(Pass { entries: tied, on_order_key, depth, width: WINDOW });
    }
}

/// Takes from the front of `range` up to the end of its first stretch of equal windows.
fn next_tie(entries: &[Entry], range: &mut Range<usize>) -> Option<Range<usize>> {
    let same = |a: &Entry, b: &Entry| number(a) >> 32 == number(b) >> 32;
    entries[range.clone()].chunk_by(same).find_map(|stretch| {
        range.start += stretch.len();
        (stretch.len() > 1).then(|| range.start - stretch.len()..range.start)
    })
}

/// Zero padding makes `a` and `a\0` look alike, so the bytes left break that tie.
#[inline]
fn entry(window: u128, width: usize, bytes_left: usize, offset: usize) -> Entry {
    (window >> 40 << 40 | (bytes_left.min(width + 1) as u128) << 32 | offset as u128).to_ne_bytes()
}

#[inline]
fn number(entry: &Entry) -> u128 {
    u128::from_ne_bytes(*entry)
}

fn bytes_left(entry: &Entry) -> usize {
    usize::from((number(entry) >> 32) as u8)
}

#[inline]
fn offset(entry: &Entry) -> usize {
    number(entry) as u32 as usize
}

#[inline]
fn pair_of<'a>(pairs: &'a [u8], entry: &Entry) -> Pair<'a> {
    Layout::read(pairs, offset(entry)).expect("an entry points at a pair that `push` stored").pair(pairs)
}

const LOOK_AHEAD: usize = 12;

#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(pairs: &[u8], entry: Option<&Entry>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(entry) = entry {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        for line in [0, 64] {
            // SAFETY: a prefetch is a hint that faults on no address, and every x86-64 has SSE.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(pairs.as_ptr().wrapping_add(offset(entry) + line).cast()) };
        }
    }
}

pub struct BufferCursor<'a> {
    pairs: &'a [u8],
    entries: &'a [Entry],
}

impl Cursor for BufferCursor<'_> {
    #[inline]
    fn current(&self) -> Option<Pair<'_>> {
        self.entries.first().map(|entry| pair_of(self.pairs, entry))
    }

    #[inline]
    fn advance(&mut self) -> Fallible<()> {
        prefetch(self.pairs, self.entries.get(LOOK_AHEAD));
        self.entries = &self.entries[1..];
        Ok(())
    }
}
