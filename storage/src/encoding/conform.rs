//! Converting a value to a column's type. Every table format goes through here, so a row is the same in all of them.
//!
//! A conversion is lossless or fails, except that a float column rounds. A converted struct is a map of all its fields,
//! in order.

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};

use super::json::{self, member_name, utf8};
use super::names::{BestMatch, list_columns, match_name};
use super::scalar::SECONDS_PER_DAY;
use super::value::{NIL, Token, Tokens, write_decimal};
use super::{Checked, ExpansionLimit, excerpt, scalar};

/// Beyond this, a float no longer tells neighbouring integers apart.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// Appends the next value, converted to the type `kind`.
pub fn conform(
    tokens: &mut Tokens,
    kind: &ColumnType,
    expansion: ExpansionLimit,
    out: &mut Vec<u8>,
) -> Checked<()> {
    match (tokens.peek()?, kind) {
        (_, ColumnType::Any) => out.extend(tokens.item()?.0),
        (Token::Array(_) | Token::Map(_), ColumnType::Struct(fields)) => {
            conform_struct(tokens, fields, expansion, out)?
        }
        (Token::Array(length), ColumnType::List(item)) => {
            tokens.next()?.write(out);
            (0..length).try_for_each(|_| conform(tokens, item, expansion, out))?;
        }
        (Token::Map(length), ColumnType::Map(value)) => {
            tokens.next()?.write(out);
            for _ in 0..length {
                Token::Text(member_name(tokens.next()?)?.as_bytes()).write(out);
                conform(tokens, value, expansion, out)?;
            }
        }
        (Token::Array(_) | Token::Map(_), ColumnType::Text) => {
            let mut text = Vec::new();
            json::write(tokens, kind, MAX_NESTING, &mut text)?;
            Token::Text(&text).write(out);
        }
        (Token::Array(_), _) => return Err(format!("a list is not of type {kind}")),
        (Token::Map(_), _) => return Err(format!("a map is not of type {kind}")),
        _ => conform_scalar(tokens.next()?, kind, expansion, out)?,
    }
    Ok(())
}

/// Appends a struct. An array gives its fields by position. A map gives them by name, and those that it lacks are null.
fn conform_struct(
    tokens: &mut Tokens,
    fields: &[Column],
    expansion: ExpansionLimit,
    out: &mut Vec<u8>,
) -> Checked<()> {
    Token::Map(fields.len() as u32).write(out);
    match tokens.next()? {
        Token::Map(length) => {
            let mut values = vec![BestMatch::default(); fields.len()];
            for _ in 0..length {
                let (name, value) = (member_name(tokens.next()?)?, tokens.item()?);
                if let Some(found) = match_name(fields, &name) {
                    values[found.index].offer(value.0, found.is_exact);
                }
            }
            fields.iter().zip(values).try_for_each(|(field, value)| {
                let value = value.member().map_err(|fault| in_column(field, &fault))?;
                conform_field(&mut Tokens(value.unwrap_or(&[NIL])), field, expansion, out)
            })
        }
        Token::Array(length) if length as usize == fields.len() => {
            fields.iter().try_for_each(|field| conform_field(tokens, field, expansion, out))
        }
        _ => Err(format!("it does not have the {} fields {}", fields.len(), list_columns(fields))),
    }
}

/// Appends a column's name and then its value.
fn conform_field(
    tokens: &mut Tokens,
    column: &Column,
    expansion: ExpansionLimit,
    out: &mut Vec<u8>,
) -> Checked<()> {
    expansion.check(out.len())?;
    Token::Text(column.name.as_bytes()).write(out);
    conform(tokens, &column.kind, expansion, out).map_err(|fault| in_column(column, &fault))
}

/// Says which column a fault is in.
pub fn in_column(column: &Column, fault: &str) -> String {
    format!("in the column {:?}, {fault}", column.name)
}

/// Like [`conform`], for one token that is not an array or a map. Text may hold a nested value as JSON.
#[inline]
pub fn conform_scalar(
    token: Token,
    kind: &ColumnType,
    expansion: ExpansionLimit,
    out: &mut Vec<u8>,
) -> Checked<()> {
    if let (
        Token::Text(text) | Token::Bytes(text),
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_),
    ) = (token, kind)
        && let [b'[' | b'{', ..] = text.trim_ascii()
    {
        let mut value = Vec::new();
        json::read(utf8(text)?, kind, MAX_NESTING, &mut value)?;
        return conform(&mut Tokens(&value), kind, expansion, out);
    }
    convert_scalar(token, kind, out)
}

