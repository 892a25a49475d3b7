//! The 128-bit arithmetic under decimals.
//!
//! In WebAssembly a 128-bit product or quotient is a library call, so small numbers take a 64-bit path.

use super::MAX_SCALE;

#[inline(always)]
pub const fn ten_to(power: u8) -> i128 {
    const POWERS: [i128; MAX_SCALE as usize + 1] = {
        let (mut powers, mut at) = ([1; _], 1);
        while at < powers.len() {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    POWERS[power as usize]
}

#[inline]
pub fn with_sign(negative: bool, magnitude: u128) -> Option<i128> {
    if negative { 0i128.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// `a * b`, unless that overflows.
#[inline(always)]
pub fn product(a: i128, b: i128) -> Option<i128> {
    let (short_a, short_b) = (a as i64, b as i64);
    // The magnitude of `n` is at most 2 to this power. Even `i64::checked_mul` would be a library call.
    let bits = |n: i64| i64::BITS - (n ^ (n >> 63)).leading_zeros();
    let is_short = i128::from(short_a) == a && i128::from(short_b) == b && bits(short_a) + bits(short_b) < 63;
    Some(if is_short { short_a.wrapping_mul(short_b).into() } else { wide_product(a, b)? })
}

/// Kept out of line, or the compiler would merge the 64-bit path into this 128-bit multiplication.
#[cold]
#[inline(never)]
fn wide_product(a: i128, b: i128) -> Option<i128> {
    a.checked_mul(b)
}

/// `dividend / divisor` for a positive divisor, unless there is a remainder.
#[inline]
pub fn exact_quotient(dividend: i128, divisor: i128) -> Option<i128> {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => (dividend % divisor == 0).then(|| (dividend / divisor).into()),
        _ => (dividend % divisor == 0).then(|| dividend / divisor),
    }
}

/// The quotient and remainder of `a * b / divisor`, for a divisor of at most 2^127. The product may take 256 bits.
/// None if the divisor is 0, or the quotient overflows.
pub fn multiply_and_divide(a: u128, b: u128, divisor: u128) -> Option<(u128, u128)> {
    let (low, high) = a.carrying_mul(b, 0);
    if high >= divisor {
        return None;
    }
    if high == 0 {
        return Some((low / divisor, low % divisor));
    }
    // Long division, one bit at a time.
    let (mut quotient, mut remainder) = (0, high);
    for bit in (0..u128::BITS).rev() {
        remainder = (remainder << 1) | ((low >> bit) & 1);
        if remainder >= divisor {
            remainder -= divisor;
            quotient |= 1 << bit;
        }
    }
    Some((quotient, remainder))
}
