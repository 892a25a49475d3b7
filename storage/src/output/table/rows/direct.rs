//! The fast path from MessagePack into a column, for a value that already has the column's type.
//!
//! The column says what to expect, so no [`Token`] is built and matched. Whatever is not recognised here is left for
//! [`TypedColumn::push_packed`], which also words the errors.

use shufflebox_protocol::column::ColumnType;

use crate::batch::{Layout, timestamp_bytes};
use crate::encoding::value::{NIL, Token, Tokens};
use crate::input::TypedColumn;

/// A decimal of up to this many digits is read in 64 bits.
const SHORT_DIGITS: usize = 18;

/// Adds up to `most` of the next values to one column each, and returns how many it took. Texts are not checked for
/// UTF-8.
pub fn push_run(columns: &mut [TypedColumn], tokens: &mut Tokens, most: usize) -> usize {
    let (mut rest, mut taken) = (tokens.0, 0);
    for column in columns.iter_mut().take(most) {
        let Some(after) = push(column, rest).or_else(|| push_null(column, rest)) else { break };
        (rest, taken) = (after, taken + 1);
    }
    tokens.0 = rest;
    taken
}

/// Adds the value that `bytes` start with, and returns what follows it.
#[inline(always)]
fn push<'a>(column: &mut TypedColumn, bytes: &'a [u8]) -> Option<&'a [u8]> {
    let mut tokens = Tokens(bytes);
    match column.array.layout {
        Layout::Int => {
            let (value, rest) = int(bytes)?;
            column.array.values.data.extend_from_slice(&value.to_le_bytes());
            return Some(rest);
        }
        Layout::Decimal { .. } => {
            let &ColumnType::Decimal { precision, scale } = column.kind() else { return None };
            let (unscaled, rest) = decimal(bytes, precision.into(), scale.into())?;
            column.array.values.data.extend_from_slice(&i128::from(unscaled).to_le_bytes());
            return Some(rest);
        }
        Layout::Text | Layout::Bytes => column.array.values.push(tokens.short_string()?),
        Layout::Date => {
            let (&[0xd6, 1, a, b, c, d], rest) = bytes.split_first_chunk()? else { return None };
            column.array.values.data.extend_from_slice(&[d, c, b, a]);
            return Some(rest);
        }
        Layout::Float => {
            let (&[0xcb, ref bits @ ..], rest) = bytes.split_first_chunk::<9>()? else { return None };
            // The bits of a NaN depend on the processor that made it.
            let value = Some(f64::from_be_bytes(*bits)).filter(|it| !it.is_nan()).unwrap_or(f64::NAN);
            column.array.values.data.extend_from_slice(&value.to_le_bytes());
            return Some(rest);
        }
        Layout::Bool => {
            let (&marker @ (0xc2 | 0xc3), rest) = bytes.split_first()? else { return None };
            column.array.values.data.push(marker & 1);
            return Some(rest);
        }
        Layout::Timestamp => {
            let Ok(Token::Timestamp { seconds, nanos }) = tokens.next() else { return None };
            column.array.values.data.extend_from_slice(&timestamp_bytes(seconds, nanos));
        }
        Layout::Encoded => return None,
    }
    Some(tokens.0)
}

#[inline]
fn push_null<'a>(column: &mut TypedColumn, bytes: &'a [u8]) -> Option<&'a [u8]> {
    bytes.strip_prefix(&[NIL]).inspect(|_| column.array.push_null())
}

/// An integer that fits in 64 signed bits, and what follows it.
#[inline(always)]
fn int(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let (&marker, rest) = bytes.split_first()?;
    if (marker as i8) >= -32 {
        return Some(((marker as i8).into(), rest));
    }
    // Widths vary from row to row, so 8 bytes are loaded and shifted, with no branch on the width.
    let (step, word) = match (marker, rest.first_chunk()) {
        (0xcc..=0xd3, Some(word)) => (marker & 3, u64::from_be_bytes(*word)),
        (0xcc..=0xd3, None) => (marker & 3, (crate::small_bytes::prefix(rest) >> 64) as u64),
        _ => return None,
    };
    let unused = 64 - (8 << step);
    let value = if marker < 0xd0 { (word >> unused).try_into().ok()? } else { word as i64 >> unused };
    Some((value, rest.get(1 << step..)?))
}

