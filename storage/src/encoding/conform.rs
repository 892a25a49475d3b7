//! Bringing a value to a column's type. Every table format goes through here, so a row is the same in all of them.
//!
//! A conversion loses nothing or fails, except that a float column rounds. In what comes out, a struct is a map of
//! all its fields, in order.

use std::borrow::Cow;

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};

use super::json::{self, member_name, utf8};
use super::value::{NIL, Token, Tokens};
use super::{Checked, Room, excerpt, scalar};

const SECONDS_PER_DAY: i64 = 86_400;
/// Beyond this, a float no longer tells neighbouring integers apart.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// Appends the next value, as a `kind`.
pub fn conform(tokens: &mut Tokens, kind: &ColumnType, room: Room, out: &mut Vec<u8>) -> Checked<()> {
    match (tokens.peek()?, kind) {
        (_, ColumnType::Any) => out.extend(tokens.item()?.0),
        (Token::Array(_) | Token::Map(_), ColumnType::Struct(fields)) => {
            conform_struct(tokens, fields, room, out)?
        }
        (Token::Array(length), ColumnType::List(item)) => {
            tokens.next()?.write(out);
            (0..length).try_for_each(|_| conform(tokens, item, room, out))?;
        }
        (Token::Map(length), ColumnType::Map(value)) => {
            tokens.next()?.write(out);
            for _ in 0..length {
                Token::Text(member_name(tokens.next()?)?.as_bytes()).write(out);
                conform(tokens, value, room, out)?;
            }
        }
        (Token::Array(_) | Token::Map(_), ColumnType::Text) => {
            let mut text = Vec::new();
            json::write(tokens, &ColumnType::Any, MAX_NESTING, &mut text)?;
            Token::Text(&text).write(out);
        }
        (Token::Array(_), _) => return Err(format!("a list is not of type {kind}")),
        (Token::Map(_), _) => return Err(format!("a map is not of type {kind}")),
        _ => conform_scalar(tokens.next()?, kind, room, out)?,
    }
    Ok(())
}

/// An array gives the fields by position. A map gives them by name, and those that it lacks are null.
fn conform_struct(tokens: &mut Tokens, fields: &[Column], room: Room, out: &mut Vec<u8>) -> Checked<()> {
    Token::Map(fields.len() as u32).write(out);
    match tokens.next()? {
        Token::Map(length) => {
            let mut found = vec![(Tokens(&[NIL]), false); fields.len()];
            for _ in 0..length {
                let (name, value) = (member_name(tokens.next()?)?, tokens.item()?);
                for (field, (slot, is_exact)) in fields.iter().zip(&mut found) {
                    if field.name == name || (!*is_exact && same_name(&field.name, &name)) {
                        (*slot, *is_exact) = (value, field.name == name);
                    }
                }
            }
            fields
                .iter()
                .zip(found)
                .try_for_each(|(field, (mut value, _))| conform_field(&mut value, field, room, out))
        }
        Token::Array(length) if length as usize == fields.len() => {
            fields.iter().try_for_each(|field| conform_field(tokens, field, room, out))
        }
        _ => Err(format!("it does not have the {} fields {}", fields.len(), list_names(fields))),
    }
}

/// Appends a column's name and then its value.
pub fn conform_field(tokens: &mut Tokens, column: &Column, room: Room, out: &mut Vec<u8>) -> Checked<()> {
    room.check(out)?;
    Token::Text(column.name.as_bytes()).write(out);
    conform(tokens, &column.kind, room, out).map_err(|fault| in_column(column, &fault))
}

pub fn in_column(column: &Column, fault: &str) -> String {
    format!("in the column {:?}, {fault}", column.name)
}

