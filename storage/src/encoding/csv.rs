//! The conventions that let the CSV that we write be read back exactly.

use shufflebox_protocol::column::{Column, ColumnType};

/// The index of the field that is written as `""` in a row of nulls, so that the line is not blank. It is the first
/// column whose type has no empty value.
///
/// If there is no such column, the line stays blank, and the output's manifest tells readers to keep blank lines.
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

/// Removes the apostrophe that guards a formula, if the text has one.
pub fn without_formula_guard(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"'").filter(|rest| needs_formula_guard(rest)).unwrap_or(text)
}
