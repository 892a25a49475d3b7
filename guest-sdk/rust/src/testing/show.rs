//! Formats pairs as lines of text, as `docs/contract.md` defines them.

use crate::Text;
use crate::codec::{Encoding, Keys, Reader, Result, Token, Values};

pub fn line(key: &[u8], value: &[u8]) -> String {
    [key_fields(key), value_fields(value)].concat().join("\t")
}

pub fn key_fields(key: &[u8]) -> Vec<String> {
    items(&mut Keys::reader(key), None, false).expect("the SDK encoded it")
}

pub fn value_fields(value: &[u8]) -> Vec<String> {
    let mut reader = Values::reader(value);
    let fields =
        reader.null().and_then(|unit| if unit { Ok(Vec::new()) } else { fields(&mut reader, false) });
    fields.expect("the SDK encoded it")
}

fn items(reader: &mut impl Reader, length: Option<usize>, json: bool) -> Result<Vec<String>> {
    let (mut all, mut done) = (Vec::new(), 0);
    while !length.map_or_else(|| reader.ended(), |length| Ok(done == length))? {
        all.extend(fields(reader, json)?);
        done += 1;
    }
    Ok(all)
}

/// The fields of the next item. Inside a map it is one field, in JSON.
fn fields(reader: &mut impl Reader, json: bool) -> Result<Vec<String>> {
    let text = |text: String| if json { format!("{text:?}") } else { text };
    Ok(vec![match reader.token()? {
        Token::Null => if json { "null" } else { "" }.into(),
        Token::Bool(value) => value.to_string(),
        Token::Unsigned(value) => value.to_string(),
        Token::Signed(value) => value.to_string(),
        Token::Wide { negative, magnitude } => format!("{}{magnitude}", if negative { "-" } else { "" }),
        Token::Float(value) => format!("{value:?}"),
        Token::Bytes(bytes) | Token::Text(bytes) => text(Text::new(bytes).to_string()),
        Token::Special(kind, number) => text(kind.show(number)?),
        Token::Sequence(length) if json => format!("[{}]", items(reader, length, json)?.join(",")),
        Token::Sequence(length) => return items(reader, length, json),
        Token::Map(length) => {
            let members: Vec<_> =
                items(reader, Some(2 * length), true)?.chunks(2).map(|pair| pair.join(":")).collect();
            format!("{{{}}}", members.join(","))
        }
    }])
}
