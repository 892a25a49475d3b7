//! Converting values to and from JSON. A column's type supplies what JSON cannot express: that a string is base64, or
//! that a number is exact.

mod read;
mod scanner;

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use shufflebox_protocol::column::ColumnType;

pub use self::read::{read, read_scalar, read_value};
pub use self::scanner::{Scanner, Skipped};
use super::conform::print_as;
use super::names::match_name;
use super::value::{Token, Tokens};
use super::{Checked, excerpt, nested, scalar};

/// Appends the next value as JSON. Bytes are written as base64, or as text (at any depth) if `kind` is text.
pub fn write(tokens: &mut Tokens, kind: &ColumnType, depth_left: usize, out: &mut Vec<u8>) -> Checked<()> {
    match tokens.next()? {
        Token::Array(length) => {
            let depth_left = nested(depth_left)?;
            join(*b"[]", length, out, |out| {
                write(tokens, inner_type(kind, "").unwrap_or(kind), depth_left, out)
            })?;
        }
        Token::Map(length) => {
            let depth_left = nested(depth_left)?;
            join(*b"{}", length, out, |out| {
                let name = member_name(tokens.next()?)?;
                quote(name.as_bytes(), out)?;
                out.push(b':');
                write(tokens, inner_type(kind, &name).unwrap_or(&ColumnType::Any), depth_left, out)
            })?;
        }
        token => write_scalar(token, kind, out)?,
    }
    Ok(())
}

/// Like [`write`], for one token that is not an array or a map.
#[inline]
pub fn write_scalar(token: Token, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
    match token {
        Token::Null => out.extend(b"null"),
        Token::Bytes(bytes) if *kind != ColumnType::Text => {
            quote(BASE64_STANDARD.encode(bytes).as_bytes(), out)?
        }
        Token::Text(text) | Token::Bytes(text) => quote(text, out)?,
        Token::Float(value) if value.is_finite() => scalar::print(token, out)?,
        Token::Decimal(digits) | Token::BigInt(digits) => {
            // JSON has no leading zeros.
            let magnitude = digits.trim_start_matches(['-', '0']);
            let zero = if magnitude.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
            out.extend([if digits.starts_with('-') { "-" } else { "" }, zero, magnitude].concat().bytes());
        }
        Token::Bool(_) | Token::Int(_) | Token::Array(_) | Token::Map(_) => scalar::print(token, out)?,
        Token::Float(_) | Token::Timestamp { .. } | Token::Date(_) => {
            out.push(b'"');
            print_as(token, kind, out)?;
            out.push(b'"');
        }
    }
    Ok(())
}

/// Appends `length` items between two brackets, with commas between them.
fn join(
    [open, close]: [u8; 2],
    length: u32,
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut Vec<u8>) -> Checked<()>,
) -> Checked<()> {
    out.push(open);
    for index in 0..length {
        out.extend((index > 0).then_some(b','));
        item(out)?;
    }
    out.push(close);
    Ok(())
}

/// A map's key, as text.
pub fn member_name(token: Token<'_>) -> Checked<Cow<'_, str>> {
    if let Token::Text(text) | Token::Bytes(text) = token {
        return utf8(text).map(Into::into);
    }
    let mut text = Vec::new();
    scalar::print(token, &mut text)?;
    Ok(utf8(&text)?.to_owned().into())
}

/// The bytes as text, or a fault that shows them.
#[inline]
pub fn utf8(bytes: &[u8]) -> Checked<&str> {
    str::from_utf8(bytes).map_err(|_| format!("{:?} is not UTF-8", excerpt(bytes, 60)))
}

fn quote(text: &[u8], out: &mut Vec<u8>) -> Checked<()> {
    serde_json::to_writer(out, utf8(text)?).map_err(|error| error.to_string())
}

/// The type of a list's items, or of the member `name` of a map or struct. None if a struct has no such field.
fn inner_type<'a>(kind: &'a ColumnType, name: &str) -> Option<&'a ColumnType> {
    match kind {
        ColumnType::List(item) | ColumnType::Map(item) => Some(item),
        ColumnType::Struct(fields) => match_name(fields, name).map(|found| &fields[found.index].kind),
        ColumnType::Text => Some(kind),
        _ => Some(&ColumnType::Any),
    }
}
