//! Converts between lines of `KEY TAB VALUE` and pairs in the contract's encodings.

use shufflebox_protocol::failure::Result;
use shufflebox_storage::batch::BinaryColumn;
use shufflebox_storage::encoding::{Token, write_string_key};

use crate::task::sink::check_pair_size;

/// Splits a stream into lines, even if a line spans several writes.
#[derive(Default)]
pub struct LineSplitter {
    unfinished: Vec<u8>,
}

impl LineSplitter {
    pub fn feed(
        &mut self,
        bytes: &[u8],
        longest: usize,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let mut line = &bytes[start..end];
            if !self.unfinished.is_empty() {
                self.unfinished.extend(line);
                line = &self.unfinished;
            }
            each(line.strip_suffix(b"\r").unwrap_or(line))?;
            self.unfinished.clear();
            start = end + 1;
        }
        self.unfinished.extend(&bytes[start..]);
        check_pair_size(self.unfinished.len(), longest)
    }

    /// Removes and returns the bytes after the last newline.
    pub fn take_unfinished(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unfinished)
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished.len()
    }
}

/// Appends a line as a pair. A line with no tab gets the unit value, so that it is written out as it came.
///
/// With `as_text`, a line that is UTF-8 becomes text and not bytes, which tables need. That is only for output: in the
/// shuffle, text and bytes would sort apart.
pub fn encode(line: &[u8], as_text: bool, keys: &mut BinaryColumn, values: &mut BinaryColumn) {
    let (key, value) =
        memchr::memchr(b'\t', line).map_or((line, None), |tab| (&line[..tab], Some(&line[tab + 1..])));
    let as_text = as_text && str::from_utf8(line).is_ok();
    let string = |content| if as_text { Token::Text(content) } else { Token::Bytes(content) };
    write_string_key(key, as_text, &mut keys.data);
    keys.end_item();
    value.map_or(Token::Null, string).write(&mut values.data);
    values.end_item();
}

/// Undoes `encode`. With `always_tab`, a key with no value gets a tab too, as a reducer expects from Hadoop.
pub fn decode(key: &[u8], mut value: &[u8], always_tab: bool, line: &mut Vec<u8>) {
    let mut parts = key[1..key.len() - 1].split_inclusive(|&byte| byte == 0);
    line.extend(parts.next().unwrap_or_default());
    parts.for_each(|after_zero| line.extend(&after_zero[1..]));
    let has_value = rmp::decode::read_bin_len(&mut value).is_ok();
    line.extend((has_value || always_tab).then_some(b'\t'));
    line.extend(value);
    line.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_survive_any_cut_and_the_encoding() {
        let text = b"plain\n\nkey\t\n\0a\0\0\xff\t\0b\tc\n\tno key\n\0\n";
        for step in 1..text.len() {
            let (mut splitter, mut keys, mut values) =
                (LineSplitter::default(), BinaryColumn::default(), BinaryColumn::default());
            for bytes in text.chunks(step) {
                let push = |line: &[u8]| {
                    encode(line, false, &mut keys, &mut values);
                    Ok(())
                };
                splitter.feed(bytes, 100, push).unwrap();
            }
            let mut decoded = Vec::new();
            keys.iter().zip(values.iter()).for_each(|(key, value)| decode(key, value, false, &mut decoded));
            assert_eq!(decoded, text);
        }
    }
}
