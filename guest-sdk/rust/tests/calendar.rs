//! `Date` and `Timestamp`, checked against a calendar that is written out day by day.

use std::panic::catch_unwind;

use fastrand::Rng;
use shufflebox::{Date, Days, Months, TimeDelta, Timestamp, Years, chrono};

type YearMonthDay = (i32, u32, u32);

fn days_in(year: i32, month: u32) -> u32 {
    let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    [31, 28 + u32::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1]
}

/// Every day of the years 1590 to 2410, in order.
fn calendar() -> Vec<YearMonthDay> {
    let months = (1590..=2410).flat_map(|year| (1..=12).map(move |month| (year, month)));
    months.flat_map(|(year, month)| (1..=days_in(year, month)).map(move |day| (year, month, day))).collect()
}

fn date((year, month, day): YearMonthDay) -> Date {
    Date::new(year, month, day).unwrap()
}

#[test]
fn dates_move_as_the_calendar_does() {
    let (calendar, mut random) = (calendar(), Rng::with_seed(1));
    let epoch = calendar.binary_search(&(1970, 1, 1)).unwrap();
    for _ in 0..50_000 {
        let (from, to) = (random.usize(..calendar.len()), random.usize(..calendar.len()));
        let (start, end, days) = (date(calendar[from]), date(calendar[to]), Days(to as i64 - from as i64));
        assert_eq!((start + days, end - days, end - start), (end, start, days));
        assert_eq!(Date::from_epoch_days(from as i32 - epoch as i32), Some(start));

        let ((year, month, day), (to_year, to_month, _)) = (calendar[from], calendar[to]);
        assert_eq!((start.year(), start.month(), start.day()), (year, month, day));
        assert_eq!(format!("{year}-{month:02}-{day:02}").parse(), Ok(start));
        assert_eq!(start.first_of_month(), date((year, month, 1)));

        let clamped = |year, month| date((year, month, day.min(days_in(year, month))));
        let years = i64::from(to_year - year);
        let months = years * 12 + i64::from(to_month) - i64::from(month);
        assert_eq!([start + Months(months), start - Months(-months)], [clamped(to_year, to_month); 2]);
        assert_eq!([start + Years(years), start - Years(-years)], [clamped(to_year, month); 2]);
    }
}

#[test]
fn timestamps_move_as_their_seconds_do_and_survive_encoding() {
    let (calendar, mut random) = (calendar(), Rng::with_seed(2));
    let epoch = calendar.binary_search(&(1970, 1, 1)).unwrap() as i64;
    for _ in 0..20_000 {
        let (index, nanos) = (random.usize(..calendar.len()), random.u32(..1_000_000_000));
        let ((year, month, day), (h, m, s)) =
            (calendar[index], (random.u32(..24), random.u32(..60), random.u32(..60)));
        let seconds = (index as i64 - epoch) * 86_400 + i64::from(h * 3600 + m * 60 + s);
        let at = |seconds| Timestamp::from_epoch(seconds, nanos).unwrap();
        let start: Timestamp =
            format!("{year}-{month:02}-{day:02} {h:02}:{m:02}:{s:02}.{nanos:09}").parse().unwrap();
        assert_eq!((start, start.hour(), start.minute(), start.second()), (at(seconds), h, m, s));
        assert_eq!(serde_json::from_value::<Timestamp>(serde_json::json!(start)).unwrap(), start);

        let step = random.i64(-1_000_000..1_000_000);
        let (delta, end) = (TimeDelta::seconds(step), at(seconds + step));
        assert_eq!((start + delta, end - delta, end - start), (end, start, delta));
        assert_eq!(start - Days(step), at(seconds - step * 86_400));
    }
}

#[test]
fn text_is_read_in_the_usual_forms_or_in_a_given_one() {
    let read = |text: &str| text.parse::<Timestamp>().ok().map(|time| time.to_string());
    for text in ["T03:04:00Z", " 03:04:00 UTC", "T04:34:00+01:30", " 02:04:00-01", "T03:04:00", " 03:04"] {
        assert_eq!(read(&format!("2026-01-02{text}")).unwrap(), "2026-01-02T03:04:00Z", "{text}");
    }
    assert_eq!("2026-01-02".parse(), Ok(date((2026, 1, 2)).midnight()));
    assert_eq!(read("2016-12-31T23:59:60Z").unwrap(), "2016-12-31T23:59:59.999999999Z");
    for text in
        ["", "2026-02-29", "2026-01-02T", "2026-01-02T03", "2026-01-02T24:00", "2026-01-02 03:04:05 CET"]
    {
        assert_eq!(read(text), None, "{text}");
    }

    let read_as = |text, format| Timestamp::parse_as(text, format).unwrap().to_string();
    assert_eq!(read_as("02/Jan/2026:03:04:05 +0200", "%d/%b/%Y:%T %z"), "2026-01-02T01:04:05Z");
    assert_eq!(read_as("20260102 0304", "%Y%m%d %H%M"), "2026-01-02T03:04:00Z");
    assert_eq!(Date::parse_as("2/1/2026", "%d/%m/%Y").unwrap(), date((2026, 1, 2)));
    let error = Date::parse_as("30/2/2026", "%d/%m/%Y").unwrap_err().to_string();
    assert_eq!(error, r#""30/2/2026" does not match the format "%d/%m/%Y": input is out of range"#);
}

#[test]
fn leaving_the_calendar_is_an_error() {
    let day = date((2026, 1, 2));
    for far in [i64::MIN, -(1 << 32), 1 << 31, 1 << 32, i64::MAX] {
        assert_eq!(
            [day.checked_add(Days(far)), day.checked_sub(Months(far)), day.checked_add(Years(far))],
            [None; 3]
        );
        assert_eq!(
            [day.midnight().checked_sub(Days(far)), Timestamp::from_epoch(far.saturating_mul(1 << 20), 0)],
            [None; 2]
        );
    }
    assert_eq!(day.midnight().checked_sub(TimeDelta::MIN), None);
    assert_eq!(Timestamp::from_epoch(59, 1_000_000_000), None);
    assert_eq!(Date::new(2026, 2, 29).unwrap_err().to_string(), "there is no date 2026-02-29");
    let panic = catch_unwind(|| day + Years(300_000)).unwrap_err();
    assert_eq!(
        panic.downcast_ref::<String>().unwrap(),
        "2026-01-02 + Years(300000) is outside the calendar's range"
    );
}

#[test]
fn the_methods_of_chrono_are_still_in_reach() {
    let day = date((2026, 1, 31));
    assert_eq!(day.checked_add_months(chrono::Months::new(1)).map(Date), Some(day + Months(1)));
    assert_eq!(day.midnight().timestamp(), 1_769_817_600);
}

#[test]
fn a_count_of_days_is_the_same_date_as_in_chrono() {
    for days in (-30_000..50_000).chain([i32::MIN, i32::MAX]) {
        assert_eq!(
            Date::from_epoch_days(days),
            shufflebox::chrono::NaiveDate::from_epoch_days(days).map(Date)
        );
    }
}
