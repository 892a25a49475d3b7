//! Values to and from JSON. A column's type says what JSON cannot: that a string is base64, or a number exact.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use shufflebox_protocol::column::ColumnType;

use super::conform::{print_as, same_name};
use super::value::{Token, Tokens};
use super::{Checked, excerpt, nested, scalar};

/// Appends the next value as JSON.
pub fn write(tokens: &mut Tokens, kind: &ColumnType, depth_left: usize, out: &mut Vec<u8>) -> Checked<()> {
    match tokens.next()? {
        Token::Null => out.extend(b"null"),
        Token::Bytes(bytes) if *kind == ColumnType::Bytes => {
            quote(BASE64_STANDARD.encode(bytes).as_bytes(), out)?
        }
        Token::Text(text) | Token::Bytes(text) => quote(text, out)?,
        Token::Array(length) => {
            let depth_left = nested(depth_left)?;
            join(*b"[]", length, out, |out| write(tokens, inner(kind, "").unwrap_or(kind), depth_left, out))?;
        }
        Token::Map(length) => {
            let depth_left = nested(depth_left)?;
            join(*b"{}", length, out, |out| {
                let name = member_name(tokens.next()?)?;
                quote(name.as_bytes(), out)?;
                out.push(b':');
                write(tokens, inner(kind, &name).unwrap_or(&ColumnType::Any), depth_left, out)
            })?;
        }
        Token::Float(value) if value.is_finite() => scalar::print(Token::Float(value), out)?,
        Token::Decimal(digits) | Token::BigInt(digits) => {
            // JSON has no leading zeros.
            let magnitude = digits.trim_start_matches(['-', '0']);
            let zero = if magnitude.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
            out.extend([if digits.starts_with('-') { "-" } else { "" }, zero, magnitude].concat().bytes());
        }
        token @ (Token::Bool(_) | Token::Int(_)) => scalar::print(token, out)?,
        token @ (Token::Float(_) | Token::Timestamp { .. } | Token::Date(_)) => {
            out.push(b'"');
            print_as(token, kind, out)?;
            out.push(b'"');
        }
    }
    Ok(())
}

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

pub fn utf8(bytes: &[u8]) -> Checked<&str> {
    str::from_utf8(bytes).map_err(|_| format!("{:?} is not UTF-8", excerpt(bytes, 60)))
}

fn quote(text: &[u8], out: &mut Vec<u8>) -> Checked<()> {
    serde_json::to_writer(out, utf8(text)?).map_err(|error| error.to_string())
}

/// The type of an item of a list, or of the member `name`. None if a struct has no use for it.
fn inner<'a>(kind: &'a ColumnType, name: &str) -> Option<&'a ColumnType> {
    match kind {
        ColumnType::List(item) | ColumnType::Map(item) => Some(item),
        ColumnType::Struct(fields) => {
            let exact = fields.iter().find(|field| field.name == name);
            exact
                .or_else(|| fields.iter().find(|field| same_name(&field.name, name)))
                .map(|field| &field.kind)
        }
        _ => Some(&ColumnType::Any),
    }
}

/// Appends JSON text as a value. The text is kept raw on the way down, so that a number loses no digit.
pub fn read(text: &str, kind: &ColumnType, depth_left: usize, out: &mut Vec<u8>) -> Checked<()> {
    let text = text.trim_ascii();
    match text.as_bytes().first() {
        Some(b'{') => {
            let (Members(members), depth_left) = (parse(text)?, nested(depth_left)?);
            let wanted =
                || members.iter().filter_map(|(name, value)| Some((name, value, inner(kind, &name.0)?)));
            Token::Map(wanted().count() as u32).write(out);
            for (name, value, kind) in wanted() {
                Token::Text(name.0.as_bytes()).write(out);
                read(value.get(), kind, depth_left, out)?;
            }
        }
        Some(b'[') => {
            let (items, depth_left) = (parse::<Vec<&RawValue>>(text)?, nested(depth_left)?);
            Token::Array(items.len() as u32).write(out);
            for (index, item) in items.iter().enumerate() {
                let kind = match kind {
                    ColumnType::Struct(fields) => fields.get(index).map(|field| &field.kind),
                    _ => inner(kind, ""),
                };
                read(item.get(), kind.unwrap_or(&ColumnType::Any), depth_left, out)?;
            }
        }
        Some(b'"') if *kind == ColumnType::Bytes => {
            let Name(text) = parse(text)?;
            let bytes = BASE64_STANDARD.decode(&*text);
            Token::Bytes(&bytes.map_err(|_| format!("{text:.60} is not base64"))?).write(out);
        }
        Some(b'"') => Token::Text(parse::<Name>(text)?.0.as_bytes()).write(out),
        Some(b'-' | b'0'..=b'9') => number(parse::<&RawValue>(text)?.get(), kind).write(out),
        _ => parse::<Option<bool>>(text)?.map_or(Token::Null, Token::Bool).write(out),
    }
    Ok(())
}

fn number<'a>(text: &'a str, kind: &ColumnType) -> Token<'a> {
    match kind {
        ColumnType::Decimal { .. } | ColumnType::Text => Token::Text(text.as_bytes()),
        // Through a float, 9007199254740993.0 would become its neighbour.
        ColumnType::Int if text.contains(['.', 'e', 'E']) => {
            scalar::parse_scaled(text, 0).map_or(Token::Text(text.as_bytes()), Token::Int)
        }
        _ if text.contains(['.', 'e', 'E']) => {
            text.parse().map_or(Token::Text(text.as_bytes()), Token::Float)
        }
        _ => text.parse().map_or(Token::BigInt(text), Token::Int),
    }
}

/// The names of an object's members.
pub fn names(text: &str) -> Checked<impl Iterator<Item = Cow<'_, str>>> {
    Ok(parse::<Members>(text)?.0.into_iter().map(|(name, _)| name.0))
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Checked<T> {
    serde_json::from_str(text)
        .map_err(|error| format!("it is not valid JSON: {error}").replace("line 1 ", ""))
}

/// A string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members, in order.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
