//! A quicker form of the routine that the compiler calls for a checked product of two `i128`.
//!
//! Jobs are built with overflow checks, so each product of a decimal's units goes through it. The standard routine
//! takes as long as reading a whole row. It is a weak symbol, so the linker picks our definition instead.

/// The product, wrapped if need be. It sets `overflowed` to 0 or 1.
#[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
extern "C" fn __muloti4(a: i128, b: i128, overflowed: &mut i32) -> i128 {
    // The magnitude of `n` is at most 2 to this power.
    let bits = |n: i64| i64::BITS - (n ^ (n >> 63)).leading_zeros();
    if let (Ok(a), Ok(b)) = (i64::try_from(a), i64::try_from(b))
        && bits(a) + bits(b) < 63
    {
        *overflowed = 0;
        return a.wrapping_mul(b).into();
    }
    wide_product(a, b, overflowed)
}

/// The compiler expands an unsigned product in line, so this does not call the routine above.
#[inline(never)]
fn wide_product(a: i128, b: i128, overflowed: &mut i32) -> i128 {
    let is_negative = (a < 0) != (b < 0);
    let (magnitude, is_too_large) = a.unsigned_abs().overflowing_mul(b.unsigned_abs());
    *overflowed = (is_too_large || magnitude > i128::MAX.unsigned_abs() + u128::from(is_negative)).into();
    (if is_negative { magnitude.wrapping_neg() } else { magnitude }).cast_signed()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_routine_around_every_power_of_two() {
        let near = |power: i128| [-1, 0, 1].map(|step| power.wrapping_add(step));
        let numbers: Vec<_> =
            (0..128).flat_map(|bit| near(1 << bit)).flat_map(|n| [n, n.wrapping_neg()]).collect();
        for (&a, &b) in numbers.iter().flat_map(|a| numbers.iter().map(move |b| (a, b))) {
            let mut overflowed = 7;
            let product = super::__muloti4(a, b, &mut overflowed);
            assert_eq!(
                (product, overflowed),
                (a.wrapping_mul(b), a.checked_mul(b).is_none().into()),
                "{a} * {b}"
            );
        }
    }
}
