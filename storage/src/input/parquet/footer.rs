//! The end of a Parquet file, which holds its schema and says where its row groups lie.
//!
//! ```text
//! | PAR1 | row groups | metadata | the metadata's length (4) | PAR1 |
//! ```

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use shufflebox_protocol::failure::{Failure, Result};
use shufflebox_protocol::filter::Comparison;

use super::budget::Budget;
use super::chunk_bytes::fetch;
use super::decode;
use super::private_fields::hide_private_fields;
use crate::encoding::names::is_similar;
use crate::input::{PieceContext, signature};

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
const TAIL_BYTES: u64 = 8;
/// Metadata takes about this many times its stored size once it is parsed.
const PARSED_FACTOR: u64 = 6;

/// The last footer that was parsed. A job's readers share it, since every piece of a file needs all of its footer.
#[derive(Clone, Default)]
pub struct FooterCache(Arc<Mutex<Option<ParsedFooter>>>);

impl FooterCache {
    /// Frees the footer.
    pub fn clear(&self) {
        *self.0.lock() = None;
    }
}

/// A footer's parsed metadata, with the bytes and the filter that it was parsed from, which are the cache's key.
struct ParsedFooter {
    stored: Bytes,
    filter: Vec<Comparison>,
    metadata: Arc<ParquetMetaData>,
}

/// Reads a file's metadata, with the statistics of only those columns that the filter names.
pub fn read(budget: &Budget, filter: &[Comparison]) -> Result<Arc<ParquetMetaData>> {
    let context = &budget.context;
    let size = context.piece.file.size;
    let tail = fetch(context, size.saturating_sub(TAIL_BYTES)..size)?;
    let length = match tail.split_first_chunk() {
        Some((length, MAGIC)) => u64::from(u32::from_le_bytes(*length)),
        Some((_, ENCRYPTED_MAGIC)) => return Err(context.failure("it is encrypted Parquet")),
        _ => return Err(without_footer(context)),
    };
    let start = (size - TAIL_BYTES).checked_sub(length);
    let start = start.ok_or_else(|| context.failure("it is damaged: its footer is longer than the file"))?;
    budget.check_one(PARSED_FACTOR * length, "its footer")?;
    let stored = fetch(context, start..start + length)?;
    // The cache's memory is not charged to any task, so a large footer is not cached.
    let is_whole_file = context.piece.end - context.piece.start == size;
    if is_whole_file || PARSED_FACTOR * length > context.limits.buffer_bytes as u64 {
        return parse(budget, stored.into(), filter).map(Arc::new);
    }
    let cache = &context.footers.0;
    if let Some(last) = cache.lock().as_ref().filter(|last| last.stored == stored && last.filter == filter) {
        return Ok(last.metadata.clone());
    }
    let metadata = Arc::new(parse(budget, stored.to_vec(), filter)?);
    *cache.lock() = Some(ParsedFooter { stored, filter: filter.into(), metadata: metadata.clone() });
    Ok(metadata)
}

fn parse(budget: &Budget, mut stored: Vec<u8>, filter: &[Comparison]) -> Result<ParquetMetaData> {
    hide_private_fields(&mut stored);
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let parse = |options| ParquetMetaDataReader::decode_metadata_with_options(&stored, Some(&options));
    let with_statistics = || {
        let schema = ParquetMetaDataReader::decode_schema(&stored)?;
        let is_named =
            |leaf: &usize| filter.iter().any(|it| is_similar(schema.column(*leaf).name(), &it.column));
        let leaves: Vec<_> = (0..schema.num_columns()).filter(is_named).collect();
        parse(options.clone().with_column_stats_policy(ParquetStatisticsPolicy::skip_except(&leaves)))
    };
    // Statistics only save work, so if they cannot be parsed, the footer is parsed again without them.
    let metadata = (!filter.is_empty()).then(|| decode(budget, with_statistics));
    metadata.filter(Result::is_ok).unwrap_or_else(|| decode(budget, || parse(options)))
}

fn without_footer(context: &PieceContext) -> Box<Failure> {
    match fetch(context, 0..context.piece.file.size.min(MAGIC.len() as u64)) {
        Ok(start) if start == MAGIC => context.failure("it is Parquet that is cut short: it has no footer"),
        Ok(_) => signature::not_a(context, "Parquet"),
        Err(failure) => failure,
    }
}
