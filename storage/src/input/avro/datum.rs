//! Avro's binary encoding, converted to the contract's values.

use arrow_buffer::i256;
use chrono::NaiveTime;
use shufflebox_protocol::column::MAX_NESTING;

use super::schema::{Schema, Type, TypeId};
use crate::encoding::Checked;
use crate::encoding::value::{NANOS_PER_SECOND, Token};

/// The most bytes in a 64-bit varint, at seven bits a byte.
pub const MAX_LONG_BYTES: usize = 10;

/// Why a row cannot be decoded. Reading cannot go on, since the start of the next row is then unknown.
pub enum Error {
    Malformed,
    TooLarge,
    TooDeep,
}

type Decoded<T> = Result<T, Error>;

pub fn too_deep() -> String {
    format!("a row is nested more than {MAX_NESTING} deep, which is the limit")
}

/// The bytes that have not been read.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    /// A zigzag varint.
    #[inline]
    pub fn long(&mut self) -> Decoded<i64> {
        let mut zigzag = 0;
        for (index, &byte) in self.0.iter().take(MAX_LONG_BYTES).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Error::Malformed)
    }

    #[inline]
    fn number<T: TryFrom<i64>>(&mut self) -> Decoded<T> {
        self.long()?.try_into().map_err(|_| Error::Malformed)
    }

    /// Reads `size` bytes. If `size` is None, it first reads the length from the input.
    #[inline]
    fn bytes(&mut self, size: Option<usize>) -> Decoded<&'a [u8]> {
        let size = size.map_or_else(|| self.number(), Ok)?;
        self.0.split_off(..size).ok_or(Error::Malformed)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.bytes(Some(N))?.try_into().map_err(|_| Error::Malformed)
    }

    #[inline]
    fn choice<'b, T>(&mut self, choices: &'b [T]) -> Decoded<&'b T> {
        choices.get(self.number::<usize>()?).ok_or(Error::Malformed)
    }
}

