//! `Decimal`, checked against integers of unlimited size.

use std::panic::{UnwindSafe, catch_unwind};

use fastrand::Rng;
use num_bigint::{BigInt, Sign};
use shufflebox::Rounding::{self, Ceiling, Down, Floor, HalfDown, HalfEven, HalfUp, Up};
use shufflebox::{Decimal, Text};

const ROUNDINGS: [Rounding; 7] = [HalfUp, HalfDown, HalfEven, Up, Down, Ceiling, Floor];

/// Numbers of every length, with many at the edges of the fast paths and many that make ties.
fn units(random: &mut Rng) -> i128 {
    let number = match random.u8(..5) {
        0 => random.i128(-12..=12),
        1 => (i128::MAX >> random.u32(..128)).saturating_add(random.i128(-1..=2)),
        2 => [1, 2, 5, 15, 25][random.usize(..5)] * 10i128.pow(random.u32(..37)) + random.i128(-1..=1),
        3 if random.u8(..10) == 0 => return i128::MIN,
        _ => random.i128(0..) >> random.u32(..128),
    };
    if random.bool() { -number } else { number }
}

fn ten_to(power: u8) -> BigInt {
    BigInt::from(10).pow(power.into())
}

fn fit(number: BigInt) -> Option<i128> {
    number.try_into().ok()
}

/// Picks between the two integers around `numerator / denominator`, by the definition of each rounding.
fn rounded(numerator: BigInt, denominator: BigInt, rounding: Rounding) -> Option<i128> {
    let down = numerator.checked_div(&denominator)?;
    let error = |candidate: &BigInt| (candidate * &denominator - &numerator).into_parts().1;
    if error(&down).bits() == 0 {
        return fit(down);
    }
    let up = &down + if numerator.sign() * denominator.sign() == Sign::Minus { -1 } else { 1 };
    fit(match rounding {
        HalfUp | HalfDown | HalfEven if error(&up) < error(&down) => up,
        HalfUp | HalfDown | HalfEven if error(&up) > error(&down) => down,
        HalfEven if down.bit(0) => up,
        Up | HalfUp => up,
        Down | HalfDown | HalfEven => down,
        Ceiling => up.max(down),
        Floor => up.min(down),
    })
}

fn agrees_at_scales<const A: u8, const B: u8, const TO: u8>() {
    let mut random = Rng::with_seed(u64::from_le_bytes([A, B, TO, 0, 0, 0, 0, 0]));
    for _ in 0..4000 {
        let (a, b) =
            (Decimal::<A>::from_units(units(&mut random)), Decimal::<B>::from_units(units(&mut random)));
        let (big_a, big_b) = (BigInt::from(a.units()) * ten_to(TO), BigInt::from(b.units()));
        let rounding = ROUNDINGS[random.usize(..7)];
        let check = |what: &str, found: Option<Decimal<TO>>, expected| {
            assert_eq!(found.map(Decimal::units), expected, "{what} of {a} and {b} to {TO}, {rounding:?}");
        };
        check(
            "product",
            a.checked_mul_rounded(b, rounding),
            rounded(&big_a * &big_b, ten_to(A + B), rounding),
        );
        let quotient = rounded(&big_a * ten_to(B), &big_b * ten_to(A), rounding);
        check("quotient", a.checked_div_rounded(b, rounding), quotient);

        let to_scale = |rounding| rounded(big_a.clone(), ten_to(A), rounding);
        let exactly = to_scale(Floor).filter(|&floor| Some(floor) == to_scale(Ceiling));
        check("round", a.checked_round(rounding), to_scale(rounding));
        check("rescale", a.checked_rescale(), exactly);
        for text in [a.to_string(), format!("{}e-{A}", a.units())] {
            check("parse", text.parse().ok(), exactly);
            check("parse_rounded", Decimal::parse_rounded(&text, rounding).ok(), to_scale(rounding));
            assert_eq!(Ok(a.to_f64()), text.parse());
        }
    }
}

#[test]
fn results_are_rounded_once_and_overflow_only_if_they_do_not_fit() {
    agrees_at_scales::<0, 0, 0>();
    agrees_at_scales::<2, 2, 2>();
    agrees_at_scales::<6, 0, 2>();
    agrees_at_scales::<1, 3, 9>();
    agrees_at_scales::<18, 18, 18>();
    agrees_at_scales::<22, 30, 5>();
    agrees_at_scales::<38, 38, 0>();
    agrees_at_scales::<38, 0, 0>();
    agrees_at_scales::<0, 38, 38>();
}

