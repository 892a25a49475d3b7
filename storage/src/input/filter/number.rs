//! Numbers as decimal digits, so that integers and decimals of any size and scale compare exactly.

use std::cmp::Ordering;

/// A number with no exponent, stripped of leading and trailing zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digits<'a> {
    /// False for zero.
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Digits<'a> {
    /// Parses digits, with perhaps a sign and a point.
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !digits.all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        Some(Self { is_negative: text.starts_with('-') && whole.len() + fraction.len() > 0, whole, fraction })
    }

    /// The number times `10^scale`, rounded down, and whether that is exact. It saturates beyond any value of a column.
    pub fn floor(self, scale: u8) -> (i128, bool) {
        let decimals = self.fraction.bytes().chain(std::iter::repeat(b'0')).take(scale.into());
        let append =
            |number: i128, digit: u8| number.saturating_mul(10).saturating_add((digit - b'0').into());
        let magnitude = self.whole.bytes().chain(decimals).fold(0, append);
        let is_exact = self.fraction.len() <= scale.into();
        (if self.is_negative { -magnitude - i128::from(!is_exact) } else { magnitude }, is_exact)
    }

    /// Compares by value.
    pub fn compare(self, other: Self) -> Ordering {
        let magnitude = |it: Self| (it.whole.len(), it.whole, it.fraction);
        match (self.is_negative, other.is_negative) {
            (false, false) => magnitude(self).cmp(&magnitude(other)),
            (true, true) => magnitude(other).cmp(&magnitude(self)),
            (is_negative, other_is_negative) => other_is_negative.cmp(&is_negative),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_compare_and_round_as_their_numbers_do() {
        let mut random = fastrand::Rng::with_seed(0);
        let print = |thousandths: i128| format!("{:07.3}", thousandths as f64 / 1000.0);
        for _ in 0..5000 {
            let [a, b] = [(); 2].map(|()| random.i128(-120..120) * 10i128.pow(random.u32(..4)));
            let (first, second) = (print(a), print(b));
            let [first, second] = [&first, &second].map(|text| Digits::parse(text).unwrap());
            assert_eq!(first.compare(second), a.cmp(&b), "{a} {b}");
            assert_eq!(first.floor(1), (a.div_euclid(100), a % 100 == 0), "{a}");
        }
        assert!(Digits::parse("-0.0") == Digits::parse("0"));
        assert!(["", "-", ".", "1e3", "1.2.3", "0x1"].into_iter().all(|text| Digits::parse(text).is_none()));
    }
}
