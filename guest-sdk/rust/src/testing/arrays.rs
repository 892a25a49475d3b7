//! Turns a test's rows into arrays, as the host would.

use crate::codec::{Encoding, Reader, Token, Values};
use crate::host::{Array, Column, Layout};

/// An array of MessagePack values for each field. The list is empty unless all rows are maps with the same fields.
pub fn of_rows(rows: &Column) -> Vec<Array> {
    let mut arrays: Vec<Array> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let Some(fields) = fields(row) else { return Vec::new() };
        if index == 0 {
            arrays.extend(fields.iter().map(|(name, _)| empty_array(name)));
        }
        if !fields.iter().map(|(name, _)| name).eq(arrays.iter().map(|array| &array.name)) {
            return Vec::new();
        }
        for (array, (_, value)) in arrays.iter_mut().zip(fields) {
            array.values.push(value);
            array.validity.resize(index / 8 + 1, 0);
            array.validity[index / 8] |= u8::from(Values::read::<()>(value).is_err()) << (index % 8);
        }
    }
    arrays
}

fn empty_array(name: &str) -> Array {
    Array {
        name: name.into(),
        layout: Layout::Encoded,
        scale: 0,
        validity: Vec::new(),
        values: Column::EMPTY,
    }
}

/// Each field's name and encoded value.
fn fields(row: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let mut reader = Values::reader(row);
    let Ok(Token::Map(length)) = reader.token() else { return None };
    let mut next_item = || {
        let (start, mut tokens_left) = (row.len() - reader.rest().len(), 1);
        while tokens_left > 0 {
            tokens_left += match reader.token().ok()? {
                Token::Sequence(length) => length?,
                Token::Map(length) => 2 * length,
                _ => 0,
            };
            tokens_left -= 1;
        }
        Some(&row[start..row.len() - reader.rest().len()])
    };
    (0..length).map(|_| Some((Values::read(next_item()?).ok()?, next_item()?))).collect()
}
