//! Shows a key much as Python source would, so that a message can tell `'a'` from `b'a'`, and `1` from `Decimal('1')`.

use super::{END, Element, Token, check, decimal, sign, unescape, walk};
use crate::encoding::{excerpt, scalar};

/// How much of a key is shown.
const MAX_BYTES: usize = 200;

/// Formats a key so that its elements' types show. Of a long or truncated key, only the start is shown.
pub fn literal(key: &[u8]) -> String {
    let start = &key[..key.len().min(2 * MAX_BYTES)];
    let is_whole = start.len() == key.len() && check(key).is_ok();
    let mut writer = LiteralWriter { text: String::new(), open: Vec::new(), elements: 0 };
    // The `END` closes a string that was cut, which would otherwise be left out.
    let closed = [start, if check(start).is_ok() { &[] } else { &[END] }].concat();
    let _ = walk(&closed, &mut |element, _| writer.add(element));
    let LiteralWriter { text, open, elements } = writer;
    let is_tuple = open.first().unwrap_or(&elements) != &1;
    let text = format!("{text}{}", if is_whole { "" } else { "…" });
    excerpt(if is_tuple { format!("({text})") } else { text }.as_bytes(), MAX_BYTES)
}

/// A key's text, as it is being written.
struct LiteralWriter {
    text: String,
    /// The number of elements so far in the innermost open tuple or descending element, or in the key if none is open.
    elements: usize,
    /// The element counts of the enclosing levels, outermost first.
    open: Vec<usize>,
}

impl LiteralWriter {
    fn add(&mut self, element: Element) {
        match element {
            Element::TypeCode { .. } => {}
            Element::TupleStart => self.open("("),
            Element::DescendingStart => self.open("Descending("),
            Element::TupleEnd if self.elements == 1 => self.close(",)"),
            Element::TupleEnd | Element::DescendingEnd => self.close(")"),
            Element::Scalar(Token::Null) => self.start_element("None"),
            Element::Scalar(Token::Bool(value)) => self.start_element(if value { "True" } else { "False" }),
            Element::Scalar(token) => {
                let mut text = Vec::new();
                // A timestamp beyond the calendar has no text.
                let _ = scalar::print(token, &mut text);
                self.start_element(&String::from_utf8_lossy(&text));
            }
            Element::WideInt { negative, magnitude } => {
                self.start_element(&format!("{}{magnitude}", sign(negative)));
            }
            Element::Decimal { floor, remainder } => {
                self.start_element(&format!("Decimal('{}')", decimal(floor, remainder)));
            }
            Element::String { is_text, content, mask } => {
                let mut plain = Vec::new();
                unescape(content, mask, &mut plain);
                self.start_element(&match is_text {
                    true => format!("'{}'", String::from_utf8_lossy(&plain).escape_debug()),
                    false => format!("b'{}'", plain.escape_ascii()),
                });
            }
        }
    }

    fn start_element(&mut self, text: &str) {
        self.text += if self.elements > 0 { ", " } else { "" };
        self.text += text;
        self.elements += 1;
    }

    fn open(&mut self, text: &str) {
        self.start_element(text);
        self.open.push(std::mem::take(&mut self.elements));
    }

    fn close(&mut self, text: &str) {
        self.text += text;
        self.elements = self.open.pop().expect("a walk closes only what it opened");
    }
}
