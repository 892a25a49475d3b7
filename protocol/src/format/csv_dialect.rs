//! The options that CSV input and CSV output have in common.

use super::options::{Escaped, Options};

/// How the fields of a CSV row are separated, quoted and marked as null. The default is RFC 4180.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsvDialect {
    /// The byte between two fields.
    pub delimiter: u8,
    /// The byte around a quoted field. With none, no field is quoted.
    pub quote: Option<u8>,
    /// The byte that makes the next one plain text. With none, a quote within quotes is doubled.
    pub escape: Option<u8>,
    /// The unquoted field that stands for null.
    pub null: Vec<u8>,
}

impl Default for CsvDialect {
    fn default() -> Self {
        Self { delimiter: b',', quote: Some(b'"'), escape: None, null: Vec::new() }
    }
}

impl CsvDialect {
    pub(super) fn parse(options: &mut Options) -> Result<Self, String> {
        let default = Self::default();
        let delimiter = options.byte("delimiter")?.unwrap_or(default.delimiter);
        let quote = options.byte_or_none("quote")?.unwrap_or(default.quote.filter(|&it| it != delimiter));
        // pandas and Spark spell doubled quotes as an escape that equals the quote.
        let escape = options.byte_or_none("escape")?.flatten().filter(|&escape| Some(escape) != quote);
        if [quote, escape].iter().flatten().any(|byte| [delimiter, b'\n', b'\r'].contains(byte)) {
            return Err("the options quote and escape must differ from the delimiter and line ends".into());
        }
        let null = options.bytes("null")?.unwrap_or_default();
        if null.iter().any(|&byte| [delimiter, b'\n', b'\r'].contains(&byte) || Some(byte) == quote) {
            return Err("the option null cannot hold the delimiter, the quote or a line end".into());
        }
        Ok(Self { delimiter, quote, escape, null })
    }

    /// Each option that is not the default, as `OPTION=VALUE`.
    pub(super) fn changed_options(&self) -> Vec<String> {
        let values = |dialect: &Self| {
            let Self { delimiter, quote, escape, null } = dialect;
            [&[*delimiter], quote.as_slice(), escape.as_slice(), null].map(|value| Escaped(value).to_string())
        };
        let options = ["delimiter", "quote", "escape", "null"]
            .into_iter()
            .zip(values(self))
            .zip(values(&Self::default()));
        options
            .filter(|((_, value), default)| value != default)
            .map(|((name, value), _)| format!("{name}={value}"))
            .collect()
    }
}
