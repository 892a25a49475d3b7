//! Reads MessagePack, in any of its forms.

use super::*;
use crate::Text;
use crate::codec::{Reader, Token};

/// Reads the tokens of one MessagePack item.
pub struct ValueReader<'a> {
    whole: &'a [u8],
    rest: &'a [u8],
}

impl<'a> ValueReader<'a> {
    #[inline(always)]
    pub fn new(whole: &'a [u8]) -> Self {
        Self { whole, rest: whole }
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(Error::malformed)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(Error::malformed)?;
        self.rest = rest;
        Ok(*array)
    }

    /// A number of `2^step` bytes.
    #[inline(always)]
    fn sized(&mut self, step: u8) -> Result<u64> {
        Ok(match step {
            0 => u8::from_be_bytes(self.array()?).into(),
            1 => u16::from_be_bytes(self.array()?).into(),
            2 => u32::from_be_bytes(self.array()?).into(),
            _ => u64::from_be_bytes(self.array()?),
        })
    }

    #[inline(always)]
    fn content(&mut self, step: u8) -> Result<&'a [u8]> {
        let length = self.sized(step)?;
        self.take(length as usize)
    }

    fn uncommon(&mut self, marker: u8) -> Result<Token<'a>> {
        Ok(match marker {
            FIX_MAP..FIX_ARRAY => Token::Map((marker - FIX_MAP).into()),
            NIL => Token::Null,
            FALSE | TRUE => Token::Bool(marker == TRUE),
            BIN_8..EXT_8 => Token::Bytes(self.content(marker - BIN_8)?),
            EXT_8..FLOAT_32 => {
                let length = self.sized(marker - EXT_8)?;
                self.extension(length as usize)?
            }
            FLOAT_32 => Token::Float(f32::from_be_bytes(self.array()?).into()),
            FLOAT_64 => Token::Float(f64::from_be_bytes(self.array()?)),
            INT_8..FIX_EXT_1 => {
                let unused = 64 - (8 << (marker - INT_8));
                Token::Signed((self.sized(marker - INT_8)? << unused) as i64 >> unused)
            }
            FIX_EXT_1..STR_8 => self.extension(1 << (marker - FIX_EXT_1))?,
            STR_8..ARRAY_16 => Token::Text(self.content(marker - STR_8)?),
            ARRAY_16..MAP_16 => Token::Sequence(Some(self.sized(marker - ARRAY_16 + 1)? as usize)),
            MAP_16..0xe0 => Token::Map(self.sized(marker - MAP_16 + 1)? as usize),
            0xe0.. => Token::Signed((marker as i8).into()),
            _ => return Err(Error::malformed()),
        })
    }

    fn extension(&mut self, length: usize) -> Result<Token<'a>> {
        let timestamp = |nanos: u64, seconds: i64| {
            Token::Special(Special::Timestamp, i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos))
        };
        Ok(match (self.array()?, length) {
            ([TIMESTAMP], 4 | 8) => {
                let bits = self.sized(length.ilog2() as u8)?;
                timestamp(bits >> SECONDS_BITS, (bits % (1 << SECONDS_BITS)) as i64)
            }
            ([TIMESTAMP], 12) => timestamp(self.sized(2)?, self.sized(3)? as i64),
            ([DATE], 4) => Token::Special(Special::Date, i32::from_be_bytes(self.array()?).into()),
            ([DECIMAL], _) => {
                let Exact { units, scale } = Exact::parse(Text::new(self.take(length)?))?;
                Token::Special(Special::Decimal(scale), units)
            }
            ([WIDE_INTEGER], _) => {
                let text = self.take(length)?;
                let digits = text.strip_prefix(b"-");
                let magnitude = Text::new(digits.unwrap_or(text)).parse().map_err(Error::new)?;
                Token::Wide { negative: digits.is_some(), magnitude }
            }
            _ => return Err(Error::malformed()),
        })
    }
}

impl Reader for ValueReader<'_> {
    /// The common markers are decoded in line, so the compiler can drop the branches that the caller's type rejects.
    #[inline(always)]
    fn token(&mut self) -> Result<Token<'_>> {
        let [marker] = self.array()?;
        if marker < FIX_MAP {
            Ok(Token::Unsigned(marker.into()))
        } else if (UINT_8..INT_8).contains(&marker) {
            self.sized(marker - UINT_8).map(Token::Unsigned)
        } else if marker == BIN_8 {
            self.content(0).map(Token::Bytes)
        } else if (FIX_ARRAY..FIX_STR).contains(&marker) {
            Ok(Token::Sequence(Some((marker - FIX_ARRAY).into())))
        } else if (FIX_STR..NIL).contains(&marker) {
            self.take((marker - FIX_STR).into()).map(Token::Text)
        } else {
            self.uncommon(marker)
        }
    }

    #[inline(always)]
    fn try_short_bytes(&mut self) -> Option<&[u8]> {
        let [BIN_8, length, ref rest @ ..] = *self.rest else { return None };
        let content;
        (content, self.rest) = rest.split_at_checked(length.into())?;
        Some(content)
    }

    /// Reads 1, 2 or 4 bytes without branching on the width, which varies unpredictably from value to value.
    #[inline(always)]
    fn plain_unsigned(&mut self) -> Option<u32> {
        let (&marker, after) = self.rest.split_first()?;
        if marker < FIX_MAP {
            self.rest = after;
            return Some(marker.into());
        }
        let width = 1 << marker.checked_sub(UINT_8).filter(|step| *step <= 2)?;
        let bytes;
        (bytes, self.rest) = after.split_at_checked(width)?;
        let byte = |at: usize| u32::from(bytes[at & (width - 1)]);
        Some((byte(0) << 24 | byte(1) << 16 | byte(2) << 8 | byte(3)) >> (32 - 8 * width))
    }

    #[inline]
    fn null(&mut self) -> Result<bool> {
        Ok(self.rest.strip_prefix(&[NIL]).map(|rest| self.rest = rest).is_some())
    }

    #[inline(always)]
    fn rest(&self) -> &[u8] {
        self.rest
    }

    fn field_name_at(&self, rest: usize) -> Option<String> {
        match Self::new(&self.whole[self.whole.len() - rest..]).token() {
            Ok(Token::Text(name)) => Some(Text::new(name).to_string()),
            _ => None,
        }
    }
}
