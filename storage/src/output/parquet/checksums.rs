//! Page checksums, which the `parquet` crate checks but cannot write.
//!
//! The crate lets us hold a column chunk's pages until their row group ends. We then add one field to each page's
//! header, and correct the chunk's sizes and offsets to match. A header is a struct in Thrift's compact form:
//!
//! ```text
//! | 1: page type | 2: uncompressed size | 3: compressed size | 4: CRC-32 of the body | 5, 7 or 8: the rest |
//! ```
//!
//! A field starts with a byte that holds the step from the previous field's number (4 bits) and its type (4 bits).

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::column::page_store::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};

/// The start of a field that is an `i32` and whose number is one more than the previous field's.
const NEXT_I32_FIELD: u8 = 0x15;
/// The most bytes that such a field takes.
const MAX_FIELD_BYTES: usize = 6;
/// How a dictionary page's header starts: its type is 2, as a zigzag varint.
const DICTIONARY_PAGE: [u8; 2] = [NEXT_I32_FIELD, 4];

/// The pages of the open row group, by leaf column. The crate puts each page in as a header and then a body.
#[derive(Clone, Debug)]
pub struct HeldPages(Arc<Mutex<Vec<Vec<Bytes>>>>);

impl HeldPages {
    pub fn new(leaf_columns: usize) -> Self {
        Self(Arc::new(Mutex::new(vec![Vec::new(); leaf_columns])))
    }

    /// Takes the pages of a closed chunk. Returns its bytes with checksums added, and its metadata adjusted to match.
    pub fn take_chunk(
        &self,
        column: usize,
        mut chunk: ColumnCloseResult,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let mut blobs = std::mem::take(&mut self.0.lock()[column]).into_iter();
        let mut pages = Vec::from_iter(std::iter::from_fn(|| blobs.next().zip(blobs.next())));
        // The dictionary is finished after the pages that use it, but lies before them.
        pages.sort_by_key(|(header, _)| !header.starts_with(&DICTIONARY_PAGE));

        let old_size = chunk.metadata.compressed_size();
        let mut bytes = Vec::with_capacity(old_size as usize + MAX_FIELD_BYTES * pages.len());
        let mut locations = chunk.offset_index.iter_mut().flat_map(|index| &mut index.page_locations);
        let mut data_offset = 0;
        for (header, body) in pages {
            let start = bytes.len();
            write_page(&header, &body, &mut bytes).ok_or_else(unexpected_pages)?;
            if header.starts_with(&DICTIONARY_PAGE) {
                data_offset = bytes.len() as i64;
            } else if let Some(location) = locations.next() {
                (location.offset, location.compressed_page_size) =
                    (start as i64, (bytes.len() - start) as i32);
            }
        }

        // Both of a chunk's sizes count its headers.
        let uncompressed_size = chunk.metadata.uncompressed_size() + bytes.len() as i64 - old_size;
        chunk.bytes_written = bytes.len() as u64;
        chunk.metadata = (chunk.metadata.into_builder())
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_size)
            .set_dictionary_page_offset((data_offset > 0).then_some(0))
            .set_data_page_offset(data_offset)
            .build()?;
        Ok((bytes.into(), chunk))
    }
}

/// Appends a page, with its checksum. None unless the header is one for this body, and has no checksum yet.
fn write_page(header: &[u8], body: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut rest = header;
    let [_page_type, _uncompressed_size, compressed_size] = [(); 3].map(|()| read_field(&mut rest));
    let (&next_field, after) = rest.split_first()?;
    if compressed_size? as usize != body.len() || next_field >> 4 < 2 {
        return None;
    }
    out.extend(&header[..header.len() - rest.len()]);
    write_field(crc32fast::hash(body).cast_signed(), out);
    // The step to the next field is now from 4, and not from 3.
    out.push(next_field - 0x10);
    out.extend(after);
    out.extend(body);
    Some(())
}

/// Takes the next field if it is an `i32` with the next number. Its value must not be negative.
fn read_field(bytes: &mut &[u8]) -> Option<u32> {
    let varint = bytes.strip_prefix(&[NEXT_I32_FIELD])?;
    let (varint, rest) = varint.split_at(varint.iter().position(|&byte| byte < 0x80)? + 1);
    *bytes = rest;
    Some(varint.iter().rfold(0, |zigzag, &byte| zigzag << 7 | u32::from(byte & 0x7f)) >> 1)
}

fn write_field(value: i32, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 31)).cast_unsigned();
    out.push(NEXT_I32_FIELD);
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn unexpected_pages() -> ParquetError {
    ParquetError::General("the parquet crate did not hand over its pages as expected".into())
}

impl PageStoreFactory for HeldPages {
    fn create(&self, args: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(ChunkStore { pages: self.clone(), column: args.column_index(), bytes: 0 }))
    }
}

/// Where the crate puts one column chunk's pages.
struct ChunkStore {
    pages: HeldPages,
    column: usize,
    bytes: usize,
}

impl PageStore for ChunkStore {
    fn put(&mut self, blob: Bytes) -> Result<PageKey> {
        let blobs = &mut self.pages.0.lock()[self.column];
        self.bytes += blob.len();
        // A copy, since the crate's buffer may be many times larger than what it holds.
        blobs.push(Bytes::copy_from_slice(&blob));
        Ok(PageKey::new(blobs.len() as u64 - 1))
    }

    /// Pages leave through [`HeldPages::take_chunk`] only.
    fn take(&mut self, _: PageKey) -> Result<Bytes> {
        Err(unexpected_pages())
    }

    fn memory_size(&self) -> usize {
        self.bytes
    }
}
