//! The operators of decimals, and their `checked_` forms.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::integer::product;
use super::rounding::Unrounded;
use super::{Decimal, Exact, Rounding};

/// What a [`Decimal`] can be multiplied or divided by with rounding: a decimal of any scale, or an integer.
pub trait Operand: Copy {
    #[doc(hidden)]
    fn exact(self) -> Exact;
}

impl<const SCALE: u8> Operand for Decimal<SCALE> {
    #[inline(always)]
    fn exact(self) -> Exact {
        Exact { units: self.0, scale: Self::DECIMALS }
    }
}

macro_rules! integer_operands {
    ($($type:ty)*) => {$(
        impl Operand for $type {
            #[inline(always)]
            fn exact(self) -> Exact {
                Exact { units: self as i128, scale: 0 }
            }
        }
    )*};
}

integer_operands!(u8 u16 u32 u64 usize i8 i16 i32 i64 i128 isize);

/// Gives the type of an exact product: `Decimal<A>` times `Decimal<B>` is `Decimal<{A + B}>`, and times `i64` is `Decimal<A>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be multiplied exactly by `{Factor}`",
    note = "a factor is an i64 or a Decimal, and a product has at most 38 decimals: `mul_rounded` gives fewer"
)]
pub trait Product<Factor> {
    /// The product's type.
    type Output: FromUnits;
}

/// Any `Decimal`, in code that cannot name its scale.
pub trait FromUnits {
    fn from_units(units: i128) -> Self;
}

impl<const SCALE: u8> FromUnits for Decimal<SCALE> {
    #[inline(always)]
    fn from_units(units: i128) -> Self {
        Self(units)
    }
}

impl<const SCALE: u8> Product<i64> for Decimal<SCALE> {
    type Output = Self;
}

/// Stable Rust cannot add const parameters, so this lists each pair of scales whose sum is at most 38.
/// Each step takes the next scale from the first list, and drops the largest from the second.
macro_rules! products {
    ([] []) => {};
    ([$a:literal $($later:literal)*] [$largest:literal $($b:literal)*]) => {
        products!($a times $largest $($b)*);
        products!([$($later)*] [$($b)*]);
    };
    ($a:literal times $($b:literal)*) => {$(
        #[doc(hidden)]
        #[diagnostic::do_not_recommend]
        impl Product<Decimal<$b>> for Decimal<$a> {
            type Output = Decimal<{ $a + $b }>;
        }
    )*};
}

products!(
    [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38]
    [38 37 36 35 34 33 32 31 30 29 28 27 26 25 24 23 22 21 20 19 18 17 16 15 14 13 12 11 10 9 8 7 6 5 4 3 2 1 0]
);

impl<const SCALE: u8> Decimal<SCALE> {
    /// As `+`, but None if the sum overflows.
    #[inline(always)]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }

    /// As `-`, but None if the difference overflows.
    #[inline(always)]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }

    /// As `*`, but None if the product overflows.
    #[inline(always)]
    pub fn checked_mul<F: Operand>(self, factor: F) -> Option<<Self as Product<F>>::Output>
    where
        Self: Product<F>,
    {
        product(self.0, factor.exact().units).map(FromUnits::from_units)
    }

    /// The product, rounded to `TO` decimals. It panics only if the rounded product overflows, not the exact one.
    #[track_caller]
    pub fn mul_rounded<const TO: u8>(self, factor: impl Operand, rounding: Rounding) -> Decimal<TO> {
        or_overflow(self.checked_mul_rounded(factor, rounding), self, '*', factor)
    }

    /// As [`mul_rounded`](Self::mul_rounded), but None if the product overflows.
    pub fn checked_mul_rounded<const TO: u8>(
        self,
        factor: impl Operand,
        rounding: Rounding,
    ) -> Option<Decimal<TO>> {
        let Exact { units, scale } = factor.exact();
        let exponent = i32::from(Decimal::<TO>::DECIMALS) - i32::from(Self::DECIMALS) - i32::from(scale);
        Unrounded::new(self.0, units, 1, exponent)?.round(rounding).map(Decimal)
    }

