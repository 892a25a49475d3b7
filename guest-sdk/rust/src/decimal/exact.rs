//! Decimals as the encodings and the tables hold them, with the scale beside the digits.

use std::cmp::Ordering;
use std::fmt;

use super::MAX_SCALE;
use super::integer::{exact_quotient, product, ten_to, with_sign};
use crate::Text;
use crate::codec::{Error, Result};

/// A decimal whose scale is known only at run time.
#[derive(Clone, Copy)]
pub struct Exact {
    pub units: i128,
    pub scale: u8,
}

impl Exact {
    pub fn parse(text: &Text) -> Result<Self> {
        let parse = || {
            let (negative, digits) = match text.as_bytes() {
                [b'-', digits @ ..] => (true, digits),
                [b'+', digits @ ..] | digits => (false, digits),
            };
            let mut parts = digits.splitn(2, |&byte| byte == b'.');
            let (whole, decimals) = (parts.next()?, parts.next().unwrap_or_default());
            let mut digits = whole.iter().chain(decimals).map(|&digit| char::from(digit).to_digit(10));
            let magnitude = match whole.len() + decimals.len() {
                0 => None,
                1..=19 => digits.try_fold(0, |sum, digit| Some(sum * 10 + u64::from(digit?))).map(u128::from),
                _ => digits.try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add(digit?.into())),
            };
            let scale = u8::try_from(decimals.len()).ok().filter(|&scale| scale <= MAX_SCALE)?;
            Some(Self { units: with_sign(negative, magnitude?)?, scale })
        };
        parse().ok_or_else(|| Error::new(format_args!("{text:?} is not a decimal number")))
    }

    /// The units at another scale, if no digit is lost.
    #[inline(always)]
    pub fn rescale(self, scale: u8) -> Result<i128> {
        self.checked_rescale(scale).ok_or_else(|| self.does_not_fit(scale))
    }

    #[inline(always)]
    pub(super) fn checked_rescale(self, scale: u8) -> Option<i128> {
        match scale.cmp(&self.scale) {
            Ordering::Equal => Some(self.units),
            Ordering::Greater => product(self.units, ten_to(scale - self.scale)),
            Ordering::Less => exact_quotient(self.units, ten_to(self.scale - scale)),
        }
    }

    #[cold]
    pub(super) fn does_not_fit(self, scale: u8) -> Error {
        Error::new(format_args!("{self} does not fit a Decimal<{scale}>"))
    }

    /// Splits the number into its floor and its fractional part, the latter in units of 10^-38.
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
