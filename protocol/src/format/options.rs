//! The `OPTION=VALUE,...` part of a format. Values may hold `\t`, `\n`, `\r`, `\xHH`, `\,` and `\\`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// The options whose value may be empty. In any other, a comma right after the `=` is part of the value, so that
/// `delimiter=,` needs no escape.
const MAY_BE_EMPTY: [&str; 3] = ["quote", "escape", "null"];

/// The options of one format. Each is removed as it is asked for, so that unknown ones are left at the end.
pub struct Options<'a> {
    format: &'a str,
    values: BTreeMap<&'a str, Vec<u8>>,
}

impl<'a> Options<'a> {
    /// Splits a format into its name and its options.
    pub fn parse(text: &'a str) -> Result<(&'a str, Self), String> {
        let (format, mut rest) = text.split_once(':').unwrap_or((text, ""));
        let mut values = BTreeMap::new();
        while !rest.is_empty() {
            let (name, after) =
                rest.split_once('=').ok_or_else(|| format!("{rest:?} is not OPTION=VALUE"))?;
            let (value, length) = read_value(after.as_bytes(), MAY_BE_EMPTY.contains(&name))?;
            values.insert(name, value);
            rest = &after[length..];
        }
        Ok((format, Self { format, values }))
    }

    pub fn bytes(&mut self, name: &str) -> Result<Option<Vec<u8>>, String> {
        match self.values.remove(name) {
            Some(value) if value.is_empty() && !MAY_BE_EMPTY.contains(&name) => {
                Err(format!("the option {name} is empty"))
            }
            value => Ok(value),
        }
    }

    pub fn byte(&mut self, name: &str) -> Result<Option<u8>, String> {
        self.byte_or_none(name).map(Option::flatten)
    }

    /// An option that is given as empty is `Some(None)`.
    pub fn byte_or_none(&mut self, name: &str) -> Result<Option<Option<u8>>, String> {
        match self.bytes(name)?.as_deref() {
            None => Ok(None),
            Some([]) => Ok(Some(None)),
            Some(&[byte]) => Ok(Some(Some(byte))),
            Some(_) => Err(format!("the option {name} must be one byte")),
        }
    }

    pub fn parsed<T: FromStr<Err: fmt::Display>>(&mut self, name: &str) -> Result<Option<T>, String> {
        let parse = |value: Vec<u8>| String::from_utf8_lossy(&value).parse();
        self.bytes(name)?.map(parse).transpose().map_err(|error| format!("the option {name}: {error}"))
    }

    /// Refuses any option that nobody asked for.
    pub fn finish(self) -> Result<(), String> {
        match self.values.keys().next() {
            Some(name) => Err(format!("the format {} has no option {name:?}", self.format)),
            None => Ok(()),
        }
    }
}

/// Unescapes the value at the start of `text`. Also returns the bytes consumed, including the comma that ends it.
fn read_value(text: &[u8], may_be_empty: bool) -> Result<(Vec<u8>, usize), String> {
    let (mut value, mut at) = (Vec::new(), 0);
    loop {
        let (byte, length) = match text[at..] {
            [] => return Ok((value, at)),
            [b',', ..] if at > 0 || may_be_empty => return Ok((value, at + 1)),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', byte @ (b',' | b'\\'), ..] => (byte, 2),
            [b'\\', b'x', high, low, ..] if let Ok(byte) = hex::decode([high, low]) => (byte[0], 4),
            [b'\\', ..] => return Err(r"a backslash must start \t, \n, \r, \xHH, \, or \\".into()),
            [byte, ..] => (byte, 1),
        };
        value.push(byte);
        at += length;
    }
}

/// Shows an option's value so that it parses back to the same bytes.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b',' => f.write_str(r"\,"),
            b'\'' | b'"' => write!(f, "{}", char::from(byte)),
            _ => write!(f, "{}", byte.escape_ascii()),
        })
    }
}