    /// The quotient, rounded to `TO` decimals. It panics if the divisor is 0, or the quotient overflows.
    #[track_caller]
    pub fn div_rounded<const TO: u8>(self, divisor: impl Operand, rounding: Rounding) -> Decimal<TO> {
        assert!(divisor.exact().units != 0, "{self} is divided by zero");
        or_overflow(self.checked_div_rounded(divisor, rounding), self, '/', divisor)
    }

    /// As [`div_rounded`](Self::div_rounded), but None if the divisor is 0, or the quotient overflows.
    pub fn checked_div_rounded<const TO: u8>(
        self,
        divisor: impl Operand,
        rounding: Rounding,
    ) -> Option<Decimal<TO>> {
        let Exact { units, scale } = divisor.exact();
        let exponent = i32::from(Decimal::<TO>::DECIMALS) - i32::from(Self::DECIMALS) + i32::from(scale);
        Unrounded::new(self.0, 1, units, exponent)?.round(rounding).map(Decimal)
    }

    /// The number without its sign.
    #[inline]
    #[track_caller]
    pub fn abs(self) -> Self {
        if self.0 < 0 { -self } else { self }
    }
}

#[inline(always)]
#[track_caller]
fn or_overflow<T>(result: Option<T>, left: impl Operand, operator: char, right: impl Operand) -> T {
    let Some(result) = result else {
        let (left, right) = (left.exact(), right.exact());
        overflow(left.units, left.scale, operator, right.units, right.scale)
    };
    result
}

/// Takes integers and not [`Exact`], which the caller would have to write to memory even when nothing overflows.
#[cold]
#[inline(never)]
#[track_caller]
fn overflow(left: i128, left_scale: u8, operator: char, right: i128, right_scale: u8) -> ! {
    let (left, right) =
        (Exact { units: left, scale: left_scale }, Exact { units: right, scale: right_scale });
    panic!("{left} {operator} {right} overflows: a Decimal has room for 38 digits")
}

impl<const SCALE: u8> Add for Decimal<SCALE> {
    type Output = Self;

    #[inline(always)]
    #[track_caller]
    fn add(self, other: Self) -> Self {
        or_overflow(self.checked_add(other), self, '+', other)
    }
}

impl<const SCALE: u8> Sub for Decimal<SCALE> {
    type Output = Self;

    #[inline(always)]
    #[track_caller]
    fn sub(self, other: Self) -> Self {
        or_overflow(self.checked_sub(other), self, '-', other)
    }
}

impl<const SCALE: u8> Neg for Decimal<SCALE> {
    type Output = Self;

    #[inline(always)]
    #[track_caller]
    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl<const SCALE: u8> Mul<i64> for Decimal<SCALE> {
    type Output = Self;

    #[inline(always)]
    #[track_caller]
    fn mul(self, times: i64) -> Self {
        or_overflow(product(self.0, times.into()).map(Self), self, '*', times)
    }
}

impl<const A: u8, const B: u8> Mul<Decimal<B>> for Decimal<A>
where
    Self: Product<Decimal<B>>,
{
    type Output = <Self as Product<Decimal<B>>>::Output;

    #[inline(always)]
    #[track_caller]
    fn mul(self, factor: Decimal<B>) -> Self::Output {
        or_overflow(self.checked_mul(factor), self, '*', factor)
    }
}

impl<const SCALE: u8> AddAssign for Decimal<SCALE> {
    #[inline(always)]
    #[track_caller]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<const SCALE: u8> SubAssign for Decimal<SCALE> {
    #[inline(always)]
    #[track_caller]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl<const SCALE: u8> MulAssign<i64> for Decimal<SCALE> {
    #[inline(always)]
    #[track_caller]
    fn mul_assign(&mut self, times: i64) {
        *self = *self * times;
    }
}

impl<const SCALE: u8> Sum for Decimal<SCALE> {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::ZERO, Add::add)
    }
}