#[test]
fn sums_and_products_are_exact_or_none() {
    let mut random = Rng::with_seed(1);
    for _ in 0..200_000 {
        let (x, y) = (units(&mut random), units(&mut random));
        let (a, b, big) = (Decimal::<2>::from_units(x), Decimal::<2>::from_units(y), BigInt::from(x));
        assert_eq!(a.checked_add(b).map(Decimal::units), fit(&big + y), "{a} + {b}");
        assert_eq!(a.checked_sub(b).map(Decimal::units), fit(&big - y), "{a} - {b}");
        assert_eq!(a.checked_mul(b).map(Decimal::<4>::units), fit(&big * y), "{a} * {b}");
        assert_eq!(a.checked_mul(y as i64).map(Decimal::<2>::units), fit(&big * (y as i64)), "{a} * {y}");
    }
}

#[test]
fn each_rounding_does_what_its_name_says() {
    let row = |rounding| {
        [25, 35, 26, 21, -25, -21].map(|tenths| Decimal::<1>::from_units(tenths).round::<0>(rounding).units())
    };
    assert_eq!(row(HalfUp), [3, 4, 3, 2, -3, -2]);
    assert_eq!(row(HalfDown), [2, 3, 3, 2, -2, -2]);
    assert_eq!(row(HalfEven), [2, 4, 3, 2, -2, -2]);
    assert_eq!(row(Up), [3, 4, 3, 3, -3, -3]);
    assert_eq!(row(Down), [2, 3, 2, 2, -2, -2]);
    assert_eq!(row(Ceiling), [3, 4, 3, 3, -2, -2]);
    assert_eq!(row(Floor), [2, 3, 2, 2, -3, -3]);
}

fn panic_of<T: std::fmt::Debug>(work: impl FnOnce() -> T + UnwindSafe) -> String {
    *catch_unwind(work).unwrap_err().downcast().unwrap()
}

#[test]
fn an_operation_that_cannot_be_exact_says_so() {
    let (large, price) = (Decimal::<0>::from_units(10i128.pow(38)), Decimal::<2>::from_units(1999));
    let overflows = |operation: String| format!("{operation} overflows: a Decimal has room for 38 digits");
    assert_eq!(panic_of(|| large + large), overflows(format!("{large} + {large}")));
    assert_eq!(panic_of(|| -large - large), overflows(format!("-{large} - {large}")));
    assert_eq!(panic_of(|| large * price), overflows(format!("{large} * 19.99")));
    assert_eq!(panic_of(|| large * 2), overflows(format!("{large} * 2")));
    assert_eq!(panic_of(|| large.div_rounded::<2>(3, Up)), overflows(format!("{large} / 3")));
    assert_eq!(panic_of(|| price.div_rounded::<2>(0, Up)), "19.99 is divided by zero");
    assert_eq!(panic_of(|| price.rescale::<1>()), "19.99 does not fit a Decimal<1>");
    assert!(panic_of(|| Decimal::<0>::from_units(i128::MIN).abs()).contains("overflows"));
}

#[test]
fn decimals_convert_to_and_from_integers_floats_and_text() {
    assert_eq!(Decimal::<18>::from(u64::MAX).to_string(), "18446744073709551615.000000000000000000");
    assert_eq!(i64::try_from(Decimal::<2>::from(-7)), Ok(-7));
    let error = u8::try_from(Decimal::<2>::from_units(150)).unwrap_err();
    assert_eq!(error.to_string(), "1.50 is not a whole number that fits u8");
    assert!(u8::try_from(Decimal::<2>::from(256)).is_err());

    let cents = |float, rounding| Decimal::<2>::from_f64(float, rounding).ok().map(Decimal::units);
    assert_eq!([cents(2.675, HalfUp), cents(0.1, Up), cents(-5e-324, Floor)], [268, 10, -1].map(Some));
    assert_eq!([f64::NAN, f64::INFINITY, 1e37].map(|float| cents(float, Down)), [None; 3]);

    for (text, cents) in [("+.5", 50), ("-3.", -300), ("1.500", 150), ("1.25E+2", 12500), ("0e999", 0)] {
        assert_eq!(Text::new(text).parse::<Decimal<2>>().unwrap().units(), cents);
    }
    for text in ["", "-", ".", "1,5", " 1", "1.2.3", "--1", "1e", "e1", "1e1.5", "1e99999", "NaN"] {
        let error = text.parse::<Decimal<2>>().unwrap_err();
        assert_eq!(error.to_string(), format!("{text:?} is not a decimal number of up to 38 digits"));
    }
    let error = "1.005".parse::<Decimal<2>>().unwrap_err();
    assert_eq!(error.to_string(), r#""1.005" does not fit a Decimal<2>"#);
}
