//! Sort entries: a 128-bit number for each pair, so that sorting compares integers and never moves a pair.
//!
//! ```text
//!  127                                       40 39        32 31            0
//! | window: the partition, then the key's bytes | bytes left | pair's offset |
//! ```
//!
//! - The window has 11 bytes, padded with zeros. The partition takes 0 to 4 of them.
//! - `bytes left` counts the key's bytes from the window's start, up to one more than the window holds. It puts `a`
//!   before `a\0`, and says whether the key goes on past the window.
//! - Offsets rise as pairs are added, so the sort is stable.
//!
//! Entries tie if all but their offsets are equal. Such entries slide their windows on to the next 11 bytes of the key,
//! or at its end to the order key, and are sorted again. So a long shared prefix is read once for each pair, and not
//! once for each comparison.

use std::ops::Range;

use shufflebox_storage::small_bytes::prefix;

use super::pair::PairPosition;
use super::prefetch::{Cache, prefetch};

/// An entry as it lies in the buffer: its number, in the machine's byte order.
pub type Entry = [u8; 16];

/// The width of an entry's window, in bytes.
pub const WINDOW: usize = 11;

/// Packs an entry. The top 11 bytes of `window` are kept, of which `width` are from the key.
#[inline]
pub fn entry(window: u128, width: usize, bytes_left: usize, offset: usize) -> Entry {
    (window >> 40 << 40 | (bytes_left.min(width + 1) as u128) << 32 | offset as u128).to_ne_bytes()
}

#[inline]
pub fn number(entry: &Entry) -> u128 {
    u128::from_ne_bytes(*entry)
}

#[inline]
pub fn offset(entry: &Entry) -> usize {
    number(entry) as u32 as usize
}

#[inline]
fn bytes_left(entry: &Entry) -> usize {
    usize::from((number(entry) >> 32) as u8)
}

#[inline]
fn tie(a: &Entry, b: &Entry) -> bool {
    number(a) >> 32 == number(b) >> 32
}

/// The stored pairs that entries point at.
#[derive(Clone, Copy)]
pub struct Pairs<'a> {
    pub bytes: &'a [u8],
    /// How much to prefetch for a pair, since an entry has no room for its length.
    pub mean_length: usize,
}

impl Pairs<'_> {
    /// Prefetches the pair of an entry that will soon be needed.
    #[inline]
    pub fn look_ahead(self, entries: &[Entry]) {
        if let Some(entry) = entries.get(32) {
            prefetch(Cache::Second, self.bytes, offset(entry), self.mean_length);
        }
    }
}

/// Which bytes of a pair an entry's window is on.
#[derive(Clone, Copy)]
struct Window {
    on_order_key: bool,
    depth: usize,
    width: usize,
}

/// Puts entries whose first windows tie into their final order.
pub struct TieBreaker<'a> {
    pairs: Pairs<'a>,
    first: Window,
    has_order_keys: bool,
    /// Ranges of sorted entries that may still hold ties, each with the window that it was sorted on. This replaces
    /// recursion, which a guest could make overflow the stack with long shared prefixes.
    unsettled: Vec<(Range<usize>, Window)>,
}

impl<'a> TieBreaker<'a> {
    pub fn new(pairs: Pairs<'a>, first_width: usize, has_order_keys: bool) -> Self {
        let first = Window { on_order_key: false, depth: 0, width: first_width };
        Self { pairs, first, has_order_keys, unsettled: Vec::new() }
    }

    /// Puts the first entry and those that tie with it in their final order, and returns their count.
    #[inline(always)]
    pub fn settle_first(&mut self, entries: &mut [Entry]) -> usize {
        let tied = entries.chunk_by(tie).next().map_or(0, <[Entry]>::len);
        if tied > 1 {
            self.settle(&mut entries[..tied]);
        }
        tied
    }

    fn settle(&mut self, entries: &mut [Entry]) {
        self.slide(entries, 0..entries.len(), self.first);
        while let Some((range, window)) = self.unsettled.pop() {
            let Some(tied) = first_tie(entries, range.clone()) else { continue };
            if tied.end < range.end {
                self.unsettled.push((tied.end..range.end, window));
            }
            self.slide(entries, tied, window);
        }
    }

    /// Sorts entries that tie on `window` by what follows it.
    #[inline(always)]
    fn slide(&mut self, entries: &mut [Entry], tied: Range<usize>, window: Window) {
        let entries = &mut entries[tied.clone()];
        let (on_order_key, depth) = if bytes_left(&entries[0]) > window.width {
            (window.on_order_key, window.depth + window.width)
        } else if self.has_order_keys && !window.on_order_key {
            (true, 0)
        } else {
            return;
        };
        let mut longest = 0;
        for index in 0..entries.len() {
            self.pairs.look_ahead(&entries[index..]);
            let (bytes, at) = (self.pairs.bytes, offset(&entries[index]));
            let pair = PairPosition::read(bytes, at).expect("an entry points at a pair").pair(bytes);
            let rest = &if on_order_key { pair.order } else { pair.key }[depth..];
            entries[index] = entry(prefix(rest), WINDOW, rest.len(), at);
            longest = rest.len().max(longest);
        }
        entries.sort_unstable_by_key(number);
        if longest > WINDOW || (self.has_order_keys && !on_order_key) {
            self.unsettled.push((tied, Window { on_order_key, depth, width: WINDOW }));
        }
    }
}

fn first_tie(entries: &[Entry], range: Range<usize>) -> Option<Range<usize>> {
    let mut end = range.start;
    entries[range].chunk_by(tie).find_map(|stretch| {
        end += stretch.len();
        (stretch.len() > 1).then(|| end - stretch.len()..end)
    })
}
