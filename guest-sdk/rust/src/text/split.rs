//! Words and fields.

use super::Text;
use crate::Result;
use crate::scan::{self, SPAN};

/// The words of some text. See [`Text::words`].
#[derive(Clone)]
pub struct Words<'a> {
    text: &'a [u8],
    window: Window,
}

/// The words that start within 64 bytes of a text.
#[derive(Clone, Copy, Default)]
struct Window {
    start: usize,
    /// Where the next window starts, which is never within a word.
    end: usize,
    /// A bit for the first byte of each word that is still to come.
    word_starts: u64,
    /// A bit for the byte after each of those words. A word with no such bit ends at `end`.
    word_ends: u64,
}

impl Window {
    /// The first window from `start` that has a word, if any. It is out of line to keep the caller's loop small.
    #[inline(never)]
    fn from(text: &[u8], mut start: usize) -> Self {
        let mut spaces = scan::spaces(text, start);
        while spaces == u64::MAX && start + 64 < text.len() {
            start += 64;
            spaces = scan::spaces(text, start);
        }
        let after_space = spaces << 1 | 1;
        let (word_starts, word_ends) = (!spaces & after_space, spaces & !after_space);
        if word_ends == 0 {
            return Self { start, end: Self::end_of_word(text, start + 64), word_starts, word_ends };
        }
        // A word that is cut off is left to the next window.
        let length = 64 - spaces.leading_zeros() as usize;
        Self { start, end: start + length, word_starts: word_starts & scan::low_bits(length), word_ends }
    }

    #[cold]
    fn end_of_word(text: &[u8], mut at: usize) -> usize {
        loop {
            match scan::spaces(text, at) {
                0 => at += 64,
                spaces => return at + spaces.trailing_zeros() as usize,
            }
        }
    }
}

impl<'a> Words<'a> {
    #[inline(always)]
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, window: Window::default() }
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a Text;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a Text> {
        if self.window.word_starts == 0 {
            if self.window.end >= self.text.len() {
                return None;
            }
            self.window = Window::from(self.text, self.window.end);
            if self.window.word_starts == 0 {
                return None;
            }
        }
        let Window { start, end, word_starts, word_ends } = &mut self.window;
        let first = *start + word_starts.trailing_zeros() as usize;
        let after = if *word_ends == 0 { *end } else { *start + word_ends.trailing_zeros() as usize };
        *word_starts &= *word_starts - 1;
        *word_ends &= word_ends.wrapping_sub(1);
        // SAFETY: all that is past the text counts as white space, so a word starts and ends within it.
        Some(Text::new(unsafe { self.text.get_unchecked(first..after) }))
    }
}

/// The fields of some text, from either end. See [`Text::fields`].
#[derive(Clone)]
pub struct Fields<'a> {
    text: &'a [u8],
    separator: u8,
    start: usize,
    /// One past the end of the last field that is left, as if a separator followed it.
    limit: usize,
    /// What has been scanned from each end. One scan mostly finds several fields.
    front: Separators,
    back: Separators,
}

/// The separators that are still to come in the latest [`SPAN`] bytes that were scanned.
#[derive(Clone, Copy)]
struct Separators {
    /// Where the next scan continues: the end of the scanned bytes going forwards, or their start going backwards.
    edge: usize,
    bits: u32,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn new(text: &'a [u8], separator: u8) -> Self {
        let [front, back] = [0, text.len()].map(|edge| Separators { edge, bits: 0 });
        Self { text, separator, start: 0, limit: text.len() + 1, front, back }
    }

    /// The fields as an array, or an error if there are more or fewer.
    ///
    /// ```
    /// let [name, age] = shufflebox::Text::new("Ada\t36").fields().exactly()?;
    /// assert_eq!((name.to_str()?, age.parse()?), ("Ada", 36));
    /// # shufflebox::Result::Ok(())
    /// ```
    #[inline]
    pub fn exactly<const N: usize>(self) -> Result<[&'a Text; N]> {
        // In a short line, one scan finds every separator, and no branch depends on where they are.
        if let Some(text) = self.text.get(self.start..self.limit.wrapping_sub(1)).filter(|it| it.len() < 64) {
            let (mut ends, mut start) = (scan::places(text, self.separator) | 1 << text.len(), 0);
            if ends.count_ones() as usize == N {
                return Ok(std::array::from_fn(|_| {
                    let end = ends.trailing_zeros() as usize;
                    ends &= ends - 1;
                    Text::new(&text[std::mem::replace(&mut start, end + 1)..end])
                }));
            }
        }
        self.exactly_in_turn()
    }

