//! The conventions that let the CSV that we write be read back exactly.

use shufflebox_protocol::column::{Column, ColumnType};

/// The field that is `""` in a row of nulls, so that the row is not blank: the first whose type has no empty value.
///
/// If there is none the row stays blank, and readers learn from the output's manifest that they must keep it.
pub fn null_marker_index(columns: &[Column]) -> Option<usize> {
    columns.iter().position(can_mark_null)
}

/// Whether a column's type has no empty value, so that `""` can only be null there.
pub fn can_mark_null(column: &Column) -> bool {
    !matches!(column.kind, ColumnType::Text | ColumnType::Bytes | ColumnType::Any)
}

/// Whether text needs an apostrophe before it, to keep a spreadsheet from running it as a formula.
///
/// Text that already has apostrophes before a formula gets one more, so that the step can be undone.
pub fn needs_formula_guard(text: &[u8]) -> bool {
    let first = text.iter().find(|byte| !matches!(byte, b'\'' | b' '));
    matches!(first, Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n'))
}

/// The text as it was before it got that apostrophe, if it has one.
pub fn without_formula_guard(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"'").filter(|rest| needs_formula_guard(rest)).unwrap_or(text)
}
