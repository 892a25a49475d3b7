//! One column of a batch of rows, laid out as Arrow would, and as `wit/tables/tables.wit` hands it to a guest.
//!
//! ```text
//! ints:   7  null  9        validity: 1 0 1     data: | 7 | 0 | 9 |, 8 bytes each
//! texts:  "to"  "be"        validity: empty     data: t o b e       ends: 2 4
//! ```

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::BinaryColumn;
use crate::encoding::value::{NIL, Token, write_decimal};
use crate::small_bytes;

/// What an array's values are. Numbers are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// A byte that is 0 or 1.
    Bool,
    /// An `i64`.
    Int,
    /// An `f64`.
    Float,
    /// An `i128`, which is the number times `10^scale`.
    Decimal {
        /// How many digits come after the point.
        scale: u8,
    },
    /// An `i32` of days since 1970.
    Date,
    /// An `i64` of seconds since 1970, and a `u32` of nanoseconds. A single 64-bit number cannot cover both the range
    /// and the precision of the timestamps in files.
    Timestamp,
    /// UTF-8 that has been checked.
    Text,
    /// Any bytes.
    Bytes,
    /// MessagePack, with nil for a null. Used for nested types, `any`, and an integer column in which some value needs
    /// more than 64 bits.
    Encoded,
}

impl Layout {
    /// The size of each value, or None if they differ in size.
    #[inline]
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Bool => Some(1),
            Self::Date => Some(4),
            Self::Int | Self::Float => Some(8),
            Self::Timestamp => Some(12),
            Self::Decimal { .. } => Some(16),
            Self::Text | Self::Bytes | Self::Encoded => None,
        }
    }
}

/// One row's value in an [`Array`].
#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    /// A null, or a value of any layout but the two below.
    Scalar(Token<'a>),
    /// The number `unscaled / 10^scale`.
    Decimal {
        /// The number's digits.
        unscaled: i128,
        /// How many of them come after the point.
        scale: u8,
    },
    /// One MessagePack value.
    Encoded(&'a [u8]),
}

/// A column's values for consecutive rows. A null takes up a place, with a value that is zero, empty or nil.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    /// The column's name.
    pub name: String,
    /// What the values are.
    pub layout: Layout,
    /// The values. If the layout has a [width](Layout::width), `ends` is unused. A writer appends non-null values here
    /// directly.
    pub values: BinaryColumn,
    /// A bit for each row, lowest first, which is 0 for a null. The bitmap stops after the last null, so it is empty in
    /// a column without nulls. Its unused bits are 1.
    #[serde(with = "serde_bytes")]
    validity: Vec<u8>,
}

impl Array {
    /// An array with no values.
    pub fn new(name: &str, layout: Layout) -> Self {
        Self { name: name.into(), layout, values: BinaryColumn::default(), validity: Vec::new() }
    }

