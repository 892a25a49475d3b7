//! Numbers and times, to and from text.

use chrono::{DateTime, NaiveDate, NaiveDateTime, SecondsFormat};

use super::Checked;
use super::value::Token;

/// Appends a token that is not an array or a map. Null is nothing.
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
        Token::Date(days) => out.extend_from_slice(date(days)?.as_bytes()),
        Token::Array(_) | Token::Map(_) => {
            return Err("it has a list or a map where one value is needed".into());
        }
    }
    Ok(())
}

pub fn timestamp(seconds: i64, nanos: u32) -> Checked<String> {
    let time = DateTime::from_timestamp(seconds, nanos);
    let time = time.ok_or_else(|| format!("a timestamp of {seconds} seconds is beyond the calendar"))?;
    Ok(time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

fn date(days: i32) -> Checked<String> {
    let date = NaiveDate::from_epoch_days(days);
    date.map(|date| date.to_string()).ok_or_else(|| format!("a date of {days} days is beyond the calendar"))
}

/// Only year first, since no other order can be told from its opposite.
fn parse_date(text: &str) -> Option<i32> {
    let year = text.trim_start_matches(['+', '-']).split('-').next()?;
    NaiveDate::parse_from_str(text, "%Y-%m-%d")
        .ok()
        .filter(|_| year.len() >= 4)
        .map(|date| date.to_epoch_days())
}

/// A date, or the midnight that spreadsheets and data frames write for one.
pub fn parse_day(text: &str) -> Option<i32> {
    match text.split_once(['T', ' ']) {
        None => parse_date(text),
        Some((date, time)) => {
            time.trim_end_matches('Z').chars().all(|c| "0:.".contains(c)).then(|| parse_date(date))?
        }
    }
}

/// ISO 8601, with `T` or a space. A time with no offset is in UTC, and a date alone is its midnight.
pub fn parse_timestamp(text: &str) -> Option<Token<'static>> {
    let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, "00:00"));
    parse_date(date)?;
    let text = format!("{date} {time}");
    let zoned = |format| DateTime::parse_from_str(&text, format).map(|time| time.to_utc());
    let plain = |format| NaiveDateTime::parse_from_str(&text, format).map(|time| time.and_utc());
    let time = zoned("%F %T%.f%#z").or_else(|_| plain("%F %T%.f")).or_else(|_| zoned("%F %R%#z"));
    let time = time.or_else(|_| plain("%F %R")).ok()?;
    // A leap second is the last instant of the second before it.
    Some(Token::Timestamp {
        seconds: time.timestamp(),
        nanos: time.timestamp_subsec_nanos().min(999_999_999),
    })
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

/// The inverse of [`parse_scaled`], with exactly `scale` decimals.
pub fn scaled(number: i128, scale: u8) -> String {
    let scale = usize::from(scale);
    let mut text = format!("{number:0width$}", width = scale + 1 + usize::from(number < 0));
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    text
}
