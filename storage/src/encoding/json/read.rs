//! From JSON text to values.

use base64::prelude::{BASE64_STANDARD, Engine};
use shufflebox_protocol::column::ColumnType;

use super::inner_type;
use super::scanner::{Scalar, Scanner};
use crate::encoding::value::{Container, Token};
use crate::encoding::{Checked, nested, scalar};

/// Appends JSON text as a value. `kind` guides the reading, but the value has yet to be conformed to it.
pub fn read(text: &str, kind: &ColumnType, depth_left: usize, out: &mut Vec<u8>) -> Checked<()> {
    let mut scanner = Scanner::new(text);
    read_value(&mut scanner, kind, depth_left, out)?;
    scanner.finish()
}

/// Like [`read`], for the scanner's next value.
pub fn read_value(
    scanner: &mut Scanner,
    kind: &ColumnType,
    depth_left: usize,
    out: &mut Vec<u8>,
) -> Checked<()> {
    match scanner.peek() {
        Some(b'{') => {
            let (mut map, depth_left) = (Container::start(out), nested(depth_left)?);
            scanner.object(|scanner, name| {
                let Some(kind) = inner_type(kind, name) else { return scanner.skip().map(drop) };
                map.length += 1;
                Token::Text(name.as_bytes()).write(out);
                read_value(scanner, kind, depth_left, out)
            })?;
            map.end(Token::Map, out);
        }
        Some(b'[') => {
            let (mut array, depth_left) = (Container::start(out), nested(depth_left)?);
            scanner.array(|scanner| {
                let kind = match kind {
                    ColumnType::Struct(fields) => fields.get(array.length as usize).map(|field| &field.kind),
                    _ => inner_type(kind, ""),
                };
                array.length += 1;
                read_value(scanner, kind.unwrap_or(&ColumnType::Any), depth_left, out)
            })?;
            array.end(Token::Array, out);
        }
        _ => read_scalar(scanner, kind, |token| {
            token.write(out);
            Ok(())
        })?,
    }
    Ok(())
}

/// Hands `take` the scanner's next value, which must be neither an array nor an object.
#[inline]
pub fn read_scalar(
    scanner: &mut Scanner,
    kind: &ColumnType,
    take: impl FnOnce(Token) -> Checked<()>,
) -> Checked<()> {
    match scanner.scalar()? {
        Scalar::Null => take(Token::Null),
        Scalar::Bool(value) => take(Token::Bool(value)),
        Scalar::Number(text) => take(number(text, kind)?),
        Scalar::String(text) if matches!(kind, ColumnType::Bytes) => {
            let bytes = BASE64_STANDARD.decode(&*text).map_err(|_| format!("{text:.60} is not base64"))?;
            take(Token::Bytes(&bytes))
        }
        Scalar::String(text) => take(Token::Text(text.as_bytes())),
    }
}

#[inline]
fn number<'a>(text: &'a str, kind: &ColumnType) -> Checked<Token<'a>> {
    let is_integer = || text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    Ok(match kind {
        ColumnType::Decimal { .. } | ColumnType::Text => Token::Text(text.as_bytes()),
        ColumnType::Float => Token::Float(scalar::parse_float(text)?),
        _ if is_integer() => scalar::parse_int(text).map_or(Token::BigInt(text), Token::Int),
        // Parsed as a decimal, since a float would round 9007199254740993.0 to a neighbouring integer.
        ColumnType::Int => scalar::parse_scaled(text, 0).map_or(Token::Text(text.as_bytes()), Token::Int),
        _ => Token::Float(scalar::parse_float(text)?),
    })
}
