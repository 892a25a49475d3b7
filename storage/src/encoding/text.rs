//! Showing a pair as a line of text, for the formats `text` and `raw` and for messages.

use shufflebox_protocol::column::{ColumnType, MAX_NESTING};
use shufflebox_protocol::units::Size;

use super::key::{KeyReader, split_plain_string};
use super::value::{NIL, Token, Tokens};
use super::{Checked, ExpansionLimit, excerpt, json, nested, scalar};
use crate::small_bytes;

/// A pair up to this size is tried on the fast path, [`join_strings`].
const SHORT_LINE_BYTES: usize = 128;

/// A key for people to read.
pub fn show_key(key: &[u8]) -> String {
    show(key, &[NIL], key, 200)
}

/// A value for people to read.
pub fn show_value(value: &[u8]) -> String {
    show(&[], value, value, 1000)
}

/// The pair as text, or `encoded` in hex if it is malformed.
fn show(key: &[u8], value: &[u8], encoded: &[u8], max_bytes: usize) -> String {
    let mut line = Vec::new();
    match Fields::new(b", ", ExpansionLimit(Size::gib(1))).write(key, value, &mut line) {
        Ok(()) if key.is_empty() && value == [NIL] => "()".into(),
        Ok(()) => excerpt(&line, max_bytes),
        Err(_) => format!("0x{}", hex::encode(&encoded[..encoded.len().min(max_bytes / 2)])),
    }
}

/// A writer of lines. It writes the key's fields and then the value's, with a separator between them and nothing escaped.
pub struct Fields {
    separator: Vec<u8>,
    keys: KeyReader,
    expansion: ExpansionLimit,
}

impl Fields {
    pub fn new(separator: &[u8], expansion: ExpansionLimit) -> Self {
        Self { separator: separator.into(), keys: KeyReader::default(), expansion }
    }

    /// Appends a pair's line, without a line end.
    #[inline(always)]
    pub fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let start = out.len();
        if let [separator] = self.separator[..]
            && key.len() + value.len() <= SHORT_LINE_BYTES
        {
            out.extend_from_slice(&[0; SHORT_LINE_BYTES]);
            let length = join_strings(key, value, separator, &mut out[start..]);
            out.truncate(start + length.unwrap_or(0));
            if length.is_some() {
                return Ok(());
            }
        }
        self.write_any(key, value, out)
    }

    /// The general path, for a pair of any shape.
    fn write_any(&mut self, mut key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let mut line =
            LineWriter { out, separator: &self.separator, expansion: self.expansion, started: false };
        while let Some((content, rest)) = split_plain_string(key) {
            line.expansion.check(line.out.len())?;
            small_bytes::append(content, line.field());
            key = rest;
        }
        if !key.is_empty() {
            let mut elements = Tokens(self.keys.read(key)?);
            while !elements.0.is_empty() {
                line.flatten(&mut elements, MAX_NESTING)?;
            }
        }
        if value == [NIL] {
            return Ok(());
        }
        let mut value = Tokens(value);
        line.flatten(&mut value, MAX_NESTING)?;
        value.finish()
    }
}

/// Writes the commonest line, whose fields are all short strings, and returns its length, or None for any other pair.
/// The line is never longer than the encoded pair, since each separator replaces a string's header.
#[inline(always)]
fn join_strings(mut key: &[u8], value: &[u8], separator: u8, line: &mut [u8]) -> Option<usize> {
    let (strings, mut value) = match *value {
        [NIL] => (0, Tokens(&[])),
        [array @ 0x90..=0x9f, ref items @ ..] => (array & 0x0f, Tokens(items)),
        _ => (1, Tokens(value)),
    };
    let mut end = 0;
    while !key.is_empty() {
        let content;
        (content, key) = split_plain_string(key)?;
        end = put_field(content, separator, line, end);
    }
    for _ in 0..strings {
        end = put_field(value.short_string()?, separator, line, end);
    }
    value.0.is_empty().then_some(end.saturating_sub(1))
}

/// Copies a field and a separator into `line` at `at`, and returns where they end.
#[inline(always)]
fn put_field(content: &[u8], separator: u8, line: &mut [u8], at: usize) -> usize {
    small_bytes::copy(content, &mut line[at..]);
    line[at + content.len()] = separator;
    at + content.len() + 1
}

/// One line that is being written.
struct LineWriter<'a> {
    out: &'a mut Vec<u8>,
    separator: &'a [u8],
    expansion: ExpansionLimit,
    /// Whether a field has been written, so that the next needs a separator.
    started: bool,
}

impl LineWriter<'_> {
    /// Writes the next value: an array as a field for each item, a map as one field of JSON.
    fn flatten(&mut self, tokens: &mut Tokens, depth_left: usize) -> Checked<()> {
        self.expansion.check(self.out.len())?;
        let start = *tokens;
        match tokens.next()? {
            Token::Array(length) => {
                let depth_left = nested(depth_left)?;
                (0..length).try_for_each(|_| self.flatten(tokens, depth_left))
            }
            Token::Map(_) => {
                *tokens = start;
                json::write(tokens, &ColumnType::Text, depth_left, self.field())
            }
            token => scalar::print(token, self.field()),
        }
    }

    /// Starts a field, and returns the buffer to append it to.
    #[inline(always)]
    fn field(&mut self) -> &mut Vec<u8> {
        match self.separator {
            _ if !self.started => self.started = true,
            &[byte] => self.out.push(byte),
            separator => self.out.extend_from_slice(separator),
        }
        self.out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_lines_of_strings_are_written_as_any_other_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let key_parts: [&[u8]; 6] = [b"\x01\0", b"\x02key\0", b"\x01a\0\xffb\0", b"\x15\x07", b"\x02", b"\0"];
        let value_parts: [&[u8]; 8] =
            [b"\x90", b"\x91", b"\x92", b"\xa0", b"\xa2ab", b"\xc4\x01c", b"\xc0", b"\x05"];
        for _ in 0..20_000 {
            let mut draw = |parts: &[&[u8]]| -> Vec<u8> {
                (0..random.usize(..4)).flat_map(|_| parts[random.usize(..parts.len())].to_vec()).collect()
            };
            let (key, value) = (draw(&key_parts), draw(&value_parts));
            let (mut fields, mut quick, mut plain) =
                (Fields::new(b"|", ExpansionLimit(Size::mib(1))), vec![9], vec![9]);
            assert_eq!(fields.write(&key, &value, &mut quick), fields.write_any(&key, &value, &mut plain));
            assert_eq!(quick, plain, "{key:?} {value:?}");
        }
    }

    #[test]
    fn lines_on_either_side_of_the_short_length_are_whole() {
        for length in SHORT_LINE_BYTES - 12..SHORT_LINE_BYTES + 4 {
            let (word, mut line) = (vec![b'w'; length], Vec::new());
            let key = [b"\x02", &word[..], b"\0"].concat();
            Fields::new(b"|", ExpansionLimit(Size::mib(1))).write(&key, b"\xa2ab", &mut line).unwrap();
            assert_eq!(line, [&word[..], b"|ab"].concat());
        }
    }
}
