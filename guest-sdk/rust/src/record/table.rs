//! A table's records: one row at a time, or a batch of rows as columns.

use std::ops::Deref;

use serde::de::DeserializeOwned;

use super::{Batch, Extent, Place, Record};
use crate::Result;
use crate::codec::{Encoding, Table, Values};
use crate::description::{DataDescription, batch_columns, row_columns};
use crate::host::Column;

const ROWS: (&str, &str) = ("rows", "csv, jsonl, parquet, avro or warc");

/// A row of a `csv` (the default), `jsonl`, `parquet`, `avro` or `warc` table. It is a `T`.
///
/// The fields of a struct are the columns that are read, by name and with their types. One that may be null
/// is an `Option`. A map gets all the columns.
pub struct Row<T> {
    fields: T,
    place: Place,
}

impl<T> Row<T> {
    /// Where it comes from.
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl<T> Deref for Row<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.fields
    }
}

impl<T: DeserializeOwned + 'static> Record for Row<T> {
    const KIND: (&str, &str) = ROWS;

    fn input() -> Result<DataDescription> {
        Ok(DataDescription { columns: row_columns::<T>()?, ..DataDescription::in_format("csv") })
    }

    #[inline]
    fn each(Batch { records, arrays, feed }: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let (table, mut place) = (Table::<T>::new(&arrays), feed.place(0));
        for (index, &offset) in records.offsets.iter().enumerate() {
            let fields = match table.direct_row(index) {
                Some(fields) => fields,
                None => match read_row(&table, &records.values, index) {
                    Ok(fields) => fields,
                    Err(error) => {
                        visit(index, Err(error));
                        continue;
                    }
                },
            };
            let row = Self { fields, place: Place { offset, ..place } };
            visit(index, Ok(&row));
            place = row.place;
        }
    }
}

/// The slow path for one row. Rows whose columns may vary, as in JSON Lines with none declared, arrive as MessagePack
/// in `maps`. Other rows are read from `table`.
#[inline(never)]
pub fn read_row<T: DeserializeOwned>(table: &Table<'_, T>, maps: &Column, index: usize) -> Result<T> {
    Ok(if index < maps.len() { Values::read(maps.get(index)) } else { table.row(index) }?)
}

/// A batch of a table's rows, as columns. It is a `T`: a struct with a `Vec` for each column that is read.
///
/// All the vectors have the same length. Where batches are cut depends on the file, so a job's result must not depend
/// on it. If the mapper fails, the task is run again to find the row at fault.
///
/// ```
/// # use shufflebox::{Columns, Stage};
/// #[derive(serde::Deserialize)]
/// struct Readings {
///     watts: Vec<f64>,
/// }
///
/// Stage::map(|batch: &Columns<Readings>, out| out.emit((), batch.watts.iter().copied().fold(0.0, f64::max)))
///     .combine(|peak, watts| *peak = peak.max(watts))
///     .shuffle()
/// # ;
/// ```
pub struct Columns<T> {
    columns: T,
    place: Place,
    offsets: Vec<u64>,
}

impl<T> Columns<T> {
    /// How many rows it has, which is at least one.
    pub fn rows(&self) -> usize {
        self.offsets.len()
    }

    /// Where one of its rows comes from.
    pub fn place(&self, row: usize) -> Place {
        Place { offset: self.offsets[row], ..self.place.clone() }
    }
}

impl<T> Deref for Columns<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.columns
    }
}

impl<T: DeserializeOwned + 'static> Record for Columns<T> {
    const KIND: (&str, &str) = ROWS;
    const EXTENT: Extent = Extent::Batch;

    fn input() -> Result<DataDescription> {
        Ok(DataDescription { columns: batch_columns::<T>()?, ..DataDescription::in_format("csv") })
    }

    fn each(Batch { records, arrays, feed }: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        match Table::<T>::new(&arrays).columns(records.offsets.len()) {
            Ok(columns) => visit(0, Ok(&Self { columns, place: feed.place(0), offsets: records.offsets })),
            Err(error) => visit(0, Err(error.into())),
        }
    }
}
