//! Finding the fields of one row of CSV, and its end, in one pass over the special bytes.
//!
//! | Dialect | A field | Within it |
//! |---|---|---|
//! | With a quote | Is quoted if it starts with one, and then ends with one | A doubled quote is one quote |
//! | And an escape | The same | Between quotes, the escape may come before a quote or itself, as Spark writes |
//! | With an escape alone | Ends at a delimiter | The escape may come before a delimiter, a line end or itself, as Hive writes |
//!
//! Anywhere else, a quote or an escape is plain text.

use shufflebox_protocol::format::CsvDialect;

use crate::byte_mask::{ByteSet, Positions};
use crate::encoding::Checked;

/// The number of special bytes: the two line ends, the delimiter, the quote and the escape.
const SPECIAL_BYTES: usize = 5;

/// The fields of the row that was scanned last.
pub struct Fields {
    syntax: Syntax,
    fields: Vec<Field>,
    /// The index of the first field whose quotes do not match, or that ends with an escape.
    malformed: Option<usize>,
    /// A buffer for the text of the field that was unescaped last.
    unescaped: Vec<u8>,
}

/// Where a field lies in its row, with its quotes.
#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    end: usize,
    pub is_quoted: bool,
    has_escapes: bool,
}

impl Field {
    #[inline]
    fn at(start: usize) -> Self {
        Self { start, end: start, is_quoted: false, has_escapes: false }
    }
}

impl Fields {
    /// For rows whose fields may hold line breaks.
    pub fn new(dialect: &CsvDialect) -> Self {
        Self::with_multiline(dialect, true)
    }

    /// Unless `multiline`, every line end ends a row, even one within quotes or after an escape.
    pub fn with_multiline(dialect: &CsvDialect, multiline: bool) -> Self {
        let CsvDialect { delimiter, quote, escape, .. } = *dialect;
        let special =
            ByteSet::new([b'\n', b'\r', delimiter, quote.unwrap_or(b'\n'), escape.unwrap_or(b'\n')]);
        let syntax = Syntax { dialect: dialect.clone(), multiline, special };
        Self { syntax, fields: Vec::new(), malformed: None, unescaped: Vec::new() }
    }

    /// Whether a row has nothing but white space and delimiters, which is how spreadsheets save an empty one.
    #[inline]
    pub fn is_blank(&self, row: &[u8]) -> bool {
        row.iter().all(|&byte| byte == self.syntax.dialect.delimiter || byte == b' ' || byte == b'\t')
    }

    /// Finds the fields of the row that `bytes` start with, and returns the offset of its line end. If it has none, the
    /// row is all of `bytes`. A malformed row is not reported here, so call [`Self::check`] afterwards.
    #[inline]
    pub fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let Self { syntax, fields, malformed, .. } = self;
        let CsvDialect { delimiter, quote, escape, .. } = syntax.dialect;
        fields.clear();
        *malformed = None;
        let (mut special, mut field) = (syntax.special.positions(bytes), Field::at(0));
        let line_end = loop {
            let Some(at) = special.next() else { break None };
            let is_well_formed = match bytes[at] {
                b'\n' | b'\r' => break Some(at),
                byte if byte == delimiter => {
                    fields.push(Field { end: at, ..field });
                    field = Field::at(at + 1);
                    continue;
                }
                byte if Some(byte) == quote && at == field.start => {
                    syntax.pass_quoted(bytes, &mut special, &mut field)
                }
                byte if Some(byte) == escape && quote.is_none() => {
                    syntax.pass_escaped(bytes.get(at + 1).copied(), &mut special, &mut field)
                }
                _ => continue,
            };
            if !is_well_formed {
                malformed.get_or_insert(fields.len());
            }
        };
        fields.push(Field { end: line_end.unwrap_or(bytes.len()), ..field });
        line_end
    }

    /// Refuses the row if one of its fields is malformed.
    #[inline]
    pub fn check(&self) -> Checked<()> {
        match (self.malformed, self.syntax.dialect.quote) {
            (None, _) => Ok(()),
            (Some(index), Some(_)) => Err(format!("the quotes of field {} do not match", index + 1)),
            (Some(index), None) => Err(format!("field {} ends with an escape", index + 1)),
        }
    }

    /// Scans a row and checks it.
    pub fn split(&mut self, row: &[u8]) -> Checked<()> {
        self.scan(row);
        self.check()
    }

    /// How many fields the row has.
    #[inline]
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Field {
        self.fields[index]
    }

    /// Whether a field is the dialect's word for null, which has no quotes. `row` is the one that was scanned.
    #[inline]
    pub fn is_null(&self, row: &[u8], field: Field) -> bool {
        let null = &self.syntax.dialect.null;
        field.end - field.start == null.len() && row[field.start..field.end].iter().eq(null)
    }

    /// A field's text, without quotes and escapes. `row` is the one that was scanned, and has passed the check.
    #[inline]
    pub fn text<'a>(&'a mut self, row: &'a [u8], field: Field) -> &'a [u8] {
        let quotes = usize::from(field.is_quoted);
        let stored = &row[field.start + quotes..field.end - quotes];
        if field.has_escapes { self.unescape(stored) } else { stored }
    }

    fn unescape(&mut self, stored: &[u8]) -> &[u8] {
        self.unescaped.clear();
        let (mut special, mut copied_to) = (self.syntax.special.positions(stored), 0);
        while let Some(at) = special.next() {
            if stored.get(at + 1).is_some_and(|&next| self.syntax.escapes(stored[at], next)) {
                self.unescaped.extend(&stored[copied_to..at]);
                copied_to = at + 1;
                special.next();
            }
        }
        self.unescaped.extend(&stored[copied_to..]);
        &self.unescaped
    }
}