/// Decodes the fields of one row.
pub struct Decoder<'a> {
    pub cursor: Cursor<'a>,
    /// What is wrong with a value that is well formed, but that the contract cannot hold.
    pub fault: Option<String>,
    schema: &'a Schema,
    max_bytes: usize,
    /// How many more values may be decoded. A null takes no bytes, so without this limit a few bytes could stand for
    /// any number of values, and take any time.
    values_left: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(schema: &'a Schema, bytes: &'a [u8], max_bytes: usize) -> Self {
        let values_left = max_bytes.saturating_add(bytes.len());
        Self { cursor: Cursor(bytes), fault: None, schema, max_bytes, values_left }
    }

    /// Appends the next value, which is of the type `id`.
    pub fn decode(&mut self, id: TypeId, out: &mut Vec<u8>) -> Decoded<()> {
        // The row itself takes one level.
        self.value::<true>(id, MAX_NESTING - 1, out)
    }

    /// Skips the next value, which is of the type `id`.
    pub fn skip(&mut self, id: TypeId) -> Decoded<()> {
        self.value::<false>(id, MAX_NESTING - 1, &mut Vec::new())
    }

    fn value<const KEEP: bool>(&mut self, id: TypeId, depth_left: usize, out: &mut Vec<u8>) -> Decoded<()> {
        self.values_left = self.values_left.checked_sub(1).ok_or(Error::TooLarge)?;
        let (types, inside) = (&self.schema.types, || depth_left.checked_sub(1).ok_or(Error::TooDeep));
        match &types[id] {
            Type::Union(branches) => {
                let branch = *self.cursor.choice(branches)?;
                self.value::<KEEP>(branch, depth_left, out)
            }
            Type::Record(fields) => {
                self.put::<KEEP>(Token::Map(fields.len() as u32), out)?;
                fields.iter().try_for_each(|(name, field)| {
                    self.put::<KEEP>(Token::Text(name.as_bytes()), out)?;
                    self.value::<KEEP>(*field, inside()?, out)
                })
            }
            Type::Array(item) => {
                self.items::<KEEP>(Token::Array, out, |this, out| this.value::<KEEP>(*item, inside()?, out))
            }
            Type::Map(value) => self.items::<KEEP>(Token::Map, out, |this, out| {
                let key = this.cursor.bytes(None)?;
                this.put::<KEEP>(Token::Text(key), out)?;
                this.value::<KEEP>(*value, inside()?, out)
            }),
            Type::Duration => {
                inside()?;
                self.put::<KEEP>(Token::Map(3), out)?;
                ["months", "days", "milliseconds"].iter().try_for_each(|name| {
                    let amount = u32::from_le_bytes(self.cursor.array()?);
                    self.put::<KEEP>(Token::Text(name.as_bytes()), out)?;
                    self.put::<KEEP>(Token::Int(amount.into()), out)
                })
            }
            scalar => {
                let token = self.stored_scalar(scalar)?;
                if KEEP { self.put_logical(token, scalar, out) } else { Ok(()) }
            }
        }
    }

    /// Decodes an array or a map. Avro stores it as blocks, each a count and then that many items, up to a count of 0.
    fn items<const KEEP: bool>(
        &mut self,
        header: fn(u32) -> Token<'static>,
        out: &mut Vec<u8>,
        mut item: impl FnMut(&mut Self, &mut Vec<u8>) -> Decoded<()>,
    ) -> Decoded<()> {
        let (start, mut total) = (out.len(), 0u32);
        while let count @ (..=-1 | 1..) = self.cursor.long()? {
            if count < 0 {
                // A negative count is followed by the block's size in bytes.
                self.cursor.long()?;
            }
            let count = u32::try_from(count.unsigned_abs()).map_err(|_| Error::Malformed)?;
            (0..count).try_for_each(|_| item(self, out))?;
            total = total.checked_add(count).ok_or(Error::TooLarge)?;
        }
        // The total is known only now, and goes before the items.
        let end = out.len();
        self.put::<KEEP>(header(total), out)?;
        out[start..].rotate_left(end - start);
        Ok(())
    }

    /// Reads a scalar as its primitive type, before any logical type is applied.
    #[inline]
    fn stored_scalar(&mut self, kind: &'a Type) -> Decoded<Token<'a>> {
        let cursor = &mut self.cursor;
        Ok(match kind {
            Type::Boolean => match cursor.array()? {
                [byte @ (0 | 1)] => Token::Bool(byte == 1),
                _ => return Err(Error::Malformed),
            },
            Type::Integer { .. } | Type::Time { .. } | Type::Timestamp { .. } => {
                Token::Int(cursor.long()?.into())
            }
            Type::Date => Token::Date(cursor.number()?),
            Type::Float => Token::Float(f32::from_le_bytes(cursor.array()?).into()),
            Type::Double => Token::Float(f64::from_le_bytes(cursor.array()?)),
            Type::String => Token::Text(cursor.bytes(None)?),
            Type::Enum(symbols) => Token::Text(cursor.choice(symbols)?.as_bytes()),
            Type::Bytes { size } | Type::Decimal { size, .. } => Token::Bytes(cursor.bytes(*size)?),
            Type::BigDecimal => Token::Bytes(cursor.bytes(None)?),
            _ => Token::Null,
        })
    }

    /// Appends a stored value as its logical type.
    fn put_logical(&mut self, stored: Token, kind: &Type, out: &mut Vec<u8>) -> Decoded<()> {
        let mut text = String::new();
        let token = match (stored, kind) {
            (Token::Int(ticks), &Type::Timestamp { ticks_per_second, is_local }) => {
                let (seconds, nanos) = seconds_and_nanos(ticks as i64, ticks_per_second);
                let seconds = if is_local { Ok(seconds) } else { self.schema.calendar.instant(seconds) };
                seconds.map(|seconds| Token::Timestamp { seconds, nanos })
            }
            (Token::Date(days), _) => self.schema.calendar.date(days).map(Token::Date),
            (Token::Int(ticks), &Type::Time { ticks_per_second }) => {
                time_of_day(ticks as i64, ticks_per_second, &mut text)
            }
            (Token::Bytes(bytes), &Type::Decimal { scale, .. }) => decimal(bytes, scale.into(), &mut text),
            (Token::Bytes(bytes), Type::BigDecimal) => {
                let mut parts = Cursor(bytes);
                decimal(parts.bytes(None)?, parts.number()?, &mut text)
            }
            _ => Ok(stored),
        };
        let token = token.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            Token::Null
        });
        self.put::<true>(token, out)
    }

    #[inline]
    fn put<const KEEP: bool>(&self, token: Token, out: &mut Vec<u8>) -> Decoded<()> {
        if KEEP {
            token.write(out);
        }
        if out.len() > self.max_bytes { Err(Error::TooLarge) } else { Ok(()) }
    }
}

fn seconds_and_nanos(ticks: i64, ticks_per_second: i64) -> (i64, u32) {
    let nanos_per_tick = i64::from(NANOS_PER_SECOND) / ticks_per_second;
    (ticks.div_euclid(ticks_per_second), (ticks.rem_euclid(ticks_per_second) * nanos_per_tick) as u32)
}

fn time_of_day(ticks: i64, ticks_per_second: i64, text: &mut String) -> Checked<Token<'_>> {
    let (seconds, nanos) = seconds_and_nanos(ticks, ticks_per_second);
    let time =
        seconds.try_into().ok().and_then(|it| NaiveTime::from_num_seconds_from_midnight_opt(it, nanos));
    *text = time.ok_or_else(|| format!("{seconds} seconds is not a time of day"))?.to_string();
    Ok(Token::Text(text.as_bytes()))
}

/// `unscaled` is big-endian, in two's complement. A negative `scale` adds zeros.
fn decimal<'a>(unscaled: &[u8], scale: i16, text: &'a mut String) -> Checked<Token<'a>> {
    let mut extended = [if unscaled.first().is_some_and(|&byte| byte >= 0x80) { 0xff } else { 0 }; 32];
    let start = extended.len().checked_sub(unscaled.len()).ok_or("it has a decimal of more than 256 bits")?;
    extended[start..].copy_from_slice(unscaled);
    let number = i256::from_be_bytes(extended).to_string();
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let places = usize::from(scale.unsigned_abs());
    *text = if scale > 0 {
        let digits = format!("{digits:0>width$}", width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        format!("{sign}{whole}.{fraction}")
    } else {
        format!("{number}{}", "0".repeat(places))
    };
    Ok(Token::Decimal(text))
}
