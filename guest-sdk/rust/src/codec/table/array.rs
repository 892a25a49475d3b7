//! Reading any value of an array, as the tokens that keys and values are made of.

use crate::codec::de::Deserializer;
use crate::codec::value::ValueReader;
use crate::codec::{NANOS_PER_SECOND, Reader, Result, Special, Token};
use crate::host::{Array, Layout};

impl Array {
    #[inline(always)]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.validity.get(row / 8).is_some_and(|bits| bits >> (row % 8) & 1 == 0)
    }

    fn fixed<const N: usize>(&self, row: usize) -> [u8; N] {
        self.values.data.as_chunks().0[row]
    }

    /// A deserializer of one row's value.
    pub(super) fn cell(&self, row: usize) -> Deserializer<CellReader<'_>> {
        scalar(match self.layout {
            _ if self.is_null(row) => Token::Null,
            Layout::Bool => Token::Bool(self.fixed(row) != [0]),
            Layout::Int => {
                let value = i64::from_le_bytes(self.fixed(row));
                value.try_into().map_or(Token::Signed(value), Token::Unsigned)
            }
            Layout::Float => Token::Float(f64::from_le_bytes(self.fixed(row))),
            Layout::Decimal => {
                Token::Special(Special::Decimal(self.scale), i128::from_le_bytes(self.fixed(row)))
            }
            Layout::Date => Token::Special(Special::Date, i32::from_le_bytes(self.fixed(row)).into()),
            Layout::Timestamp => Token::Special(Special::Timestamp, nanos(self.fixed(row))),
            Layout::Text => Token::Text(self.values.get(row)),
            Layout::Bytes => Token::Bytes(self.values.get(row)),
            Layout::Encoded => {
                return Deserializer(CellReader {
                    scalar: None,
                    encoded: ValueReader::new(self.values.get(row)),
                });
            }
        })
    }
}

/// The nanoseconds since 1970 of a value in [`Layout::Timestamp`].
#[inline(always)]
pub fn nanos([seconds @ .., a, b, c, d]: [u8; 12]) -> i128 {
    let seconds = i64::from_le_bytes(seconds);
    // A 128-bit product is a library call, and the years from 1698 to 2242 need none.
    let whole = match seconds >> 33 {
        0 | -1 => (seconds * NANOS_PER_SECOND as i64).into(),
        _ => i128::from(seconds) * NANOS_PER_SECOND,
    };
    whole + i128::from(u32::from_le_bytes([a, b, c, d]))
}

/// A deserializer of one token.
pub fn scalar(token: Token<'_>) -> Deserializer<CellReader<'_>> {
    Deserializer(CellReader { scalar: Some(token), encoded: ValueReader::new(&[]) })
}

/// Reads one cell: a single token for a scalar, or the tokens of a value that is encoded as MessagePack.
pub struct CellReader<'t> {
    scalar: Option<Token<'t>>,
    encoded: ValueReader<'t>,
}

impl Reader for CellReader<'_> {
    fn token(&mut self) -> Result<Token<'_>> {
        self.scalar.take().map_or_else(|| self.encoded.token(), Ok)
    }

    fn null(&mut self) -> Result<bool> {
        Ok(self.scalar.take_if(|token| matches!(token, Token::Null)).is_some() || self.encoded.null()?)
    }

    fn rest(&self) -> &[u8] {
        self.encoded.rest()
    }

    fn field_name_at(&self, rest: usize) -> Option<String> {
        self.encoded.field_name_at(rest)
    }
}