    /// How many values it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.width().map_or(self.values.len(), |width| self.values.data.len() / width)
    }

    /// Whether it has no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory the values take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.values.data.len() + size_of_val(&self.values.ends[..])
    }

    /// Whether a row is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.validity.get(row / 8).is_some_and(|bits| bits >> (row % 8) & 1 == 0)
    }

    /// Whether any row is null.
    pub fn has_nulls(&self) -> bool {
        self.validity.iter().any(|&bits| bits != u8::MAX)
    }

    /// The validity bitmap as Arrow has it: with a bit for every row, or empty if no row is null.
    pub fn validity(&self) -> Vec<u8> {
        let mut bitmap = self.validity.clone();
        bitmap.resize(if self.has_nulls() { self.len().div_ceil(8) } else { 0 }, u8::MAX);
        bitmap
    }

    /// Adds a null.
    pub fn push_null(&mut self) {
        let row = self.len();
        match self.layout.width() {
            Some(width) => self.values.data.resize((row + 1) * width, 0),
            None if self.layout == Layout::Encoded => self.values.push(&[NIL]),
            None => self.values.end_item(),
        }
        self.mark_null(row);
    }

    /// Marks a row as null. The row must already hold a null's placeholder value: zero, empty or nil.
    #[inline]
    pub fn mark_null(&mut self, row: usize) {
        if self.validity.len() <= row / 8 {
            self.validity.resize(row / 8 + 1, u8::MAX);
        }
        self.validity[row / 8] &= !(1 << (row % 8));
    }

    /// Keeps the first `len` values.
    pub fn truncate(&mut self, len: usize) {
        match self.layout.width() {
            Some(width) => self.values.data.truncate(len * width),
            None => self.values.truncate(len),
        }
        self.validity.truncate(len.div_ceil(8));
        if let Some(last) = self.validity.get_mut(len / 8) {
            *last |= u8::MAX << (len % 8);
        }
    }

    /// Adds some rows of an array that has the same layout.
    pub fn extend_from(&mut self, other: &Self, rows: Range<usize>) {
        assert_eq!(self.layout, other.layout, "arrays of different layouts cannot be joined");
        let first = self.len();
        match self.layout.width() {
            Some(width) => self.values.data.extend(&other.values.data[rows.start * width..rows.end * width]),
            None => self.values.extend_from(&other.values, rows.clone()),
        }
        for row in rows.start..rows.end.min(8 * other.validity.len()) {
            if other.is_null(row) {
                self.mark_null(first + row - rows.start);
            }
        }
    }

    /// A copy of these ranges of rows.
    pub fn select(&self, runs: &[Range<usize>]) -> Self {
        let mut selected = Self::new(&self.name, self.layout);
        runs.iter().for_each(|rows| selected.extend_from(self, rows.clone()));
        selected
    }

    /// Keeps only these rows, which are in rising order.
    pub fn keep(&mut self, rows: &[usize]) {
        /// With a constant width, each value moves in one instruction.
        fn gather<const N: usize>(data: &mut Vec<u8>, rows: &[usize]) {
            let values = data.as_chunks_mut::<N>().0;
            rows.iter().enumerate().for_each(|(to, &from)| values[to] = values[from]);
            data.truncate(N * rows.len());
        }
        let nulls: Vec<_> = match self.has_nulls() {
            true => (0..rows.len()).filter(|&index| self.is_null(rows[index])).collect(),
            false => Vec::new(),
        };
        self.validity.clear();
        nulls.into_iter().for_each(|row| self.mark_null(row));
        let data = &mut self.values.data;
        match self.layout {
            Layout::Bool => gather::<1>(data, rows),
            Layout::Date => gather::<4>(data, rows),
            Layout::Int | Layout::Float => gather::<8>(data, rows),
            Layout::Timestamp => gather::<12>(data, rows),
            Layout::Decimal { .. } => gather::<16>(data, rows),
            Layout::Text | Layout::Bytes | Layout::Encoded => self.values.keep(rows),
        }
    }

    /// The bytes of one value, in a layout whose width is `N`.
    #[inline]
    pub fn fixed<const N: usize>(&self, row: usize) -> [u8; N] {
        debug_assert_eq!(self.layout.width(), Some(N));
        self.values.data.as_chunks().0[row]
    }

    /// One row's value.
    #[inline(always)]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        Cell::Scalar(match self.layout {
            _ if self.is_null(row) => Token::Null,
            Layout::Bool => Token::Bool(self.fixed(row) != [0]),
            Layout::Int => Token::Int(i64::from_le_bytes(self.fixed(row)).into()),
            Layout::Float => Token::Float(f64::from_le_bytes(self.fixed(row))),
            Layout::Decimal { scale } => {
                return Cell::Decimal { unscaled: i128::from_le_bytes(self.fixed(row)), scale };
            }
            Layout::Date => Token::Date(i32::from_le_bytes(self.fixed(row))),
            Layout::Timestamp => {
                let (seconds, nanos) = timestamp_parts(self.fixed(row));
                Token::Timestamp { seconds, nanos }
            }
            Layout::Text => Token::Text(self.values.get(row)),
            Layout::Bytes => Token::Bytes(self.values.get(row)),
            Layout::Encoded => return Cell::Encoded(self.values.get(row)),
        })
    }

    /// Appends one row's value as MessagePack.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self.cell(row) {
            Cell::Scalar(token) => token.write(out),
            Cell::Decimal { unscaled, scale } => write_decimal(unscaled, scale, out),
            Cell::Encoded(value) => small_bytes::append(value, out),
        }
    }
}

/// Encodes seconds and nanoseconds as a value of [`Layout::Timestamp`].
#[inline]
pub fn timestamp_bytes(seconds: i64, nanos: u32) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&seconds.to_le_bytes());
    bytes[8..].copy_from_slice(&nanos.to_le_bytes());
    bytes
}

/// The seconds and nanoseconds of a value of [`Layout::Timestamp`].
#[inline]
pub fn timestamp_parts(bytes: [u8; 12]) -> (i64, u32) {
    let [seconds @ .., a, b, c, d] = bytes;
    (i64::from_le_bytes(seconds), u32::from_le_bytes([a, b, c, d]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a text or a date made from its number, or null.
    fn push(array: &mut Array, row: Option<u8>) {
        match (row, array.layout) {
            (None, _) => array.push_null(),
            (Some(number), Layout::Date) => array.values.data.extend(i32::from(number).to_le_bytes()),
            (Some(number), _) => array.values.push(&vec![b'a'; (number % 5).into()]),
        }
    }

    #[test]
    fn an_array_that_is_cut_and_joined_equals_one_built_from_its_rows() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let layout = if random.bool() { Layout::Date } else { Layout::Text };
            let (mut array, mut rows) = (Array::new("a", layout), Vec::new());
            for _ in 0..random.usize(1..60) {
                let (start, end) =
                    (random.usize(..=rows.len() / 2), random.usize(rows.len() / 2..=rows.len()));
                match random.u8(..10) {
                    0 => (rows.truncate(end), array.truncate(end)).0,
                    1 => {
                        rows = [&rows[..start], &rows[end..]].concat();
                        array = array.select(&[0..start, end..array.len()]);
                    }
                    kind => {
                        rows.push((kind > 3).then(|| random.u8(..)));
                        push(&mut array, rows[rows.len() - 1]);
                    }
                }
            }
            let mut expected = Array::new("a", layout);
            rows.iter().for_each(|&row| push(&mut expected, row));
            assert_eq!(
                (&array.values, array.validity()),
                (&expected.values, expected.validity()),
                "seed {seed}"
            );
            assert!(rows.iter().enumerate().all(|(index, row)| array.is_null(index) == row.is_none()));
        }
    }
}
