//! The pages of one row group's columns, as the decoder asks for them.

use std::sync::Arc;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::{Compression, Type as PhysicalType};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::BYTES_PER_VALUE;
use super::budget::{Budget, Charge};
use super::chunk_bytes::ChunkBytes;
use super::levels::largest_batch;
use super::page_index::PageLocations;
use super::selection::Part;

/// The most that is fetched ahead for one column.
const MAX_READ_AHEAD: u64 = 4 << 20;
/// The least that is fetched ahead for a column when only some of its pages are wanted.
const MIN_READ_AHEAD: u64 = 16 << 10;
/// Before 1.2.9, parquet-mr left a dictionary page's header out of a chunk's size. No such header is longer than this.
const UNCOUNTED_HEADER_BYTES: u64 = 100;
/// The memory that a column's decoder takes besides its pages.
const DECODER_BYTES: u64 = 8 << 10;
/// The same, with the context that zstd keeps.
const ZSTD_DECODER_BYTES: u64 = 48 << 10;

/// One row group, as the decoder sees it: it has only the columns in `leaves`.
pub struct RowGroupPages<'a> {
    pub budget: &'a Arc<Budget>,
    pub metadata: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
    pub leaves: &'a [usize],
    /// How many rows are decoded at once.
    pub batch_rows: u64,
    /// The rows to decode, or None for all of them.
    pub part: Option<&'a Part>,
}

impl RowGroups for RowGroupPages<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, index: usize) -> Result<Box<dyn PageIterator>> {
        let mut read_ahead = (self.budget.context.limits.buffer_bytes / self.leaves.len()) as u64;
        let chunk = self.group.column(self.leaves[index]);
        let locations = self.part.and_then(|part| part.locations[index].as_ref());
        if let (Some(part), Some(locations)) = (self.part, locations) {
            // Reading far beyond an average range of wanted rows would fetch the pages that are to be skipped.
            let run_rows = part.rows.iter().map(|run| run.len()).sum::<usize>() / part.rows.len();
            let run_bytes = chunk.compressed_size() as f64 * run_rows as f64 / locations.rows as f64;
            read_ahead = read_ahead.min(MIN_READ_AHEAD.max(run_bytes as u64));
        }
        let pages =
            ChunkPages::open(self.budget, chunk, locations, read_ahead.min(MAX_READ_AHEAD), self.batch_rows)?;
        Ok(Box::new(OneChunk(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// The decoder takes a column as a series of chunks. Ours has one.
struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// The pages of one column chunk. It ends after the number of values that the footer gives, as in parquet-mr.
struct ChunkPages {
    pages: SerializedPageReader<ChunkBytes>,
    budget: Arc<Budget>,
    values_left: u64,
    /// Whether an offset index says where its pages lie. If so, `values_left` does not go down as they are skipped.
    is_indexed: bool,
    /// The maximum repetition level: how many lists enclose its values. Above 0, a row may have any number of values.
    max_repetition: i16,
    batch_rows: u64,
    /// Whether its values are text or bytes, which are decoded as views.
    is_text: bool,
    /// What the decoder keeps until the chunk ends: its own state, and its copy or index of the dictionary.
    charges: Vec<Charge>,
}

impl ChunkPages {
    fn open(
        budget: &Arc<Budget>,
        chunk: &ColumnChunkMetaData,
        locations: Option<&PageLocations>,
        read_ahead: u64,
        batch_rows: u64,
    ) -> Result<Self> {
        // Some writers give a dictionary's offset as 0 where there is none.
        let data_offset = chunk.data_page_offset();
        let dictionary_offset =
            chunk.dictionary_page_offset().filter(|offset| (1..data_offset).contains(offset));
        let size = chunk.compressed_size().saturating_add(UNCOUNTED_HEADER_BYTES as i64);
        let builder = chunk.clone().into_builder().set_dictionary_page_offset(dictionary_offset);
        let chunk = builder.set_total_compressed_size(size).build()?;

        let (start, length) = chunk.byte_range();
        let bytes = ChunkBytes::new(budget, start.saturating_add(length), read_ahead, locations.is_some());
        let (rows, pages) = locations.map(|it| (it.rows, it.pages.clone())).unzip();
        let is_zstd = matches!(chunk.compression(), Compression::ZSTD(_));
        Ok(Self {
            pages: SerializedPageReader::new(bytes.into(), &chunk, rows.unwrap_or(0), pages)?,
            is_indexed: locations.is_some(),
            budget: budget.clone(),
            values_left: chunk.num_values().try_into()?,
            is_text: chunk.column_type() == PhysicalType::BYTE_ARRAY,
            max_repetition: chunk.column_descr().max_rep_level(),
            batch_rows,
            charges: vec![budget.charge(if is_zstd { ZSTD_DECODER_BYTES } else { DECODER_BYTES })],
        })
    }

    /// Counts a page's values and memory.
    fn account(&mut self, page: &Page) -> Result<()> {
        let (values, bytes) = (u64::from(page.num_values()), page.buffer().len() as u64);
        let check =
            |bytes, what| self.budget.check_one(bytes, what).map_err(|failure| self.budget.fail(failure));
        if page.is_dictionary_page() {
            if values > 8 * bytes {
                return Err(ParquetError::General("a dictionary has more values than bits".into()));
            }
            // Numbers are copied out of the page, which is then dropped. Text stays there, and gets a 16-byte view each.
            let kept = if self.is_text { 16 * values } else { bytes };
            check(kept, "a dictionary")?;
            self.charges.push(self.budget.charge(kept));
            return Ok(());
        }
        // Run-length encoding can put any number of values in a few bytes, and they may all belong to one row. The
        // levels are examined only if the page would be too large as a single batch.
        let limit = self.budget.context.limits.decompressor_bytes as u64;
        if self.max_repetition > 0 && values.saturating_sub(bytes) * BYTES_PER_VALUE > limit {
            let batch_values = largest_batch(page, self.max_repetition, self.batch_rows).unwrap_or(values);
            check(batch_values * BYTES_PER_VALUE, "a batch of its lists")?;
        }
        self.count_values(values)
    }

    fn count_values(&mut self, values: u64) -> Result<()> {
        let values_left = self.values_left.checked_sub(values);
        self.values_left =
            values_left.ok_or_else(|| ParquetError::General("a column has too many values".into()))?;
        Ok(())
    }
}

impl PageReader for ChunkPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.values_left == 0 {
            return Ok(None);
        }
        let mut page = match self.pages.get_next_page()? {
            Some(page) => page,
            None if self.is_indexed => return Ok(None),
            None => return Err(ParquetError::General("a column has too few values".into())),
        };
        self.account(&page)?;
        let (Page::DataPage { buf, .. } | Page::DataPageV2 { buf, .. } | Page::DictionaryPage { buf, .. }) =
            &mut page;
        *buf = self.budget.track(std::mem::take(buf));
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        if self.values_left == 0 { Ok(None) } else { self.pages.peek_next_page() }
    }

    fn skip_next_page(&mut self) -> Result<()> {
        let values = self.peek_next_page()?.and_then(|page| page.num_levels);
        self.count_values(values.unwrap_or(0) as u64)?;
        self.pages.skip_next_page()
    }
}

impl Iterator for ChunkPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
