//! Regroups small map outputs by partition, as in Riffle, so that a partition takes few reads.
//!
//! ```text
//! map 0: | a0 | b0 | c0 |
//! map 1: | a1 | b1 | c1 |   ──▶   | a0 a1 a2 | b0 b1 b2 | c0 c1 c2 |
//! map 2: | a2 | b2 | c2 |
//! ```
//!
//! Segments are copied as they are stored and never merged, so their checksums, and the order of equal keys, stay the same.
//! A result whose regions are still small is regrouped again with others of its level.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;

use shufflebox_protocol::failure::Result;
use shufflebox_storage::scratch::{
    DiskFile, DiskWriter, FileReader, ReadAt, ScratchFolder, ScratchWriter, disk_failure,
};

use super::output_file::{OutputFile, decode_table, encode_table};

/// While maps run, this many files of one level are regrouped into one.
pub const FAN_IN: usize = 16;
/// Once reducers start reading, the remaining small files of any level are regrouped, in batches of these sizes.
const LAST_FAN_IN: std::ops::RangeInclusive<usize> = 4..=64;
/// Regrouping reads each file once more, which pays only if many reducers would have read it.
const FEWEST_PARTITIONS: usize = 8;
/// The memory for reading ahead, which the inputs share.
const READ_BYTES: usize = 16 << 20;

/// The files to regroup next, if any. Only those whose regions average less than `small_bytes` are worth it.
pub fn choose(
    files: &[Arc<OutputFile>],
    small_bytes: u64,
    maps_are_done: bool,
) -> Option<Vec<Arc<OutputFile>>> {
    // The limit on a file's size ensures that every segment's length fits a table's 32 bits.
    let small = files.iter().filter(|it| {
        it.ends.len() >= FEWEST_PARTITIONS
            && it.mean_region_bytes() < small_bytes
            && it.file.size() <= u32::MAX.into()
    });
    if maps_are_done {
        let chosen: Vec<_> = small.take(*LAST_FAN_IN.end()).cloned().collect();
        return LAST_FAN_IN.contains(&chosen.len()).then_some(chosen);
    }
    let mut levels = BTreeMap::<_, Vec<_>>::new();
    for file in small {
        let level = levels.entry(file.level).or_default();
        level.push(file.clone());
        if level.len() == FAN_IN {
            return Some(std::mem::take(level));
        }
    }
    None
}

/// Copies the files into one in `folder`. Each is read once, from its start to its end.
pub fn regroup(files: &[Arc<OutputFile>], folder: &ScratchFolder) -> Result<OutputFile> {
    let mut inputs: Vec<_> = files.iter().map(|file| Input::new(file, READ_BYTES / files.len())).collect();
    let (mut out, mut ends) = (folder.create_file()?, Vec::new());
    for partition in 0..files[0].ends.len() {
        let mut lengths = Vec::new();
        for input in &mut inputs {
            lengths.extend(input.start_region(partition).map_err(disk_failure)?);
        }
        let table = encode_table(&lengths);
        out.write(&table)?;
        inputs.iter_mut().try_for_each(|input| input.copy_segments(partition, &mut out))?;
        out.write(&table)?;
        ends.push(out.file().size());
    }
    let members = files.iter().flat_map(|file| file.members.iter().copied()).collect();
    let level = 1 + files.iter().map(|file| file.level).max().unwrap_or(0);
    Ok(OutputFile { file: out.close()?, members, ends, level })
}

/// One of the files, as it is being read.
struct Input<'a> {
    index: &'a OutputFile,
    reader: BufReader<FileReader<&'a DiskFile>>,
    table: Vec<u8>,
}

impl<'a> Input<'a> {
    fn new(index: &'a OutputFile, buffer_bytes: usize) -> Self {
        let capacity = buffer_bytes.min(index.file.size() as usize);
        let reader = BufReader::with_capacity(capacity, FileReader { file: &*index.file, offset: 0 });
        Self { index, reader, table: vec![0; index.table_bytes()] }
    }

    /// Reads the next region's table, and returns the lengths of its segments.
    fn start_region(&mut self, partition: usize) -> io::Result<Vec<u32>> {
        if self.index.level == 0 {
            let region = self.index.region(partition);
            return Ok(vec![(region.end - region.start) as u32]);
        }
        self.reader.read_exact(&mut self.table)?;
        decode_table(&self.table).ok_or_else(|| io::Error::other("a table of segments is damaged"))
    }

    /// Copies the region's segments, and passes over the table that follows them.
    fn copy_segments(&mut self, partition: usize, out: &mut DiskWriter) -> Result<()> {
        let region = self.index.region(partition);
        let mut left = (region.end - region.start) as usize - 2 * self.table.len();
        while left > 0 {
            let bytes = self.reader.fill_buf().map_err(disk_failure)?;
            let length = bytes.len().min(left);
            if length == 0 {
                return Err(disk_failure(ErrorKind::UnexpectedEof.into()));
            }
            out.write(&bytes[..length])?;
            self.reader.consume(length);
            left -= length;
        }
        self.reader.read_exact(&mut self.table).map_err(disk_failure)
    }
}
