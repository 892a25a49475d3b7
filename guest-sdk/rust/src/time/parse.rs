//! From text to dates and timestamps.

use std::str::FromStr;

use chrono::format::ParseErrorKind;
use chrono::{DateTime, NaiveDate, NaiveDateTime, ParseError, Timelike, Utc};

use super::{Date, Timestamp};
use crate::Result;

impl Date {
    /// Reads a date in a [`strftime` format](chrono::format::strftime), such as `%d/%m/%Y`.
    pub fn parse_as(text: &str, format: &str) -> Result<Self> {
        NaiveDate::parse_from_str(text, format).map(Self).map_err(|error| mismatch(text, format, error))
    }
}

impl Timestamp {
    /// Reads a timestamp in a [`strftime` format](chrono::format::strftime), such as `%d/%b/%Y:%T %z`.
    /// If the format has no offset, the time is in UTC.
    pub fn parse_as(text: &str, format: &str) -> Result<Self> {
        let time = match DateTime::parse_from_str(text, format) {
            Err(error) if error.kind() == ParseErrorKind::NotEnough => {
                NaiveDateTime::parse_from_str(text, format).map(|time| time.and_utc())
            }
            zoned => zoned.map(|time| time.to_utc()),
        };
        time.map(without_leap_second).map_err(|error| mismatch(text, format, error))
    }
}

fn mismatch(text: &str, format: &str, error: ParseError) -> crate::Error {
    format!("{text:?} does not match the format {format:?}: {error}").into()
}

/// A leap second becomes the last instant of the second before it, as it does in a table's column.
fn without_leap_second(time: DateTime<Utc>) -> Timestamp {
    Timestamp(time.with_nanosecond(time.nanosecond().min(999_999_999)).unwrap_or(time))
}

impl FromStr for Date {
    type Err = ParseError;

    fn from_str(text: &str) -> std::result::Result<Self, ParseError> {
        text.parse().map(Self)
    }
}

/// Reads ISO 8601, with `T` or a space. A time with no offset is in UTC, and a date alone is its midnight.
impl FromStr for Timestamp {
    type Err = ParseError;

    fn from_str(text: &str) -> std::result::Result<Self, ParseError> {
        // chrono needs every part. These supply the offset, the offset's minutes, the seconds, or the whole time.
        const ENDINGS: [&str; 4] = ["Z", ":00", ":00Z", "T00:00:00Z"];
        let completed = || ENDINGS.iter().find_map(|ending| [text, ending].concat().parse().ok());
        text.parse().or_else(|error| completed().ok_or(error)).map(without_leap_second)
    }
}
