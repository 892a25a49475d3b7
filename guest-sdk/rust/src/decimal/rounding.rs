//! Rounding an exact result to a whole number of units, once.

use std::cmp::Ordering;

use super::MAX_SCALE;
use super::integer::{multiply_and_divide, ten_to, with_sign};

/// Which way a result goes when it has more decimals than its type. The names are those of Java and Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest, and a tie away from zero, as SQL's `round` does.
    HalfUp,
    /// To the nearest, and a tie towards zero.
    HalfDown,
    /// To the nearest, and a tie to the even digit: banker's rounding.
    HalfEven,
    /// Away from zero.
    Up,
    /// Towards zero, which drops the extra decimals.
    Down,
    /// Towards positive infinity.
    Ceiling,
    /// Towards negative infinity.
    Floor,
}

/// A result before it is rounded. Its magnitude is `whole + remainder / divisor`.
pub struct Unrounded {
    negative: bool,
    whole: u128,
    remainder: u128,
    divisor: u128,
    /// Whether the true remainder is larger by a fraction, which an earlier division left over.
    sticky: bool,
}

impl Unrounded {
    /// `a * b / divisor * 10^exponent`. None if the divisor is 0, or the result is far too large for a decimal.
    pub fn new(a: i128, b: i128, divisor: i128, mut exponent: i32) -> Option<Self> {
        let negative = (a < 0) ^ (b < 0) ^ (divisor < 0);
        let mut divisor = divisor.unsigned_abs();
        // A product may fit 128 bits only once it is scaled down.
        if divisor == 1 && exponent < 0 {
            divisor = take_power(&mut exponent);
        }
        let (whole, remainder) = multiply_and_divide(a.unsigned_abs(), b.unsigned_abs(), divisor)?;
        let mut result = Self { negative, whole, remainder, divisor, sticky: false };
        while exponent > 0 {
            result.multiply(take_power(&mut exponent))?;
        }
        while exponent < 0 {
            result.divide(take_power(&mut exponent));
        }
        Some(result)
    }

    fn multiply(&mut self, factor: u128) -> Option<()> {
        let (carried, remainder) = multiply_and_divide(self.remainder, factor, self.divisor)?;
        (self.whole, self.remainder) = (self.whole.checked_mul(factor)?.checked_add(carried)?, remainder);
        Some(())
    }

    /// The divisor must be even, so that the sticky fraction cannot carry a remainder across the half.
    fn divide(&mut self, divisor: u128) {
        self.sticky |= self.remainder != 0;
        (self.whole, self.remainder, self.divisor) = (self.whole / divisor, self.whole % divisor, divisor);
    }

    fn is_whole(&self) -> bool {
        self.remainder == 0 && !self.sticky
    }

    /// The result, if it needs no rounding and does not overflow.
    pub fn exactly(self) -> Option<i128> {
        with_sign(self.negative, self.whole).filter(|_| self.is_whole())
    }

    /// The rounded result, unless it overflows.
    pub fn round(self, rounding: Rounding) -> Option<i128> {
        let to_half = self.remainder.cmp(&(self.divisor - self.remainder)).then(self.sticky.cmp(&false));
        let away_from_zero = match rounding {
            _ if self.is_whole() => false,
            Rounding::HalfUp => to_half.is_ge(),
            Rounding::HalfDown => to_half.is_gt(),
            Rounding::HalfEven => to_half.is_gt() || (to_half == Ordering::Equal && self.whole % 2 == 1),
            Rounding::Up => true,
            Rounding::Down => false,
            Rounding::Ceiling => !self.negative,
            Rounding::Floor => self.negative,
        };
        with_sign(self.negative, self.whole.checked_add(away_from_zero.into())?)
    }
}

/// Moves the exponent towards 0 by as much as a 128-bit power of ten can hold, and returns that power.
fn take_power(exponent: &mut i32) -> u128 {
    let step = (*exponent).clamp(-i32::from(MAX_SCALE), MAX_SCALE.into());
    *exponent -= step;
    ten_to(step.unsigned_abs() as u8) as u128
}
