//! Timestamps and dates that the output formats know as such.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::codec::{self, NANOS_PER_SECOND, Special};

/// An instant, to the nanosecond. Its text is RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub DateTime<Utc>);

/// A day in the calendar. Its text is `2026-01-02`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub NaiveDate);

impl Timestamp {
    /// Its day in UTC.
    pub fn date(self) -> Date {
        Date(self.0.date_naive())
    }

    pub(crate) fn nanos(self) -> i128 {
        i128::from(self.0.timestamp()) * NANOS_PER_SECOND + i128::from(self.0.timestamp_subsec_nanos())
    }

    pub(crate) fn from_nanos(nanos: i128) -> codec::Result<Self> {
        let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok();
        seconds
            .and_then(|seconds| DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32))
            .map(Self)
            .ok_or_else(|| codec::Error::new("a timestamp is out of range"))
    }
}

impl Date {
    pub(crate) fn days(self) -> i128 {
        self.0.to_epoch_days().into()
    }

    pub(crate) fn from_days(days: i128) -> codec::Result<Self> {
        let date = days.try_into().ok().and_then(NaiveDate::from_epoch_days);
        date.map(Self).ok_or_else(|| codec::Error::new("a date is out of range"))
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

        impl FromStr for $type {
            type Err = chrono::ParseError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                Special::$type.serialize(self.$to_number(), to)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Self::$from_number(Special::$type.deserialize(from)?).map_err(de::Error::custom)
            }
        }
    };
}

wraps!(Timestamp(DateTime<Utc>), nanos, from_nanos);
wraps!(Date(NaiveDate), days, from_days);
