//! A pair as the fields of a line.

use shufflebox_protocol::column::{ColumnType, MAX_NESTING};

use super::key::{KeyReader, as_plain_string};
use super::value::{NIL, Token, Tokens};
use super::{Checked, check_growth, excerpt, json, nested, scalar};

/// A key for people to read.
pub fn show_key(key: &[u8]) -> String {
    show(key, &[NIL], key, 200)
}

/// A value for people to read.
pub fn show_value(value: &[u8]) -> String {
    show(&[], value, value, 1000)
}

fn show(key: &[u8], value: &[u8], encoded: &[u8], max_bytes: usize) -> String {
    let mut line = Vec::new();
    match Fields::new(b", ").write(key, value, &mut line) {
        Ok(()) if key.is_empty() && value == [NIL] => "()".into(),
        Ok(()) => excerpt(&line, max_bytes),
        Err(_) => format!("0x{}", hex::encode(&encoded[..encoded.len().min(max_bytes / 2)])),
    }
}

/// Writes the key's fields and then the value's, with a separator between them and nothing escaped.
pub struct Fields {
    separator: Vec<u8>,
    keys: KeyReader,
}

impl Fields {
    pub fn new(separator: &[u8]) -> Self {
        Self { separator: separator.into(), keys: KeyReader::default() }
    }

    #[inline]
    pub fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let mut line = Line { out, separator: &self.separator, started: false };
        if let Some(content) = as_plain_string(key) {
            line.field().extend_from_slice(content);
        } else if !key.is_empty() {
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

struct Line<'a> {
    out: &'a mut Vec<u8>,
    separator: &'a [u8],
    started: bool,
}

impl Line<'_> {
    fn flatten(&mut self, tokens: &mut Tokens, depth_left: usize) -> Checked<()> {
        check_growth(self.out)?;
        let start = *tokens;
        match tokens.next()? {
            Token::Array(length) => {
                let depth_left = nested(depth_left)?;
                (0..length).try_for_each(|_| self.flatten(tokens, depth_left))
            }
            Token::Map(_) => {
                *tokens = start;
                json::write(tokens, &ColumnType::Any, depth_left, self.field())
            }
            token => scalar::print(token, self.field()),
        }
    }

    #[inline]
    fn field(&mut self) -> &mut Vec<u8> {
        match self.separator {
            _ if !self.started => self.started = true,
            &[byte] => self.out.push(byte),
            separator => self.out.extend_from_slice(separator),
        }
        self.out
    }
}
