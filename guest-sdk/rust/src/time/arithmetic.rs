//! Moving dates and timestamps through the calendar, and the distance between two of them.

use std::fmt::{Debug, Display};
use std::ops::{Add, AddAssign, Sub, SubAssign};

use chrono::TimeDelta;

use super::{Date, Timestamp};

/// A number of days, to add to a [`Date`] or a [`Timestamp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Days(pub i64);

/// A number of months. As in SQL, a day that the resulting month lacks becomes that month's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Months(pub i64);

/// A number of years, each of which is twelve [`Months`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Years(pub i64);

/// What can be added to a `T`: [`Days`], [`Months`] or [`Years`], and to a [`Timestamp`] also a [`TimeDelta`].
#[diagnostic::on_unimplemented(
    note = "add Days(n), Months(n) or Years(n), or to a Timestamp also a TimeDelta"
)]
pub trait Span<T>: Copy + Debug {
    /// `start` moved by this span times `sign`, which is 1 or -1. None if that is out of range.
    #[doc(hidden)]
    fn shift(self, start: T, sign: i64) -> Option<T>;
}

impl Span<Date> for Days {
    #[inline]
    fn shift(self, start: Date, sign: i64) -> Option<Date> {
        let days = chrono::Days::new(self.0.unsigned_abs());
        let forward = self.0.signum() == sign;
        if forward { start.0.checked_add_days(days) } else { start.0.checked_sub_days(days) }.map(Date)
    }
}

impl Span<Date> for Months {
    fn shift(self, start: Date, sign: i64) -> Option<Date> {
        let months = chrono::Months::new(self.0.unsigned_abs().try_into().ok()?);
        let forward = self.0.signum() == sign;
        if forward { start.0.checked_add_months(months) } else { start.0.checked_sub_months(months) }
            .map(Date)
    }
}

impl Span<Date> for Years {
    fn shift(self, start: Date, sign: i64) -> Option<Date> {
        Months(self.0.checked_mul(12)?).shift(start, sign)
    }
}

/// A span of the calendar moves a timestamp's day, and keeps its time.
impl<S: Span<Date>> Span<Timestamp> for S {
    fn shift(self, start: Timestamp, sign: i64) -> Option<Timestamp> {
        let date: Date = self.shift(start.date(), sign)?;
        Some(Timestamp(date.and_time(start.time()).and_utc()))
    }
}

impl Span<Timestamp> for TimeDelta {
    fn shift(self, start: Timestamp, sign: i64) -> Option<Timestamp> {
        start.0.checked_add_signed(if sign < 0 { -self } else { self }).map(Timestamp)
    }
}

#[cold]
#[track_caller]
fn out_of_range(start: &dyn Display, operator: char, span: &dyn Debug) -> ! {
    panic!("{start} {operator} {span:?} is outside the calendar's range")
}

macro_rules! operators {
    ($type:ident) => {
        impl $type {
            /// As `+`, but None where that panics because the result is out of range.
            pub fn checked_add(self, span: impl Span<Self>) -> Option<Self> {
                span.shift(self, 1)
            }

            /// As `-`, but None where that panics because the result is out of range.
            pub fn checked_sub(self, span: impl Span<Self>) -> Option<Self> {
                span.shift(self, -1)
            }
        }

        operators!($type, '+', checked_add, Add::add, AddAssign::add_assign);
        operators!($type, '-', checked_sub, Sub::sub, SubAssign::sub_assign);
    };
    ($type:ident, $symbol:literal, $checked:ident, $op:ident::$method:ident, $assign_op:ident::$assign:ident) => {
        impl<S: Span<Self>> $op<S> for $type {
            type Output = Self;

            #[track_caller]
            fn $method(self, span: S) -> Self {
                let Some(moved) = self.$checked(span) else { out_of_range(&self, $symbol, &span) };
                moved
            }
        }

        impl<S: Span<Self>> $assign_op<S> for $type {
            #[track_caller]
            fn $assign(&mut self, span: S) {
                *self = $op::$method(*self, span);
            }
        }
    };
}

operators!(Date);
operators!(Timestamp);

impl Sub for Date {
    type Output = Days;

    fn sub(self, earlier: Self) -> Days {
        Days(i64::from(self.to_epoch_days()) - i64::from(earlier.to_epoch_days()))
    }
}

impl Sub for Timestamp {
    type Output = TimeDelta;

    fn sub(self, earlier: Self) -> TimeDelta {
        self.0 - earlier.0
    }
}
