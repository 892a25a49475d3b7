//! Printing and parsing numbers, dates and timestamps.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use super::value::Token;
use super::{Checked, excerpt, plain};

pub const SECONDS_PER_DAY: i64 = 86_400;
/// How BigQuery and Presto end a timestamp.
const UTC_SUFFIX: &str = " UTC";

/// Appends the text of a token that is not an array or a map. A null has no text.
#[inline]
pub fn print(token: Token, out: &mut Vec<u8>) -> Checked<()> {
    match token {
        Token::Null => {}
        Token::Text(bytes) | Token::Bytes(bytes) => out.extend_from_slice(bytes),
        Token::Int(value) => match i64::try_from(value) {
            Ok(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            Err(_) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
        },
        Token::Float(value) => out.extend_from_slice(ryu::Buffer::new().format(value).as_bytes()),
        Token::BigInt(digits) | Token::Decimal(digits) => out.extend_from_slice(digits.as_bytes()),
        Token::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Token::Timestamp { seconds, nanos } => out.extend_from_slice(timestamp(seconds, nanos)?.as_bytes()),
        Token::Date(days) => print_date(days, out),
        Token::Array(_) | Token::Map(_) => {
            return Err("it has a list or a map where one value is needed".into());
        }
    }
    Ok(())
}

/// A timestamp as RFC 3339 text, in UTC.
pub fn timestamp(seconds: i64, nanos: u32) -> Checked<String> {
    let beyond = || format!("a timestamp of {seconds} seconds is beyond the calendar");
    let days = seconds.div_euclid(SECONDS_PER_DAY).try_into().map_err(|_| beyond())?;
    let time =
        NaiveTime::from_num_seconds_from_midnight_opt(seconds.rem_euclid(SECONDS_PER_DAY) as u32, nanos);
    let mut date = Vec::new();
    print_date(days, &mut date);
    Ok(format!("{}T{}Z", String::from_utf8_lossy(&date), time.ok_or_else(beyond)?))
}

/// Appends a date as ISO 8601 text. Spark's years go beyond `chrono`'s, but the calendar repeats every 400 years.
fn print_date(days: i32, out: &mut Vec<u8>) {
    const DAYS_PER_CYCLE: i32 = 146_097;
    let date = NaiveDate::from_epoch_days(days % DAYS_PER_CYCLE).expect("it is within 400 years of 1970");
    let (year, month, day) = (date.year() + days / DAYS_PER_CYCLE * 400, date.month(), date.day());
    let two_digits = |number: u32| [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8];
    match u32::try_from(year) {
        Ok(year @ 0..=9999) => out.extend([two_digits(year / 100), two_digits(year % 100)].as_flattened()),
        _ => out.extend(format!("{year:+05}").bytes()),
    }
    let ([m1, m2], [d1, d2]) = (two_digits(month), two_digits(day));
    out.extend([b'-', m1, m2, b'-', d1, d2]);
}

/// Parses a date to days since 1970. The year must come first, since `01/02/2026` can be read in two ways.
fn parse_date(text: &str) -> Option<i32> {
    if let Some(days) = plain::date(text.as_bytes()) {
        return Some(days);
    }
    let year = text.trim_start_matches(['+', '-']).split('-').next()?;
    NaiveDate::parse_from_str(text, "%Y-%m-%d")
        .ok()
        .filter(|_| year.len() >= 4)
        .map(|date| date.to_epoch_days())
}

/// Parses a date, or the midnight that spreadsheets and data frames write for one, to days since 1970.
pub fn parse_day(text: &str) -> Option<i32> {
    parse_date(text).or_else(|| {
        let (date, time) = text.split_once(['T', ' '])?;
        let time = time.strip_suffix(UTC_SUFFIX).unwrap_or(time).trim_end_matches('Z');
        time.chars().all(|c| "0:.".contains(c)).then(|| parse_date(date))?
    })
}

/// Parses ISO 8601, with `T` or a space. A time with no offset is in UTC, and a date alone is its midnight.
pub fn parse_timestamp(text: &str) -> Option<Token<'static>> {
    let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, "00:00"));
    parse_date(date)?;
    let text = match time.strip_suffix(UTC_SUFFIX) {
        Some(time) => format!("{date} {time}Z"),
        None => format!("{date} {time}"),
    };
    let zoned = |format| DateTime::parse_from_str(&text, format).map(|time| time.to_utc());
    let plain = |format| NaiveDateTime::parse_from_str(&text, format).map(|time| time.and_utc());
    let time = zoned("%F %T%.f%#z").or_else(|_| plain("%F %T%.f")).or_else(|_| zoned("%F %R%#z"));
    let time = time.or_else(|_| plain("%F %R")).ok()?;
    // A leap second is clamped to the last nanosecond of the second before it.
    Some(Token::Timestamp {
        seconds: time.timestamp(),
        nanos: time.timestamp_subsec_nanos().min(999_999_999),
    })
}

/// Parses an integer. Most fit in 64 bits, where that is faster.
#[inline]
pub fn parse_int(text: &str) -> Option<i128> {
    text.parse::<i64>().map(Into::into).or_else(|_| text.parse()).ok()
}

/// Parses a float. Infinity must be spelt out: a number that is too large for a float is refused.
#[inline]
pub fn parse_float(text: &str) -> Checked<f64> {
    match text.parse::<f64>() {
        Ok(value) if value.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) => {
            Err(format!("{text:.60} is too large for a float"))
        }
        Ok(value) => Ok(value),
        Err(_) => Err(format!("{:?} is not of type float", excerpt(text.as_bytes(), 60))),
    }
}

/// The number in `text` times `10^scale`, unless that would lose a digit.
pub fn parse_scaled(text: &str, scale: u8) -> Option<i128> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let append = |number: i128, digit: char| number.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
    let digits = whole.chars().chain(fraction.chars()).try_fold(0, append)?;
    let shift = i64::from(scale) + i64::from(exponent) - fraction.len() as i64;
    let factor = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    let scaled = if shift >= 0 {
        digits.checked_mul(factor)?
    } else {
        (digits % factor == 0).then(|| digits / factor)?
    };
    Some(if mantissa.starts_with('-') { -scaled } else { scaled })
}
