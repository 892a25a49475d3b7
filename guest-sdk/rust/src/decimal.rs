//! Exact decimal numbers.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::{Error, Result, Special};
use crate::{FromText, Text};

const MAX_SCALE: u8 = 38;

/// A number with exactly `SCALE` decimals, such as money. Nothing is ever rounded: reading a number that
/// needs more decimals is an error, and arithmetic that overflows panics.
///
/// ```
/// let price: shufflebox::Decimal<2> = shufflebox::Text::new("12.5").parse()?;
/// assert_eq!((price * 3).to_string(), "37.50");
/// # shufflebox::Result::Ok(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal<const SCALE: u8>(i128);

impl<const SCALE: u8> Decimal<SCALE> {
    const KIND: Special = {
        assert!(SCALE <= MAX_SCALE, "a decimal has at most 38 decimals");
        Special::Decimal(SCALE)
    };

    /// From a count of its smallest unit: for `Decimal<2>`, cents.
    pub const fn from_units(units: i128) -> Self {
        Self(units)
    }

    /// The count of its smallest unit.
    pub const fn units(self) -> i128 {
        self.0
    }
}

impl<const SCALE: u8> FromText for Decimal<SCALE> {
    const EXPECTED: &str = "a decimal number with few enough decimals";

    fn from_text(text: &Text) -> Option<Self> {
        Exact::parse(text).and_then(|exact| exact.rescale(SCALE)).ok().map(Self)
    }
}

impl<const SCALE: u8> fmt::Display for Decimal<SCALE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Exact { units: self.0, scale: SCALE }.fmt(f)
    }
}

impl<const SCALE: u8> fmt::Debug for Decimal<SCALE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const SCALE: u8> Serialize for Decimal<SCALE> {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        Self::KIND.serialize(self.0, to)
    }
}

impl<'de, const SCALE: u8> Deserialize<'de> for Decimal<SCALE> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        Self::KIND.deserialize(from).map(Self)
    }
}

impl<const SCALE: u8> Add for Decimal<SCALE> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.strict_add(other.0))
    }
}

impl<const SCALE: u8> Sub for Decimal<SCALE> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.strict_sub(other.0))
    }
}

impl<const SCALE: u8> Neg for Decimal<SCALE> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.strict_neg())
    }
}

impl<const SCALE: u8> Mul<i64> for Decimal<SCALE> {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self(self.0.strict_mul(times.into()))
    }
}

impl<const SCALE: u8> AddAssign for Decimal<SCALE> {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<const SCALE: u8> SubAssign for Decimal<SCALE> {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl<const SCALE: u8> Sum for Decimal<SCALE> {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self(0), Add::add)
    }
}

/// A decimal whose scale is known only at run time.
#[derive(Clone, Copy)]
pub struct Exact {
    pub units: i128,
    pub scale: u8,
}

fn ten_to(power: u8) -> i128 {
    10i128.pow(power.into())
}

impl Exact {
    pub fn parse(text: &Text) -> Result<Self> {
        let parse = || {
            let (sign, digits) = match text.as_bytes() {
                [b'-', digits @ ..] => (-1, digits),
                [b'+', digits @ ..] | digits => (1, digits),
            };
            let mut parts = digits.splitn(2, |&byte| byte == b'.');
            let (whole, decimals) = (parts.next()?, parts.next().unwrap_or_default());
            let mut digits = whole.iter().chain(decimals).peekable();
            digits.peek()?;
            let units = digits.try_fold(0i128, |units, &digit| {
                units.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
            })?;
            let scale = u8::try_from(decimals.len()).ok().filter(|&scale| scale <= MAX_SCALE)?;
            Some(Self { units: sign * units, scale })
        };
        parse().ok_or_else(|| Error::new(format_args!("{text:?} is not a decimal number")))
    }

    /// The units at another scale, if no digit is lost.
    pub fn rescale(self, scale: u8) -> Result<i128> {
        let factor = ten_to(scale.abs_diff(self.scale));
        let units = if scale >= self.scale {
            self.units.checked_mul(factor)
        } else {
            (self.units % factor == 0).then(|| self.units / factor)
        };
        units.ok_or_else(|| Error::new(format_args!("{self} does not fit a Decimal<{scale}>")))
    }

    /// The floor, and the remainder in units of the 38th decimal.
    pub fn split(self) -> (i128, i128) {
        let one = ten_to(self.scale);
        (self.units.div_euclid(one), self.units.rem_euclid(one) * ten_to(MAX_SCALE - self.scale))
    }

    /// Undoes [`split`](Self::split), with as few decimals as will do.
    pub fn join(floor: i128, mut remainder: i128) -> Result<Self> {
        let mut scale = MAX_SCALE;
        for zeros in [32, 16, 8, 4, 2, 1] {
            if scale >= zeros && remainder % ten_to(zeros) == 0 {
                (remainder, scale) = (remainder / ten_to(zeros), scale - zeros);
            }
        }
        let units = floor.checked_mul(ten_to(scale)).and_then(|units| units.checked_add(remainder));
        units.map(|units| Self { units, scale }).ok_or_else(|| Error::new("a decimal has too many digits"))
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (one, magnitude) = (ten_to(self.scale) as u128, self.units.unsigned_abs());
        write!(f, "{}{}", if self.units < 0 { "-" } else { "" }, magnitude / one)?;
        match usize::from(self.scale) {
            0 => Ok(()),
            width => write!(f, ".{:0width$}", magnitude % one),
        }
    }
}