/// Parses a short decimal that fits `precision` and has exactly `scale` digits after its point. Returns its unscaled
/// value, and the bytes that follow.
#[inline(always)]
fn decimal(bytes: &[u8], precision: usize, scale: usize) -> Option<(i64, &[u8])> {
    let (length, onward) = match *bytes {
        [0xc7, length, 2, ref onward @ ..] => (length.into(), onward),
        [marker @ 0xd4..=0xd8, 2, ref onward @ ..] => (1 << (marker - 0xd4), onward),
        _ => return None,
    };
    let (text, rest) = onward.split_at_checked(length)?;
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, fraction) = unsigned.split_at(unsigned.len().checked_sub(scale)?);
    let whole = if scale == 0 { whole } else { whole.strip_suffix(b".")? };
    if whole.is_empty() || whole.len() + scale > precision.min(SHORT_DIGITS) {
        return None;
    }
    let append =
        |number: i64, digit: &u8| digit.is_ascii_digit().then(|| 10 * number + i64::from(digit - b'0'));
    let magnitude = match onward[text.len() - unsigned.len()..].first_chunk() {
        Some(start) if whole.len() + scale <= 8 => eight_digits(start, whole.len(), scale)?,
        _ => fraction.iter().try_fold(whole.iter().try_fold(0, append)?, append)?,
    };
    Some((if unsigned.len() < text.len() { -magnitude } else { magnitude }, rest))
}

/// Reads `whole` digits, and `scale` more after a point, all at once. There must be from 1 to 8 in all.
#[inline(always)]
fn eight_digits(text: &[u8; 9], whole: usize, scale: usize) -> Option<i64> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (from_first, from_second) =
        (u64::from_le_bytes(*text.first_chunk()?), u64::from_le_bytes(*text.last_chunk()?));
    let before_point = u64::MAX >> (64 - 8 * whole);
    // Each byte becomes a digit's value, with zeros in front.
    let digits = ((from_first & before_point | from_second & !before_point) ^ (ONES * u64::from(b'0')))
        << (64 - 8 * (whole + scale));
    let has_other_byte = (digits | digits.wrapping_add(ONES * (0x80 - 10))) & (ONES * 0x80) != 0;
    let twos = (digits.wrapping_mul(10).wrapping_add(digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100).wrapping_add(twos >> 16)) & 0x0000_ffff_0000_ffff;
    (!has_other_byte).then_some((fours as u32 as i64) * 10_000 + (fours >> 32) as i64)
}

#[cfg(test)]
mod tests {
    use shufflebox_protocol::column::Column;
    use shufflebox_protocol::units::Size;

    use super::*;
    use crate::encoding::ExpansionLimit;

    /// A value of any type, which may be damaged, and then perhaps some other bytes.
    fn random_bytes(random: &mut fastrand::Rng) -> Vec<u8> {
        let (number, mut bytes) = (random.i64(..) >> random.u32(..64), Vec::new());
        let digits = format!("{number}{}", [".5", ".25", ".125", ".", ""][random.usize(..5)]);
        let tokens = [
            Token::Null,
            Token::Bool(random.bool()),
            Token::Int(number.into()),
            Token::Int(number.cast_unsigned().into()),
            Token::Float(number as f64 / 7.0),
            Token::Decimal(&digits),
            Token::Text(digits.as_bytes()),
            Token::Bytes(digits.as_bytes()),
            Token::Date(number as i32),
            Token::Timestamp { seconds: number, nanos: random.u32(..2) },
        ];
        tokens[random.usize(..tokens.len())].write(&mut bytes);
        let at = random.usize(..bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.u8(..0x80),
            _ => bytes.resize(bytes.len() + random.usize(..10), b'7'),
        }
        bytes
    }

    #[test]
    fn what_is_taken_directly_is_what_conversion_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        let kinds =
            "bool int float date timestamp text bytes decimal(38,2) decimal(5,2) decimal(9,0) decimal(2,2)";
        for kind in kinds.split(' ') {
            let (column, mut taken) = (Column { name: "a".into(), kind: kind.parse().unwrap() }, 0);
            for _ in 0..5000 {
                let bytes = random_bytes(&mut random);
                let new = || TypedColumn::new(&column, ExpansionLimit(Size::mib(1)));
                let (mut direct, mut converted) = ([new()], new());
                let (mut rest, mut expected_rest) = (Tokens(&bytes), Tokens(&bytes));
                if push_run(&mut direct, &mut rest, 1) == 1 {
                    converted.push_packed(expected_rest.item().unwrap().0).unwrap();
                    taken += usize::from(bytes[0] != NIL);
                }
                assert_eq!(
                    (&direct[0].array, rest.0),
                    (&converted.array, expected_rest.0),
                    "{kind} {bytes:x?}"
                );
            }
            assert!(taken > 0 || kind == "decimal(2,2)", "{kind}");
        }
    }
}