/// What the bytes of a row mean.
struct Syntax {
    dialect: CsvDialect,
    multiline: bool,
    special: ByteSet<SPECIAL_BYTES>,
}

impl Syntax {
    /// Advances from a field's opening quote to its closing quote. Returns false if there is no closing quote, or the
    /// field goes on after it.
    #[inline(always)]
    fn pass_quoted(&self, bytes: &[u8], special: &mut Positions<SPECIAL_BYTES>, field: &mut Field) -> bool {
        field.is_quoted = true;
        while let Some(at) = special.peek().filter(|&at| !self.always_ends_row(bytes[at])) {
            special.next();
            let (byte, next) = (bytes[at], bytes.get(at + 1).copied());
            if next.is_some_and(|next| self.escapes(byte, next)) {
                field.has_escapes = true;
                special.next();
            } else if Some(byte) == self.dialect.quote {
                return next.is_none_or(|next| next == self.dialect.delimiter || is_line_end(next));
            }
        }
        false
    }

    /// Passes the byte after an escape, in a dialect with no quote. False if the row ends instead.
    #[inline(always)]
    fn pass_escaped(
        &self,
        next: Option<u8>,
        special: &mut Positions<SPECIAL_BYTES>,
        field: &mut Field,
    ) -> bool {
        let Some(next) = next.filter(|&next| !self.always_ends_row(next)) else { return false };
        if self.needs_escape(next) {
            field.has_escapes = true;
            special.next();
        }
        true
    }

    /// Whether `byte` escapes `next`, so that the two stand for `next` alone.
    #[inline]
    fn escapes(&self, byte: u8, next: u8) -> bool {
        let CsvDialect { quote, escape, .. } = self.dialect;
        (Some(byte) == quote && next == byte) || (Some(byte) == escape && self.needs_escape(next))
    }

    #[inline]
    fn needs_escape(&self, byte: u8) -> bool {
        let CsvDialect { delimiter, quote, escape, .. } = self.dialect;
        Some(byte) == escape || quote.map_or(byte == delimiter || is_line_end(byte), |quote| byte == quote)
    }

    #[inline]
    fn always_ends_row(&self, byte: u8) -> bool {
        !self.multiline && is_line_end(byte)
    }
}

#[inline]
pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_ends_where_its_dialect_says() {
        let end = |row: &[u8], quote, escape| {
            Fields::new(&CsvDialect { quote, escape, ..CsvDialect::default() }).scan(row)
        };
        let row = b"\"a\\\"\nb\"\nc\n";
        assert_eq!(end(row, Some(b'"'), None), Some(4));
        assert_eq!(end(row, Some(b'"'), Some(b'\\')), Some(7));
        assert_eq!(end(b"\"a\nb\"\n", None, None), Some(2));
        assert_eq!(end(b"a\\\nb\n", None, Some(b'\\')), Some(4));
        assert_eq!(end(b"'a\\", Some(b'\''), Some(b'\\')), None);
    }
}
