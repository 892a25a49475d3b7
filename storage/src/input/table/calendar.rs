//! Dates and timestamps in the legacy calendar of Spark and Hive.
//!
//! Before Spark 3, and since then in its LEGACY mode, days up to 1582-10-04 are Julian. Every other tool counts them in
//! the Gregorian calendar, and so sees another date. Spark's own readers keep the year, month and day, and so do we.

use chrono::NaiveDate;

use crate::encoding::Checked;
use crate::encoding::scalar::SECONDS_PER_DAY;

/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01, in seconds since 1970. Before it, the old and new Java libraries disagree on time zones' offsets.
const FIRST_STANDARD_SECOND: i64 = -2_208_988_800;
/// The Julian 0000-03-01, in days since 1970.
const JULIAN_ORIGIN: i64 = -719_470;
const UTC_NAMES: [&str; 5] = ["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z"];

/// Which of a file's values are in the legacy calendar. By default, none are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calendar {
    /// Whether dates, and timestamps that count units since 1970 in UTC, are in the legacy calendar.
    is_legacy: bool,
    /// Whether INT96 timestamps are in the legacy calendar, which Spark used for them until 3.1.
    is_int96_legacy: bool,
    is_written_in_utc: bool,
}

impl Calendar {
    /// Reads the marks that Spark and Hive leave in a file's key-value metadata.
    pub fn from_metadata<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Self {
        let has = |key| value_of(key).is_some();
        let version = match value_of("org.apache.spark.version") {
            Some(version) => {
                let mut numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
                numbers.next().zip(numbers.next())
            }
            // Spark 2 did not always record its version.
            None => has("org.apache.spark.sql.parquet.row.metadata").then_some((2, 0)),
        };
        let is_older_than = |release| version.is_some_and(|version| version < release);
        // Hive has one key for Parquet and another for Avro.
        let is_legacy_hive =
            value_of("writer.date.proleptic").or_else(|| value_of("writer.proleptic")) == Some("false");
        let zone = value_of("org.apache.spark.timeZone").or_else(|| value_of("writer.time.zone"));
        Self {
            is_legacy: is_older_than((3, 0)) || has("org.apache.spark.legacyDateTime") || is_legacy_hive,
            is_int96_legacy: is_older_than((3, 1)) || has("org.apache.spark.legacyINT96"),
            is_written_in_utc: zone.is_some_and(|zone| UTC_NAMES.contains(&zone)),
        }
    }

    /// Whether any date, or any timestamp but an INT96, needs converting.
    pub fn is_legacy(self) -> bool {
        self.is_legacy
    }

    /// Converts one of the file's dates to Gregorian days since 1970.
    #[inline]
    pub fn date(self, days: i32) -> Checked<i32> {
        // The cast is safe: `chrono` refuses any year whose days would not fit an `i32`.
        if self.is_legacy { rebase_days(days.into()).map(|days| days as i32) } else { Ok(days) }
    }

    /// Converts one of the file's timestamps with a zone to Gregorian seconds since 1970. Timestamps without a zone are
    /// never in the legacy calendar.
    #[inline]
    pub fn instant(self, seconds: i64) -> Checked<i64> {
        if self.is_legacy { self.rebase_seconds(seconds) } else { Ok(seconds) }
    }

    /// Like [`Self::instant`], for an INT96.
    #[inline]
    pub(super) fn int96_instant(self, seconds: i64) -> Checked<i64> {
        if self.is_int96_legacy { self.rebase_seconds(seconds) } else { Ok(seconds) }
    }

    /// Converts a legacy timestamp. A timestamp before 1900 can be converted only if it was written in UTC.
    fn rebase_seconds(self, seconds: i64) -> Checked<i64> {
        if seconds >= FIRST_STANDARD_SECOND {
            return Ok(seconds);
        }
        if !self.is_written_in_utc {
            return Err(
                "it has a timestamp before 1900 in Spark's legacy calendar, whose meaning depends on the \
                writer's time zone: write the file again with Spark's rebase modes set to CORRECTED"
                    .into(),
            );
        }
        let days = rebase_days(seconds.div_euclid(SECONDS_PER_DAY))?;
        Ok(days * SECONDS_PER_DAY + seconds.rem_euclid(SECONDS_PER_DAY))
    }
}

/// Converts a legacy date to the Gregorian date with the same year, month and day. Both are in days since 1970.
fn rebase_days(days: i64) -> Checked<i64> {
    if days >= FIRST_GREGORIAN_DAY {
        return Ok(days);
    }
    // In years that start on 1 March, the leap day is the last, and every fourth year has one.
    let quarter_days = 4 * (days - JULIAN_ORIGIN) + 3;
    let (year, day_of_year) = (quarter_days.div_euclid(1461), quarter_days.rem_euclid(1461) / 4);
    // A 29 February that the Gregorian calendar lacks becomes 1 March, as in Spark.
    let first_of_march = year.try_into().ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    let first_of_march =
        first_of_march.ok_or_else(|| format!("a date of {days} days is beyond the calendar"))?;
    Ok(i64::from(first_of_march.to_epoch_days()) + day_of_year)
}