pub fn conform_scalar(token: Token, kind: &ColumnType, room: Room, out: &mut Vec<u8>) -> Checked<()> {
    match (token, kind) {
        (Token::Text(bytes) | Token::Bytes(bytes), ColumnType::Bytes) => Token::Bytes(bytes),
        (Token::Text(text) | Token::Bytes(text), _) => return parse(utf8(text)?, kind, room, out),
        (Token::Null, _)
        | (_, ColumnType::Any)
        | (Token::Bool(_), ColumnType::Bool)
        | (Token::Int(_) | Token::BigInt(_), ColumnType::Int)
        | (Token::Float(_), ColumnType::Float)
        | (Token::Date(_), ColumnType::Date)
        | (Token::Timestamp { .. }, ColumnType::Timestamp | ColumnType::LocalTimestamp) => token,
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
        _ => return parse(&member_name(token)?, kind, room, out),
    }
    .write(out);
    Ok(())
}

fn parse(text: &str, kind: &ColumnType, room: Room, out: &mut Vec<u8>) -> Checked<()> {
    let (word, decimal) = (text.trim(), &mut String::new());
    let token = match kind {
        ColumnType::Text | ColumnType::Any => Some(Token::Text(text.as_bytes())),
        ColumnType::Bytes => None,
        _ if word.is_empty() => Some(Token::Null),
        ColumnType::Bool if word == "1" || word.eq_ignore_ascii_case("true") => Some(Token::Bool(true)),
        ColumnType::Bool => (word == "0" || word.eq_ignore_ascii_case("false")).then_some(Token::Bool(false)),
        // Data frames write 2.0 in a column that has nulls. More zeros could be a thousands separator's.
        ColumnType::Int => word.strip_suffix(".0").unwrap_or(word).parse().ok().map(Token::Int),
        ColumnType::Float => word.parse().ok().map(Token::Float),
        ColumnType::Timestamp | ColumnType::LocalTimestamp => scalar::parse_timestamp(word),
        ColumnType::Date => scalar::parse_day(word).map(Token::Date),
        &ColumnType::Decimal { precision, scale } => {
            let fits = |number: &i128| number.unsigned_abs() < 10u128.pow(precision.into());
            scalar::parse_scaled(word, scale).filter(fits).map(|number| {
                *decimal = scalar::scaled(number, scale);
                Token::Decimal(decimal)
            })
        }
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) if word.starts_with(['[', '{']) => {
            let mut value = Vec::new();
            json::read(word, kind, MAX_NESTING, &mut value)?;
            return conform(&mut Tokens(&value), kind, room, out);
        }
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => None,
    };
    token.map(|token| token.write(out)).ok_or_else(|| {
        let example = match kind {
            ColumnType::Date => ", as 2026-01-31 is",
            ColumnType::Timestamp | ColumnType::LocalTimestamp => ", as 2026-01-31T23:59:00Z is",
            _ => "",
        };
        format!("{:?} is not of type {kind}{example}", excerpt(text.as_bytes(), 60))
    })
}

/// Like [`scalar::print`], but a local timestamp claims no zone.
pub fn print_as(token: Token, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
    scalar::print(token, out)?;
    if matches!((token, kind), (Token::Timestamp { .. }, ColumnType::LocalTimestamp)) {
        out.pop();
    }
    Ok(())
}

/// Whether two names differ only in letter case and the space around them.
pub fn same_name(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim(), b.trim());
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

/// Where a file has the column that a job wants.
pub fn find_column(wanted: &str, names: &[String]) -> Checked<usize> {
    let matching = |is_match: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&index| is_match(&names[index], wanted)).collect()
    };
    let exact = matching(|a, b| a == b);
    match (if exact.is_empty() { matching(same_name) } else { exact })[..] {
        [index] => Ok(index),
        [] => Err(format!(
            "it has no column {wanted:?}; its columns are {}",
            quoted(names.iter().map(Into::into))
        )),
        _ => Err(format!("it has more than one column {wanted:?}")),
    }
}

pub fn list_names(columns: &[Column]) -> String {
    quoted(columns.iter().map(|column| Cow::from(&column.name)))
}

fn quoted<'a>(names: impl Iterator<Item = Cow<'a, str>>) -> String {
    let names: Vec<_> = names.map(|name| format!("{:?}", excerpt(name.as_bytes(), 200))).collect();
    excerpt(names.join(", ").as_bytes(), 4000)
}
