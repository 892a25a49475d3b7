//! Parsing the usual spellings of numbers, dates and timestamps, straight from bytes.
//!
//! Each function returns what [`super::conform`] would, or None to fall back to that module. So None does not mean that
//! the text is invalid, and no validation rule or error message lives here.
//!
//! Up to eight digits are converted at once, as the bytes of one word. A loop would mispredict at each number's end.

use chrono::NaiveDate;

use super::scalar::SECONDS_PER_DAY;

/// The longest number that is parsed, without its sign. Its digits fit in an `i64`.
const LONGEST_NUMBER: usize = 18;
/// Every power of ten that fits in an `i64`. A float holds each of them exactly too.
const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// Parses digits, with perhaps a minus.
#[inline(always)]
pub fn int(text: &[u8]) -> Option<i64> {
    let (sign, number) = signed(text)?;
    number.decimals.is_none().then_some(sign * number.digits)
}

/// Parses a number with no exponent and at most `scale` decimals, to that number times `10^scale`.
#[inline(always)]
pub fn decimal(text: &[u8], precision: u8, scale: u8) -> Option<i64> {
    let (sign, number) = signed(text)?;
    let missing_decimals = usize::from(scale).checked_sub(number.decimals.unwrap_or(0))?;
    let unscaled = number.digits.checked_mul(*POWERS_OF_TEN.get(missing_decimals)?)?;
    POWERS_OF_TEN.get(usize::from(precision)).is_none_or(|&limit| unscaled < limit).then_some(sign * unscaled)
}

/// Parses a number with no exponent, if a float holds its digits exactly. A single division then rounds correctly.
#[inline(always)]
pub fn float(text: &[u8]) -> Option<f64> {
    let (sign, number) = signed(text)?;
    let divisor = (sign * POWERS_OF_TEN[number.decimals.unwrap_or(0)]) as f64;
    (number.digits <= 1 << f64::MANTISSA_DIGITS).then(|| number.digits as f64 / divisor)
}

/// Parses `2026-01-31` to days since 1970.
#[inline(always)]
pub fn date(text: &[u8]) -> Option<i32> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *text else { return None };
    let [century, year, month, day] = digit_pairs([y1, y2, y3, y4, m1, m2, d1, d2])?;
    NaiveDate::from_ymd_opt((100 * century + year) as i32, month, day).map(|date| date.to_epoch_days())
}

/// Parses `2026-01-31T23:59:00`, with perhaps a fraction and an offset, to seconds since 1970 and nanoseconds.
pub fn timestamp(text: &[u8]) -> Option<(i64, u32)> {
    let (day, time) = text.split_at_checked(10)?;
    let [b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] = *time else { return None };
    let (nanos, zone) = match rest {
        [b'.', rest @ ..] => {
            let (fraction, zone) =
                rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            (unsigned(fraction)?.digits * POWERS_OF_TEN[9usize.checked_sub(fraction.len())?], zone)
        }
        _ => (0, rest),
    };
    let (sign, offset) = match *zone {
        [] | [b'Z'] | [b' ', b'U', b'T', b'C'] => (b'+', 0),
        [sign @ (b'+' | b'-'), h1, h2] => (sign, seconds_of_day([h1, h2, b'0', b'0', b'0', b'0'])?),
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => (sign, seconds_of_day([h1, h2, m1, m2, b'0', b'0'])?),
        _ => return None,
    };
    let local = i64::from(date(day)?) * SECONDS_PER_DAY + seconds_of_day([h1, h2, m1, m2, s1, s2])?;
    Some((if sign == b'+' { local - offset } else { local + offset }, nanos as u32))
}

#[inline(always)]
fn seconds_of_day([h1, h2, m1, m2, s1, s2]: [u8; 6]) -> Option<i64> {
    let [hours, minutes, seconds, _] = digit_pairs([h1, h2, m1, m2, s1, s2, b'0', b'0'])?;
    (hours < 24 && minutes < 60 && seconds < 60).then_some((3600 * hours + 60 * minutes + seconds).into())
}

