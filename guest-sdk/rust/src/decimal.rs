//! Exact decimal numbers.

mod arithmetic;
mod convert;
mod exact;
mod integer;
mod rounding;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::arithmetic::{Operand, Product};
pub use self::convert::DecimalError;
pub use self::exact::Exact;
pub use self::rounding::Rounding;
use crate::codec::Special;

const MAX_SCALE: u8 = 38;

/// A number with exactly `SCALE` decimals, such as money. It has room for 38 digits in all.
///
/// Only a method that is given a [`Rounding`] ever rounds. Reading a number that needs more decimals is an error.
/// Arithmetic that overflows panics, which fails the record. The `checked_` methods give `None` instead.
///
/// Numbers that are added, subtracted or compared have the same scale, which [`rescale`](Self::rescale) changes.
/// A product has the decimals of both its factors.
///
/// ```
/// use shufflebox::{Decimal, Rounding};
///
/// let (price, discount): (Decimal<2>, Decimal<2>) = ("12.5".parse()?, "0.07".parse()?);
/// assert_eq!((price * 3).to_string(), "37.50");
/// let net: Decimal<4> = price * (Decimal::ONE - discount);
/// assert_eq!(net.round::<2>(Rounding::HalfEven).to_string(), "11.62");
/// assert_eq!(price.div_rounded::<3>(3, Rounding::HalfUp).to_string(), "4.167");
/// # shufflebox::Result::Ok(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal<const SCALE: u8>(i128);

impl<const SCALE: u8> Decimal<SCALE> {
    /// `SCALE`, checked at compile time. Code computes with this constant so that a scale above 38 does not compile.
    const DECIMALS: u8 = {
        assert!(SCALE <= MAX_SCALE, "a decimal has at most 38 decimals");
        SCALE
    };
    const KIND: Special = Special::Decimal(Self::DECIMALS);

    /// The number 0.
    pub const ZERO: Self = Self(0);
    /// The number 1.
    pub const ONE: Self = Self(integer::ten_to(Self::DECIMALS));

    /// From a count of its smallest unit: for `Decimal<2>`, cents.
    #[inline(always)]
    pub const fn from_units(units: i128) -> Self {
        Self(units)
    }

    /// The count of its smallest unit.
    #[inline(always)]
    pub const fn units(self) -> i128 {
        self.0
    }
}

impl<const SCALE: u8> fmt::Display for Decimal<SCALE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exact().fmt(f)
    }
}

impl<const SCALE: u8> fmt::Debug for Decimal<SCALE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const SCALE: u8> Serialize for Decimal<SCALE> {
    #[inline]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::KIND.serialize(self.0, to)
    }
}

impl<'de, const SCALE: u8> Deserialize<'de> for Decimal<SCALE> {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::KIND.deserialize(from).map(Self)
    }
}
