//! The page index, which newer writers put before the footer. For each column chunk, an *offset index* says where its
//! pages lie and which rows they hold, and a *column index* has their bounds.
//!
//! The index only saves work, so the file is read without it if it is absent or damaged.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::PageLocation;
use shufflebox_protocol::failure::Result;

use super::chunk_bytes::fetch;
use crate::input::PieceContext;

/// Where the pages of one column chunk lie.
pub struct PageLocations {
    /// The data pages, in order. There is at least one.
    pub pages: Vec<PageLocation>,
    /// How many rows they have in all.
    pub rows: usize,
}

impl PageLocations {
    /// Reads the offset indexes of some of a row group's columns. They lie together, so it takes one request.
    pub fn read(
        context: &PieceContext,
        group: &RowGroupMetaData,
        leaves: &[usize],
    ) -> Result<Vec<Option<Self>>> {
        let chunks = || leaves.iter().map(|&leaf| group.column(leaf));
        let ranges = chunks().filter_map(ColumnChunkMetaData::offset_index_range);
        let span =
            ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).filter(|it| can_fetch(context, it));
        let Some(span) = span else { return Ok(chunks().map(|_| None).collect()) };
        let stored = fetch(context, span.clone())?;
        let locate = |chunk: &ColumnChunkMetaData| {
            let range = chunk.offset_index_range()?;
            let stored =
                stored.get((range.start - span.start) as usize..(range.end - span.start) as usize)?;
            let pages = unless_damaged(|| decode_offset_index(stored))?.page_locations().clone();
            Some(Self { pages, rows: group.num_rows() as usize }).filter(|it| it.fits(chunk))
        };
        Ok(chunks().map(locate).collect())
    }

    /// Whether the pages lie end to end from the chunk's first data page, and their row ranges partition its rows.
    fn fits(&self, chunk: &ColumnChunkMetaData) -> bool {
        let (Some(first), Some(last)) = (self.pages.first(), self.pages.last()) else { return false };
        let follows = |[a, b]: &[PageLocation; 2]| {
            a.first_row_index < b.first_row_index
                && a.offset.checked_add(a.compressed_page_size.into()) == Some(b.offset)
        };
        (first.first_row_index == 0 && first.offset >= chunk.data_page_offset())
            && last.first_row_index < self.rows as i64
            && self.pages.array_windows().all(follows)
    }

    /// The rows of each page.
    pub fn page_rows(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = || self.pages.iter().map(|page| page.first_row_index as usize);
        starts().zip(starts().skip(1).chain([self.rows])).map(|(start, end)| start..end)
    }

    /// Reads the bounds of these pages.
    pub fn read_bounds(
        &self,
        context: &PieceContext,
        chunk: &ColumnChunkMetaData,
    ) -> Result<Option<ColumnIndexMetaData>> {
        let Some(range) = chunk.column_index_range().filter(|it| can_fetch(context, it)) else {
            return Ok(None);
        };
        let stored = fetch(context, range)?;
        let index = unless_damaged(|| decode_column_index(&stored, chunk.column_type()));
        Ok(index.filter(|index| index.num_pages() == self.pages.len() as u64))
    }
}

/// Whether a range lies in the file, and fits in the memory for reading ahead.
fn can_fetch(context: &PieceContext, range: &Range<u64>) -> bool {
    range.start < range.end
        && range.end <= context.piece.file.size
        && range.end - range.start <= context.limits.buffer_bytes as u64
}

fn unless_damaged<T, E>(decode: impl FnOnce() -> Result<T, E>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(decode)).ok()?.ok()
}
