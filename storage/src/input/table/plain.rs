//! The quick way from text into a column, for the spellings that nearly all values of CSV and JSON have.

use shufflebox_protocol::column::ColumnType;

use super::TypedColumn;
use crate::batch::{Layout, timestamp_bytes};
use crate::encoding::plain;
use crate::small_bytes;

impl TypedColumn {
    /// Adds what [`Self::push`] would for this text, if it has a usual spelling. Otherwise adds nothing and gives None.
    ///
    /// It never accepts a type that CSV and JSON read differently, such as bytes.
    #[inline(always)]
    pub fn push_plain(&mut self, text: &[u8]) -> Option<()> {
        match self.array.layout {
            Layout::Text if small_bytes::is_ascii(text) || str::from_utf8(text).is_ok() => {
                self.array.values.push(text)
            }
            Layout::Int => self.push_fixed(plain::int(text)?.to_le_bytes()),
            Layout::Float => self.push_fixed(plain::float(text)?.to_le_bytes()),
            Layout::Decimal { scale } if let &ColumnType::Decimal { precision, .. } = self.kind() => {
                self.push_fixed(i128::from(plain::decimal(text, precision, scale)?).to_le_bytes())
            }
            Layout::Date => self.push_fixed(plain::date(text)?.to_le_bytes()),
            Layout::Timestamp => {
                let (seconds, nanos) = plain::timestamp(text)?;
                self.push_fixed(timestamp_bytes(seconds, nanos))
            }
            Layout::Bool if matches!(text, b"true" | b"false") => self.push_fixed([(text == b"true").into()]),
            _ => return None,
        }
        Some(())
    }

    #[inline(always)]
    fn push_fixed<const N: usize>(&mut self, value: [u8; N]) {
        self.array.values.data.extend_from_slice(&value);
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use shufflebox_protocol::column::Column;
    use shufflebox_protocol::units::Size;

    use super::*;
    use crate::encoding::json::{Scanner, read_scalar};
    use crate::encoding::{ExpansionLimit, Token};

    /// Text that follows one of the patterns, with perhaps a byte changed. Each `#` is a digit.
    fn draw(random: &mut Rng, patterns: &[&str]) -> Vec<u8> {
        let pattern = random.choice(patterns).unwrap();
        let pattern = pattern.replacen('*', &"#".repeat(random.usize(..11)), 1);
        let pattern = pattern.replace('*', &"#".repeat(random.usize(..11)));
        let most = random.choice(*b"01299").unwrap();
        let digit = |byte| if byte == b'#' { random.u8(b'0'..=most) } else { byte };
        let mut text: Vec<u8> = pattern.bytes().map(digit).collect();
        if !text.is_empty() && random.u8(..3) == 0 {
            let at = random.usize(..text.len());
            text[at] = random.choice(*b".-+/: e0369\0\x7f\xb0\xff").unwrap();
        }
        text
    }

    #[test]
    fn the_quick_way_gives_what_the_general_conversion_does() {
        let numbers: &[&str] = &["*", "-*", "**", "*.*", "-*.*", "#.##"];
        let times: &[&str] = &[
            "####-0#-##T1#:##:##",
            "20##-1#-2# ##:3#:5#.*Z",
            "19##-0#-1# 0#:1#:2#+##",
            "20##-02-2#T2#:0#:0#.*-##:##",
            "20##-0#-1# 0#:1#:2# UTC",
        ];
        let cases = [
            ("int", numbers),
            ("float", numbers),
            ("decimal(4,2)", numbers),
            ("decimal(18,0)", numbers),
            ("decimal(38,9)", numbers),
            ("date", &["####-0#-##", "##00-02-29", "20##-##-3#"]),
            ("timestamp", times),
            ("bool", &["true", "false"]),
            ("text", &["*", "*é*", "****"]),
        ];
        for (kind, patterns) in cases {
            let column = Column { name: "a".into(), kind: kind.parse().unwrap() };
            let empty = || TypedColumn::new(&column, ExpansionLimit(Size::mib(1)));
            let (mut random, mut taken) = (Rng::with_seed(1), 0);
            for _ in 0..4000 {
                let (text, mut quick, mut general) = (draw(&mut random, patterns), empty(), empty());
                let shown = String::from_utf8_lossy(&text);
                if quick.push_plain(&text).is_none() {
                    assert!(quick.array.is_empty(), "{shown} as {kind}");
                    continue;
                }
                taken += 1;
                assert_eq!(general.push(Token::Text(&text)), Ok(()));
                assert_eq!(quick.array, general.array, "{shown} as {kind}");

                let (mut scanner, mut from_json) = (Scanner::new(&shown), empty());
                let read = read_scalar(&mut scanner, &column.kind, |token| from_json.push(token));
                if read.is_ok() && scanner.position() == text.len() && text[0] != b' ' {
                    assert_eq!(quick.array, from_json.array, "{shown} in JSON as {kind}");
                }
            }
            assert!(taken > 400, "only {taken} were of type {kind}");
        }
    }
}