/// A number with no sign and no exponent.
struct Number {
    /// All its digits, as if it had no point.
    digits: i64,
    /// How many of them follow the point, if it has one.
    decimals: Option<usize>,
}

/// Parses a number, and its sign as 1 or -1.
#[inline(always)]
fn signed(text: &[u8]) -> Option<(i64, Number)> {
    let is_negative = *text.first()? == b'-';
    Some((if is_negative { -1 } else { 1 }, unsigned(&text[is_negative.into()..])?))
}

#[inline(always)]
fn unsigned(text: &[u8]) -> Option<Number> {
    if text.len() <= 8 { short_number(text) } else { long_number(text) }
}

/// Parses the last eight bytes and the bytes before them separately, and combines the results.
fn long_number(text: &[u8]) -> Option<Number> {
    let (head, tail) = text.split_last_chunk::<8>().filter(|_| text.len() <= LONGEST_NUMBER)?;
    let (head, tail) = (unsigned(head)?, short_number(tail)?);
    let (tail_digits, decimals) = match (head.decimals, tail.decimals) {
        (in_head, None) => (8, in_head.map(|decimals| decimals + 8)),
        (None, in_tail) => (7, in_tail),
        (Some(_), Some(_)) => return None,
    };
    Some(Number { digits: head.digits * POWERS_OF_TEN[tail_digits] + tail.digits, decimals })
}

/// Parses up to eight bytes.
///
/// ```text
/// text               1 2 . 5
/// word       0 0 0 0 1 2 . 5       Each byte is a digit's value, and the last is the word's highest.
/// no point   0 0 0 0 0 1 2 5
/// pairs        0   0   1  25
/// ```
#[inline(always)]
fn short_number(text: &[u8]) -> Option<Number> {
    let mut word = (load(text)? ^ each_byte(b'0')) << (64 - 8 * text.len());
    let mut decimals = None;
    if non_digits(word) != 0 {
        let point = non_digits(word).trailing_zeros() as usize / 8;
        let before_point = (1 << (8 * point)) - 1;
        if word.to_le_bytes()[point] != b'.' ^ b'0' || text.len() == 1 {
            return None;
        }
        word = (word & before_point) << 8 | word & (!before_point << 8);
        decimals = Some(7 - point);
    }
    let fours = (pairs(word)?.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(Number { digits: (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64, decimals })
}

/// Parses eight digits as four numbers of two.
#[inline(always)]
fn digit_pairs(text: [u8; 8]) -> Option<[u32; 4]> {
    let pairs = pairs(u64::from_le_bytes(text) ^ each_byte(b'0'))?;
    Some([0, 16, 32, 48].map(|shift| u32::from((pairs >> shift) as u8)))
}

/// Joins the digits in a word's bytes two by two, into 16 bits each. None if a byte is above 9.
#[inline(always)]
fn pairs(word: u64) -> Option<u64> {
    (non_digits(word) == 0).then_some((word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff)
}

/// Zero if no byte of `word` is above 9. Otherwise the result's lowest set bit lies in the first such byte.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word | word.wrapping_add(each_byte(0x7f - 9))) & each_byte(0x80)
}

/// Loads one to eight bytes as a little-endian word. The reads overlap, so that few branches depend on the length.
#[inline(always)]
fn load(text: &[u8]) -> Option<u64> {
    if let (Some(head), Some(tail)) = (text.first_chunk(), text.last_chunk()) {
        let [head, tail] = [head, tail].map(|part| u64::from(u32::from_le_bytes(*part)));
        return Some(head | tail << (8 * (text.len() - 4)));
    }
    let (last, byte) = (text.len().checked_sub(1)?, |at: usize| u64::from(text[at]) << (8 * at));
    Some(byte(0) | byte(last / 2) | byte(last))
}

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}
