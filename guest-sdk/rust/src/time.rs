//! Timestamps and dates that the output formats know as such.
//!
//! Both dereference to chrono's types, so a method here may shadow one of chrono's only if it does the same thing.

mod arithmetic;
mod parse;

use std::fmt;
use std::ops::Deref;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SecondsFormat, Timelike, Utc, Weekday};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use self::arithmetic::{Days, Months, Span, Years};
use crate::codec::{self, NANOS_PER_SECOND, Special};

/// An instant, to the nanosecond. Its text is RFC 3339, and its calendar is that of UTC.
///
/// ```
/// use shufflebox::{Months, TimeDelta, Timestamp};
///
/// let start: Timestamp = "2026-01-31 23:30:00".parse()?;
/// assert_eq!((start + Months(1) + TimeDelta::hours(1)).to_string(), "2026-03-01T00:30:00Z");
/// # shufflebox::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub DateTime<Utc>);

/// A day in the Gregorian calendar, within about 262,000 years of the year 0. Its text is `2026-01-02`.
///
/// ```
/// use shufflebox::{Date, Days};
///
/// let due = "2026-01-02".parse::<Date>()? + Days(30);
/// assert_eq!((due.year(), due.month(), due.day()), (2026, 2, 1));
/// # shufflebox::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub NaiveDate);

impl Timestamp {
    /// From the seconds since 1970 and the nanoseconds after that second, if both are in range.
    #[inline]
    pub fn from_epoch(seconds: i64, nanos: u32) -> Option<Self> {
        const DAY: i64 = 24 * 60 * 60;
        let date = Date::from_epoch_days(seconds.div_euclid(DAY).try_into().ok()?)?;
        let time = NaiveTime::from_num_seconds_from_midnight_opt(seconds.rem_euclid(DAY) as u32, nanos)?;
        // chrono accepts 10^9 nanoseconds or more as a leap second, which is rejected here.
        (nanos < NANOS_PER_SECOND as u32).then(|| Self(date.0.and_time(time).and_utc()))
    }

    /// Its day in UTC.
    pub fn date(self) -> Date {
        Date(self.0.date_naive())
    }

    /// Its hour in UTC, from 0 to 23.
    pub fn hour(&self) -> u32 {
        self.0.hour()
    }

    /// From 0 to 59.
    pub fn minute(&self) -> u32 {
        self.0.minute()
    }

    /// From 0 to 59.
    pub fn second(&self) -> u32 {
        self.0.second()
    }

    /// The nanoseconds since 1970. Within 290 years of then they fit 64 bits, which is far faster in WebAssembly.
    #[inline]
    pub(crate) fn nanos(self) -> i128 {
        let whole = match self.0.timestamp() {
            seconds @ -9_000_000_000..9_000_000_000 => (seconds * NANOS_PER_SECOND as i64).into(),
            seconds => i128::from(seconds) * NANOS_PER_SECOND,
        };
        whole + i128::from(self.0.timestamp_subsec_nanos())
    }

    #[inline]
    pub(crate) fn from_nanos(nanos: i128) -> codec::Result<Self> {
        const SECOND: i64 = NANOS_PER_SECOND as i64;
        let timestamp = match i64::try_from(nanos) {
            Ok(nanos) => Self::from_epoch(nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND) as u32),
            Err(_) => Self::from_wide_nanos(nanos),
        };
        timestamp.ok_or_else(|| codec::Error::new("a timestamp is out of range"))
    }

    #[cold]
    fn from_wide_nanos(nanos: i128) -> Option<Self> {
        let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
        Self::from_epoch(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)
    }
}

impl Date {
    /// From a year, and a month and a day that count from 1. It is an error if the calendar has no such day.
    pub fn new(year: i32, month: u32, day: u32) -> crate::Result<Self> {
        let date = NaiveDate::from_ymd_opt(year, month, day);
        date.map(Self).ok_or_else(|| format!("there is no date {year:04}-{month:02}-{day:02}").into())
    }

    /// From the days since 1970-01-01, if that is in range.
    #[inline(always)]
    pub fn from_epoch_days(days: i32) -> Option<Self> {
        // From 1901 to 2099 every fourth year is a leap year, which takes far less work than the whole calendar.
        const FIRST_DAY: i32 = -25_202;
        const DAYS_IN_4_YEARS: u32 = 1461;
        const NEW_YEARS_DAYS: &[NaiveDate; 199] = &{
            let (mut days, mut years) = ([NaiveDate::MIN; _], 0);
            while years < days.len() {
                days[years] = NaiveDate::from_yo_opt(1901 + years as i32, 1).unwrap();
                years += 1;
            }
            days
        };
        let day = days.wrapping_sub(FIRST_DAY).cast_unsigned();
        if day >= DAYS_IN_4_YEARS * NEW_YEARS_DAYS.len() as u32 / 4 {
            return Self::from_distant_days(days);
        }
        let (years, quarter_days) = ((4 * day + 3) / DAYS_IN_4_YEARS, (4 * day + 3) % DAYS_IN_4_YEARS);
        NEW_YEARS_DAYS[years as usize].with_ordinal(quarter_days / 4 + 1).map(Self)
    }

    #[inline(never)]
    fn from_distant_days(days: i32) -> Option<Self> {
        NaiveDate::from_epoch_days(days).map(Self)
    }

    /// The year, in which 0 is 1 BCE.
    pub fn year(&self) -> i32 {
        self.0.year()
    }

    /// From 1 to 12.
    pub fn month(&self) -> u32 {
        self.0.month()
    }

    /// The day of the month, from 1.
    pub fn day(&self) -> u32 {
        self.0.day()
    }

    /// The day of the week.
    pub fn weekday(&self) -> Weekday {
        self.0.weekday()
    }

    /// The first day of its month.
    pub fn first_of_month(self) -> Self {
        self - Days(self.0.day0().into())
    }

    /// The instant at which it starts in UTC.
    pub fn midnight(self) -> Timestamp {
        Timestamp(self.0.and_time(NaiveTime::MIN).and_utc())
    }

    #[inline]
    pub(crate) fn days(self) -> i128 {
        self.0.to_epoch_days().into()
    }

    #[inline(always)]
    pub(crate) fn from_days(days: i128) -> codec::Result<Self> {
        let date = days.try_into().ok().and_then(Self::from_epoch_days);
        date.ok_or_else(|| codec::Error::new("a date is out of range"))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! wraps {
    ($type:ident($inner:ty), $to_number:ident, $from_number:ident) => {
        impl Deref for $type {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl From<$inner> for $type {
            fn from(inner: $inner) -> Self {
                Self(inner)
            }
        }

        impl Serialize for $type {
            #[inline]
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                Special::$type.serialize(self.$to_number(), to)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            #[inline(always)]
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Self::$from_number(Special::$type.deserialize(from)?).map_err(de::Error::custom)
            }
        }
    };
}

wraps!(Timestamp(DateTime<Utc>), nanos, from_nanos);
wraps!(Date(NaiveDate), days, from_days);
