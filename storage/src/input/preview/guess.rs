//! Guesses the type of a column that has none, as in CSV and JSON: the narrowest to which all its values convert.
//!
//! It is only advice for whoever declares the column. No job's input is ever converted by a guess.

use shufflebox_protocol::column::{Column, ColumnType};

use crate::encoding::value::{Token, Tokens};
use crate::encoding::{Checked, json, nested, scalar};

/// An object with more names than this is taken for a map.
const MAX_FIELDS: usize = 50;

/// The type inferred from the values seen so far.
#[derive(Default)]
pub enum Guess {
    /// There have been only nulls.
    #[default]
    Unknown,
    Scalar(ColumnType),
    List(Box<Guess>),
    Struct(Vec<(String, Guess)>),
}

impl Guess {
    /// Widens the guess to cover the next value. If `is_text`, as in CSV, a string may stand for a number or a boolean.
    pub fn add(&mut self, value: &mut Tokens, is_text: bool, depth_left: usize) -> Checked<()> {
        let mut tokens = value.item()?;
        match (tokens.next()?, &mut *self) {
            (Token::Null, _) | (_, Self::Scalar(ColumnType::Any)) => {}
            (Token::Array(length), Self::Unknown | Self::List(_)) => {
                let mut item =
                    if let Self::List(item) = std::mem::take(self) { item } else { Box::default() };
                (0..length).try_for_each(|_| item.add(&mut tokens, false, nested(depth_left)?))?;
                *self = Self::List(item);
            }
            (Token::Map(length), Self::Unknown | Self::Struct(_)) => {
                let mut fields =
                    if let Self::Struct(fields) = std::mem::take(self) { fields } else { Vec::new() };
                for _ in 0..length {
                    let Ok(name) = json::member_name(tokens.next()?) else { break };
                    let known = fields.iter().position(|(other, _)| *other == name);
                    let field = match known {
                        Some(index) => &mut fields[index],
                        None if fields.len() > MAX_FIELDS => break,
                        None => fields.push_mut((name.into(), Self::Unknown)),
                    };
                    field.1.add(&mut tokens, false, nested(depth_left)?)?;
                }
                *self = Self::Struct(fields);
            }
            (token, Self::Unknown) => *self = Self::Scalar(type_of(token, is_text)),
            (token, Self::Scalar(known)) => *known = widen(known, type_of(token, is_text), is_text),
            _ => *self = Self::Scalar(ColumnType::Any),
        }
        Ok(())
    }

    pub fn into_type(self) -> ColumnType {
        // The text syntax of a struct type allows only plain field names.
        let is_plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        match self {
            Self::Unknown => ColumnType::Text,
            Self::Scalar(kind) => kind,
            Self::List(item) => ColumnType::List(item.into_type().into()),
            Self::Struct(fields)
                if (1..=MAX_FIELDS).contains(&fields.len()) && fields.iter().all(|it| is_plain(&it.0)) =>
            {
                ColumnType::Struct(
                    fields.into_iter().map(|(name, it)| Column { name, kind: it.into_type() }).collect(),
                )
            }
            Self::Struct(_) => ColumnType::Map(ColumnType::Any.into()),
        }
    }
}

fn type_of(token: Token, is_text: bool) -> ColumnType {
    match token {
        Token::Bool(_) => ColumnType::Bool,
        Token::Int(_) | Token::BigInt(_) => ColumnType::Int,
        Token::Float(_) | Token::Decimal(_) => ColumnType::Float,
        Token::Bytes(_) => ColumnType::Bytes,
        Token::Timestamp { .. } => ColumnType::Timestamp,
        Token::Date(_) => ColumnType::Date,
        Token::Text(bytes) => {
            str::from_utf8(bytes).map_or(ColumnType::Bytes, |text| type_of_text(text, is_text))
        }
        Token::Null | Token::Array(_) | Token::Map(_) => ColumnType::Any,
    }
}

fn type_of_text(text: &str, may_be_number: bool) -> ColumnType {
    // Postal codes, telephone numbers and long ids stay text: as numbers they would lose a leading zero, a plus or
    // their last digits.
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_number =
        may_be_number && matches!(digits.as_bytes(), [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]);
    match text {
        _ if is_number && text.parse::<i64>().is_ok() => ColumnType::Int,
        _ if is_number && text.contains('.') && scalar::parse_float(text).is_ok() => ColumnType::Float,
        _ if may_be_number && ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(text)) => {
            ColumnType::Bool
        }
        _ if scalar::parse_day(text).is_some() => ColumnType::Date,
        _ if scalar::parse_timestamp(text).is_some() => ColumnType::Timestamp,
        _ => ColumnType::Text,
    }
}

fn widen(one: &ColumnType, other: ColumnType, is_text: bool) -> ColumnType {
    use ColumnType::*;
    match (one, other) {
        (one, other) if *one == other => other,
        (Int | Float, Int | Float) => Float,
        (Bytes, _) | (_, Bytes) if is_text => Bytes,
        (Text | Date | Timestamp, Text | Date | Timestamp) => Text,
        _ if is_text => Text,
        _ => Any,
    }
}
