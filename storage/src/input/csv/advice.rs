//! Suggests options that would read a CSV file that failed. Each suggestion is appended to an error message.

use memchr::memmem;
use shufflebox_protocol::format::{CsvDialect, CsvInput};

use super::fields::Fields;

/// For text that is not UTF-8.
pub const ENCODING: &str = ": give --encoding";
/// What R, Hive, databases and people write for null.
const NULL_WORDS: [&str; 9] = ["NA", "N/A", "#N/A", "<NA>", "NULL", r"\N", "None", "NaN", "NaT"];

/// For a file that these options would read.
pub fn for_format(options: &CsvInput) -> String {
    format!(". It looks as if its format is {}", quoted(options))
}

/// For a row that is wider than the header.
pub fn for_title(options: &CsvInput) -> String {
    let options = CsvInput { skip: options.skip.saturating_add(1), ..options.clone() };
    format!("; if a title is above the header, pass over it with {}", quoted(&options))
}

/// For a field's text that is not of its column's type.
pub fn for_value(options: &CsvInput, text: &[u8], is_quoted: bool) -> String {
    let is_null_word = NULL_WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    if str::from_utf8(text).is_err() {
        ENCODING.into()
    } else if is_null_word && !is_quoted && options.dialect.null.is_empty() {
        let dialect = CsvDialect { null: text.into(), ..options.dialect.clone() };
        format!(". If it stands for null, the format is {}", quoted(&CsvInput { dialect, ..options.clone() }))
    } else {
        String::new()
    }
}

/// For a row whose quotes do not match, or that does not have `width` fields.
pub fn for_quoting(options: &CsvInput, row: &[u8], width: Option<usize>) -> String {
    let given = &options.dialect;
    let with = |quote, escape| CsvDialect { quote, escape, ..given.clone() };
    // Under another dialect the row may end sooner.
    let fits = |dialect: &CsvDialect| {
        let mut fields = Fields::new(dialect);
        dialect != given && fields.split(row).is_ok() && width.is_none_or(|width| fields.len() == width)
    };
    let has_backslash_quote = given.quote.is_some_and(|quote| memmem::find(row, &[b'\\', quote]).is_some());
    let dialect = if has_backslash_quote && given.escape.is_none() {
        Some(with(given.quote, Some(b'\\')))
    } else {
        [with(given.quote, None), with(None, None), with(Some(b'\''), None), with(None, Some(b'\\'))]
            .into_iter()
            .find(fits)
    };
    dialect.map(|dialect| for_format(&CsvInput { dialect, ..options.clone() })).unwrap_or_default()
}

/// Whether a malformed row ends inside a field that may go on in the next line, under this dialect or with Spark's
/// backslash escapes.
pub fn is_cut_within_quotes(dialect: &CsvDialect, row: &[u8]) -> bool {
    let (line, spark) = ([row, b"\n"].concat(), CsvDialect { escape: Some(b'\\'), ..dialect.clone() });
    [dialect, &spark].into_iter().any(|dialect| Fields::new(dialect).scan(&line).is_none())
}

/// The format, quoted for a shell.
fn quoted(options: &CsvInput) -> String {
    format!("'{}'", options.to_string().replace('\'', r"\x27"))
}
