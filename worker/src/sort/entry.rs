//! What is sorted in a pair's stead.
//!
//! An entry is one 128-bit number: a window of 11 bytes onto the partition and key, how many bytes
//! the key has left, and the pair's offset. Sorting the numbers touches no pair. Entries that tie
//! slide their windows on and sort again, so a long shared prefix is read once and never compared.

use std::ops::Range;

use shufflebox_storage::short::prefix;

use super::pair::Layout;
use super::prefetch::prefetch;

pub type Entry = [u8; 16];

pub const WINDOW: usize = 11;

/// Zero padding makes `a` and `a\0` look alike, so the bytes left break that tie.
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

/// Asks for the pair of an entry that is some way into `entries`.
#[inline]
pub fn look_ahead(pairs: &[u8], entries: &[Entry]) {
    if let Some(entry) = entries.get(24) {
        prefetch(pairs, offset(entry));
    }
}

/// Which bytes of a pair an entry's window is on.
#[derive(Clone, Copy)]
struct Window {
    on_order_key: bool,
    depth: usize,
    width: usize,
}

pub struct Ties<'a> {
    pairs: &'a [u8],
    first: Window,
    has_order_keys: bool,
    /// Sorted entries whose ties are still to be settled. A stack of our own, because a guest chooses
    /// how deep keys tie.
    unsettled: Vec<(Range<usize>, Window)>,
}

impl<'a> Ties<'a> {
    pub fn new(pairs: &'a [u8], first_width: usize, has_order_keys: bool) -> Self {
        let first = Window { on_order_key: false, depth: 0, width: first_width };
        Self { pairs, first, has_order_keys, unsettled: Vec::new() }
    }

    /// Puts the first entry and those that tie with it in their final order, and says how many they are.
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
            look_ahead(self.pairs, &entries[index..]);
            let at = offset(&entries[index]);
            let pair = Layout::read(self.pairs, at).expect("an entry points at a pair").pair(self.pairs);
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
