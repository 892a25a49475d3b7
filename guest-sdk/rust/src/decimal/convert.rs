//! Converting decimals to other scales, and to and from text, integers and floats.

use std::fmt;
use std::str::FromStr;

use super::integer::product;
use super::rounding::Unrounded;
use super::{Decimal, Exact, Operand, Rounding};
use crate::{FromText, Text};

/// Why text or a number could not be converted to or from a [`Decimal`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecimalError(String);

impl fmt::Display for DecimalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DecimalError {}

impl<const SCALE: u8> Decimal<SCALE> {
    /// The same number with `TO` decimals. It panics if that would lose a digit, or overflow.
    #[inline]
    #[track_caller]
    pub fn rescale<const TO: u8>(self) -> Decimal<TO> {
        let Some(rescaled) = self.checked_rescale() else { panic!("{}", self.exact().does_not_fit(TO)) };
        rescaled
    }

    /// As [`rescale`](Self::rescale), but None where that panics.
    #[inline]
    pub fn checked_rescale<const TO: u8>(self) -> Option<Decimal<TO>> {
        self.exact().checked_rescale(Decimal::<TO>::DECIMALS).map(Decimal)
    }

    /// The number rounded to `TO` decimals. It panics on overflow, which is possible only if `TO` is above `SCALE`.
    #[track_caller]
    pub fn round<const TO: u8>(self, rounding: Rounding) -> Decimal<TO> {
        let Some(rounded) = self.checked_round(rounding) else { panic!("{}", self.exact().does_not_fit(TO)) };
        rounded
    }

    /// As [`round`](Self::round), but None where that panics.
    pub fn checked_round<const TO: u8>(self, rounding: Rounding) -> Option<Decimal<TO>> {
        self.checked_mul_rounded(1, rounding)
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        // If the units and the power of ten are both exact as floats, the division is the only rounding.
        if self.0.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && SCALE <= 22 {
            self.0 as i64 as f64 / Self::ONE.0 as f64
        } else {
            self.to_string().parse().expect("a decimal's text is a float's")
        }
    }

    /// Rounds the number that the float prints as, so 2.675 is a tie although its binary value is a little less.
    /// It is an error if the float is too large, infinite or NaN.
    pub fn from_f64(float: f64, rounding: Rounding) -> Result<Self, DecimalError> {
        Self::parse_rounded(&format!("{float:e}"), rounding)
    }

    /// As `parse`, but it rounds a number that has more than `SCALE` decimals.
    pub fn parse_rounded(text: &str, rounding: Rounding) -> Result<Self, DecimalError> {
        Self::parse(Text::new(text), Some(rounding))
    }

    /// Reads up to 38 digits, with an optional sign, point and exponent.
    fn parse(text: &Text, rounding: Option<Rounding>) -> Result<Self, DecimalError> {
        let malformed = || DecimalError(format!("{text:?} is not a decimal number of up to 38 digits"));
        let mut parts = text.as_bytes().splitn(2, |byte| matches!(byte, b'e' | b'E')).map(Text::new);
        let mantissa = parts.next().and_then(|digits| Exact::parse(digits).ok()).ok_or_else(malformed)?;
        let exponent = parts.next().map_or(Some(0), i16::from_text).ok_or_else(malformed)?;

        let shift = i32::from(exponent) + i32::from(Self::DECIMALS) - i32::from(mantissa.scale);
        let unrounded = || Unrounded::new(mantissa.units, 1, 1, shift);
        let units = match rounding {
            None if exponent == 0 => mantissa.checked_rescale(SCALE),
            None => unrounded().and_then(Unrounded::exactly),
            Some(rounding) => unrounded().and_then(|number| number.round(rounding)),
        };
        units.map(Self).ok_or_else(|| DecimalError(format!("{text:?} does not fit a Decimal<{SCALE}>")))
    }
}

impl<const SCALE: u8> FromStr for Decimal<SCALE> {
    type Err = DecimalError;

    fn from_str(text: &str) -> Result<Self, DecimalError> {
        Self::parse(Text::new(text), None)
    }
}

impl<const SCALE: u8> FromText for Decimal<SCALE> {
    const EXPECTED: &str = "a decimal number with few enough decimals";

    fn from_text(text: &Text) -> Option<Self> {
        Self::parse(text, None).ok()
    }
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        /// It compiles for up to 18 decimals, where every integer fits. For more, rescale a `Decimal<0>`.
        impl<const SCALE: u8> From<$type> for Decimal<SCALE> {
            #[inline(always)]
            fn from(integer: $type) -> Self {
                const { assert!(SCALE <= 18, "an integer may not fit so many decimals: rescale a Decimal<0>") };
                Self(product(integer.into(), Self::ONE.0).expect("20 digits and 18 decimals fit"))
            }
        }

        /// It is an error if the number is not whole, or is out of range.
        impl<const SCALE: u8> TryFrom<Decimal<SCALE>> for $type {
            type Error = DecimalError;

            fn try_from(decimal: Decimal<SCALE>) -> Result<Self, DecimalError> {
                let integer = decimal.checked_rescale::<0>().and_then(|whole| whole.0.try_into().ok());
                integer.ok_or_else(|| {
                    DecimalError(format!("{decimal} is not {}", <$type as FromText>::EXPECTED))
                })
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 i8 i16 i32 i64);
