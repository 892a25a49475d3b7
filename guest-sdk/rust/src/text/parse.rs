//! From text to numbers and the like.

use super::Text;
use crate::bytes::little_endian;

/// What [`Text::parse`] can read. For any other `FromStr`, there is `text.to_str()?.parse()`.
pub trait FromText: Sized {
    /// What was expected, such as `a number`. It completes the error message `"..." is not`.
    const EXPECTED: &str;

    /// The value, if all of the text is one.
    fn from_text(text: &Text) -> Option<Self>;
}

fn from_str<T: std::str::FromStr>(text: &Text) -> Option<T> {
    str::from_utf8(text.as_bytes()).ok()?.parse().ok()
}

/// The value of 1 to 8 digits, all converted at once.
#[inline(always)]
fn eight_digits(text: &[u8]) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    // The shift fills the leading places with zeros.
    let digits = (little_endian(text) ^ (EACH * 0x30)) << (64 - 8 * text.len());
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}

/// The value of 1 to 16 digits with no sign.
#[inline(always)]
fn digits(text: &[u8]) -> Option<u64> {
    match text.len() {
        1..=8 => eight_digits(text),
        length @ 9..=16 => {
            let (high, low) = text.split_at(length - 8);
            Some(eight_digits(high)? * 100_000_000 + eight_digits(low)?)
        }
        _ => None,
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl FromText for $type {
            const EXPECTED: &str = concat!("a whole number that fits ", stringify!($type));

            #[inline(always)]
            fn from_text(text: &Text) -> Option<Self> {
                match digits(text.as_bytes()) {
                    Some(number) => number.try_into().ok(),
                    None => from_str(text),
                }
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! by_from_str {
    ($($type:ty: $expected:literal,)*) => {$(
        impl FromText for $type {
            const EXPECTED: &str = $expected;

            fn from_text(text: &Text) -> Option<Self> {
                from_str(text)
            }
        }
    )*};
}

by_from_str! {
    f32: "a number",
    f64: "a number",
    bool: "true or false",
    String: "UTF-8",
    crate::Date: "a date such as 2026-01-02",
    crate::Timestamp: "a timestamp such as 2026-01-02T03:04:05Z",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_read_as_the_standard_library_reads_them() {
        let mut random = fastrand::Rng::with_seed(3);
        for round in 0..100_000 {
            let byte = |_| match random.u8(..40) {
                0 => random.u8(..),
                1 => b"+-/: "[random.usize(..5)],
                digit => b'0' + digit % 10,
            };
            let text: Vec<u8> = (0..round % 22).map(byte).collect();
            let text = Text::new(&text);
            assert_eq!(text.parse::<u64>().ok(), from_str(text), "{text:?}");
            assert_eq!(text.parse::<i32>().ok(), from_str(text), "{text:?}");
        }
    }

    #[test]
    fn an_error_quotes_the_text() {
        let error = Text::new(b"n/a\xff").parse::<u64>().unwrap_err();
        assert_eq!(error.to_string(), r#""n/a\xff" is not a whole number that fits u64"#);
    }
}