    #[inline]
    fn exactly_in_turn<const N: usize>(mut self) -> Result<[&'a Text; N]> {
        let mut fields = [Text::new(""); N];
        for (found, field) in fields.iter_mut().enumerate() {
            *field = self.next().ok_or_else(|| wrong_count(N, found))?;
        }
        if self.start < self.limit { Err(wrong_count(N, N + self.count())) } else { Ok(fields) }
    }
}

#[cold]
fn wrong_count(expected: usize, found: usize) -> crate::Error {
    format!("expected {expected} fields, found {found}").into()
}

impl<'a> Iterator for Fields<'a> {
    type Item = &'a Text;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a Text> {
        if self.start >= self.limit {
            return None;
        }
        let Separators { edge, bits } = &mut self.front;
        while *bits == 0 && *edge < self.text.len() {
            (*bits, *edge) = (scan::places_in_span(self.text, *edge, self.separator), *edge + SPAN);
        }
        let end = if *bits == 0 { self.text.len() } else { *edge - SPAN + bits.trailing_zeros() as usize };
        *bits &= bits.wrapping_sub(1);
        let start = std::mem::replace(&mut self.start, end + 1);
        Some(Text::new(&self.text[start..end]))
    }
}

impl DoubleEndedIterator for Fields<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        if self.start >= self.limit {
            return None;
        }
        let end = self.limit - 1;
        let Separators { edge, bits } = &mut self.back;
        while *bits == 0 && *edge > 0 {
            let length = SPAN.min(*edge);
            *edge -= length;
            *bits = scan::places_in_span(self.text, *edge, self.separator) & scan::low_bits(length) as u32;
        }
        self.limit = bits.checked_ilog2().map_or(0, |last| {
            *bits ^= 1 << last;
            *edge + last as usize + 1
        });
        Some(Text::new(&self.text[self.limit..end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> impl Iterator<Item = Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..4000).map(move |round| {
            let letters = random.usize(1..60);
            let byte = |_| {
                if random.usize(..letters) == 0 {
                    b" \t\n\x0b\x0c\r\0"[random.usize(..7)]
                } else {
                    random.u8(..)
                }
            };
            (0..round % 200).map(byte).collect()
        })
    }

    #[test]
    fn words_are_those_of_a_plain_split() {
        for text in samples() {
            let plain = text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)).filter(|word| !word.is_empty());
            assert!(Text::new(&text).words().map(Text::as_bytes).eq(plain), "{:?}", Text::new(&text));
        }
    }

    #[test]
    fn fields_are_those_of_a_plain_split_from_either_end() {
        let mut random = fastrand::Rng::with_seed(2);
        for (text, separator) in samples().zip([b'\t', 0, b' '].into_iter().cycle()) {
            let (mut ours, mut plain) =
                (Text::new(&text).split(separator), text.split(|&byte| byte == separator));
            loop {
                let (field, expected) = if random.bool() {
                    (ours.next(), plain.next())
                } else {
                    (ours.next_back(), plain.next_back())
                };
                assert_eq!(field, expected.map(Text::new), "{:?}", Text::new(&text));
                if field.is_none() {
                    break;
                }
            }
        }
    }

    #[test]
    fn an_exact_number_of_fields_is_what_is_left_of_a_plain_split() {
        for (text, separator) in samples().zip([b'\t', 0, b' '].into_iter().cycle()) {
            let plain: Vec<_> = text.split(|&byte| byte == separator).map(Text::new).collect();
            let mut ours = Text::new(&text).split(separator);
            assert_eq!(ours.clone().exactly::<2>().ok(), plain[..].try_into().ok());
            ours.next_back();
            assert_eq!(ours.clone().exactly::<1>().ok(), plain[..plain.len() - 1].try_into().ok());
            ours.next();
            let middle = plain.get(1..plain.len() - 1).unwrap_or_default();
            assert_eq!(ours.exactly::<1>().ok(), middle.try_into().ok());
        }
    }

    #[test]
    fn a_wrong_number_of_fields_is_an_error() {
        let error = |text| Text::new(text).fields().exactly::<2>().unwrap_err().to_string();
        assert_eq!(error("a"), "expected 2 fields, found 1");
        assert_eq!(error("a\tb\t\t"), "expected 2 fields, found 4");
    }
}