/// Where a converted scalar goes: into MessagePack, or into a typed column.
pub trait ScalarSink {
    /// Takes a null, or a token of the type that was asked for.
    fn put(&mut self, token: Token);
    /// Takes the decimal `unscaled / 10^scale`.
    fn put_decimal(&mut self, unscaled: i128, scale: u8);
}

impl ScalarSink for Vec<u8> {
    #[inline]
    fn put(&mut self, token: Token) {
        token.write(self);
    }

    fn put_decimal(&mut self, unscaled: i128, scale: u8) {
        write_decimal(unscaled, scale, self);
    }
}

/// Converts the token to the type `kind` and puts it in `out`, which is unchanged on failure. A token with no direct
/// conversion is printed as text and then parsed.
#[inline]
pub fn convert_scalar(token: Token, kind: &ColumnType, out: &mut impl ScalarSink) -> Checked<()> {
    out.put(match (token, kind) {
        (Token::Text(bytes) | Token::Bytes(bytes), ColumnType::Bytes) => Token::Bytes(bytes),
        (Token::Text(text) | Token::Bytes(text), ColumnType::Text) => Token::Text(utf8(text)?.as_bytes()),
        (Token::Null, _)
        | (_, ColumnType::Any)
        | (Token::Bool(_), ColumnType::Bool)
        | (Token::Int(_) | Token::BigInt(_), ColumnType::Int)
        | (Token::Float(_), ColumnType::Float)
        | (Token::Date(_), ColumnType::Date)
        | (Token::Timestamp { .. }, ColumnType::Timestamp | ColumnType::LocalTimestamp) => token,
        (Token::Text(text) | Token::Bytes(text), _) => return parse(utf8(text)?, kind, out),
        (Token::Float(value), ColumnType::Int) if value.fract() == 0.0 && value.abs() <= MAX_EXACT_FLOAT => {
            Token::Int(value as i128)
        }
        (Token::Decimal(digits), ColumnType::Int) if let Some(value) = scalar::parse_scaled(digits, 0) => {
            Token::Int(value)
        }
        (Token::Timestamp { seconds, nanos: 0 }, ColumnType::Date)
            if let (Ok(days), 0) = ((seconds / SECONDS_PER_DAY).try_into(), seconds % SECONDS_PER_DAY) =>
        {
            Token::Date(days)
        }
        (Token::Decimal(digits), _) => return parse(digits, kind, out),
        _ => return parse(&member_name(token)?, kind, out),
    });
    Ok(())
}

/// Like [`convert_scalar`], from text. Text that is only white space is null in any type but text.
fn parse(text: &str, kind: &ColumnType, out: &mut impl ScalarSink) -> Checked<()> {
    let word = text.trim();
    let token = match kind {
        ColumnType::Text | ColumnType::Any => Some(Token::Text(text.as_bytes())),
        ColumnType::Bytes => None,
        _ if word.is_empty() => Some(Token::Null),
        ColumnType::Bool if word == "1" || word.eq_ignore_ascii_case("true") => Some(Token::Bool(true)),
        ColumnType::Bool => (word == "0" || word.eq_ignore_ascii_case("false")).then_some(Token::Bool(false)),
        // Data frames write 2 as `2.0` in a column that has nulls. `2.000` is refused, since its point could be a
        // thousands separator.
        ColumnType::Int => scalar::parse_int(word.strip_suffix(".0").unwrap_or(word)).map(Token::Int),
        ColumnType::Float => Some(Token::Float(scalar::parse_float(word)?)),
        ColumnType::Timestamp | ColumnType::LocalTimestamp => scalar::parse_timestamp(word),
        ColumnType::Date => scalar::parse_day(word).map(Token::Date),
        &ColumnType::Decimal { precision, scale } => match scalar::parse_scaled(word, scale) {
            Some(unscaled) if unscaled.unsigned_abs() < 10u128.pow(precision.into()) => {
                out.put_decimal(unscaled, scale);
                return Ok(());
            }
            _ => None,
        },
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => None,
    };
    token.map(|token| out.put(token)).ok_or_else(|| {
        let example = match kind {
            ColumnType::Date => ", as 2026-01-31 is",
            ColumnType::Timestamp | ColumnType::LocalTimestamp => ", as 2026-01-31T23:59:00Z is",
            _ => "",
        };
        format!("{:?} is not of type {kind}{example}", excerpt(text.as_bytes(), 60))
    })
}

/// Like [`scalar::print`], but leaves the final `Z` off a local timestamp.
pub fn print_as(token: Token, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
    scalar::print(token, out)?;
    if matches!((token, kind), (Token::Timestamp { .. }, ColumnType::LocalTimestamp)) {
        out.pop();
    }
    Ok(())
}
