//! A file of map output: one map's, or several maps' that were regrouped by partition.
//!
//! In both, each partition has one region, and memory holds only where the regions end. In one map's file a region is the
//! map's segment. In a regrouped file it is:
//!
//! ```text
//! | table | the first map's segment | the second's | ... | the table again |
//! ```
//!
//! A table is one block with each segment's length, as 32-bit little-endian numbers. It is on the disk because tables
//! grow as maps times partitions. It is there twice so that a damaged byte still costs at most one map.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use shufflebox_protocol::ids::AttemptId;
use shufflebox_runner::Run;
use shufflebox_runner::block::{HEADER_BYTES, Header};
use shufflebox_storage::scratch::{DiskFile, ReadAt};

use super::{MapOutput, Segment, SegmentHeader};

/// The file, and its index.
pub struct OutputFile {
    pub file: Arc<DiskFile>,
    /// The maps, in the order of their segments.
    pub members: Vec<Member>,
    /// Where each partition's region ends.
    pub ends: Vec<u64>,
    /// How often its content has been regrouped. One map's own file has 0.
    pub level: u32,
}

/// A map attempt whose output is in an [`OutputFile`].
#[derive(Clone, Copy)]
pub struct Member {
    pub map: u32,
    pub attempt: AttemptId,
    digest: u64,
    largest_block: usize,
}

impl OutputFile {
    pub fn of_one_map(MapOutput { map, attempt, sorted, .. }: &MapOutput) -> Self {
        let runs = || (0..sorted.partitions()).map(|partition| sorted.run(partition));
        let largest_block = runs().map(|run| run.largest_block).max().unwrap_or(0);
        let member = Member { map: *map, attempt: *attempt, digest: sorted.digest, largest_block };
        let ends = runs().map(|run| run.range.end).collect();
        Self { file: sorted.file.clone(), members: vec![member], ends, level: 0 }
    }

    pub fn region(&self, partition: usize) -> Range<u64> {
        partition.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[partition]
    }

    pub fn mean_region_bytes(&self) -> u64 {
        self.file.size() / self.ends.len() as u64
    }

    /// The length of one copy of a region's table.
    pub fn table_bytes(&self) -> usize {
        if self.level == 0 { 0 } else { HEADER_BYTES + size_of::<u32>() * self.members.len() }
    }

    /// Each member's segment of a partition. None if a regrouped file is too damaged to tell where they lie.
    pub fn segments(&self, partition: usize, reads: &Counter) -> Option<Vec<Segment>> {
        let region = self.region(partition);
        let lengths = match self.level {
            0 => vec![region.end - region.start],
            _ => self.read_table(&region, reads)?.into_iter().map(u64::from).collect(),
        };
        let mut end = region.start + self.table_bytes() as u64;
        let segment = |(&Member { map, attempt, digest, largest_block }, bytes)| {
            end += bytes;
            let run = Run::new(self.file.clone(), end - bytes..end, largest_block);
            Segment { header: SegmentHeader { map, attempt, digest, bytes }, run }
        };
        Some(self.members.iter().zip(lengths).map(segment).collect())
    }

    fn read_table(&self, region: &Range<u64>, reads: &Counter) -> Option<Vec<u32>> {
        let file = self.file.open().ok()?;
        // A truncated file fails as a whole. Otherwise reducers would find its maps damaged one after another.
        (file.metadata().ok()?.len() >= region.end).then_some(())?;
        let mut table = vec![0; self.table_bytes()];
        [region.start, region.end - table.len() as u64].into_iter().find_map(|at| {
            reads.inc();
            file.read_exact_at(&mut table, at).ok().and_then(|()| decode_table(&table))
        })
    }
}

pub fn encode_table(lengths: &[u32]) -> Vec<u8> {
    super::as_block(&lengths.iter().flat_map(|length| length.to_le_bytes()).collect::<Vec<_>>())
}

/// The segment lengths in a table, or None if the table is damaged.
pub fn decode_table(table: &[u8]) -> Option<Vec<u32>> {
    let (header, lengths) = table.split_first_chunk()?;
    let is_intact = Header::of(lengths, lengths.len()).to_bytes() == *header;
    is_intact.then(|| lengths.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}
