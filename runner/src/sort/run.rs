//! Runs of sorted pairs, and the files that hold them: spills, and a map's output.
//!
//! ```text
//! |<------ partition 0 ------>|<- partition 1 ->|<- partition 3 ->|
//! |  block  |  block  | block |  block  | block |      block      |
//!                          ends[0]       ends[1] = ends[2]     ends[3]
//! ```
//!
//! A partition's run is whole blocks; here partition 2 is empty. The index, `ends`, stays in memory, since no file
//! outlives its worker. Only the copy that an incremental job keeps has a footer: each of `ends`, and then the size of the
//! largest block, as 64-bit little-endian numbers.

use std::ops::{Deref, Range};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_storage::small_bytes;
use twox_hash::XxHash3_64;

use super::block::{Compressor, HEADER_BYTES, Header, TARGET_BYTES};
use super::pair::{Cursor, Pair, PairPosition};
use super::prefetch::{Cache, prefetch};
use shufflebox_storage::scratch::{ReadAt, Scratch, ScratchWriter};

/// How much of a run is read ahead at a time. The system's own read-ahead cannot follow hundreds of runs at once.
const READ_AHEAD_BYTES: u64 = 512 << 10;

/// A sequence of sorted pairs, stored as blocks. `F` is the handle on its file, which differs between processes.
#[derive(Clone)]
pub struct Run<F = Arc<dyn ReadAt>> {
    /// The file that it lies in.
    pub file: F,
    /// Where in that file it lies.
    pub range: Range<u64>,
    /// An upper bound on the raw bytes in one of its blocks.
    pub largest_block: usize,
    /// The kind of failure to report if the run is damaged, which decides what runs again.
    pub if_damaged: FailureKind,
}

impl<F> Run<F> {
    /// A run in one of this worker's own files. `largest_block` bounds the raw bytes of each block.
    pub fn new(file: F, range: Range<u64>, largest_block: usize) -> Self {
        // LZ4's compression ratio is always under 256, so a short run cannot hold a large block.
        let largest_block = largest_block.min((range.end - range.start) as usize * 256);
        Self { file, range, largest_block, if_damaged: FailureKind::Disk }
    }

    /// Its length as it is stored.
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The same run, with another handle on its file.
    pub fn with_file<G>(self, convert: impl FnOnce(F) -> G) -> Run<G> {
        let Self { file, range, largest_block, if_damaged } = self;
        Run { file: convert(file), range, largest_block, if_damaged }
    }
}

impl<F: Deref<Target: ReadAt>> Run<F> {
    /// The memory that reading it takes: a block as stored and as raw, and the reader itself.
    pub(super) fn reading_cost(&self) -> usize {
        self.largest_block + self.largest_block.min(2 * TARGET_BYTES) + 256
    }

    /// Fills `into` with the stored bytes from `at` on.
    pub fn read_at(&self, at: u64, into: &mut [u8]) -> Result<()> {
        if at + into.len() as u64 > self.bytes() {
            return Err(self.damaged("a block runs past its end"));
        }
        self.file.read_at(self.range.start + at, into).map_err(|error| self.damaged(error))
    }

    /// The header of the block that starts at `at`.
    pub fn header_at(&self, at: u64) -> Result<Header> {
        let mut bytes = [0; HEADER_BYTES];
        self.read_at(at, &mut bytes)?;
        self.parse_header(bytes)
    }

    fn parse_header(&self, bytes: [u8; HEADER_BYTES]) -> Result<Header> {
        Header::parse(bytes, self.largest_block)
            .ok_or_else(|| self.damaged("a block has an impossible length"))
    }

    /// Asks the kernel to read ahead the chunk of `READ_AHEAD_BYTES` that contains `at`.
    pub(super) fn read_ahead(&self, at: u64) {
        if self.bytes() > TARGET_BYTES as u64 {
            let start = self.range.start + at / READ_AHEAD_BYTES * READ_AHEAD_BYTES;
            self.file.read_ahead(start..self.range.end.min(start + READ_AHEAD_BYTES));
        }
    }

    #[cold]
    fn damaged(&self, how: impl std::fmt::Display) -> Box<Failure> {
        self.if_damaged.clone().because(format_args!("sorted data on the worker's disk is damaged: {how}"))
    }
}

/// A file with one run for each partition, and its index.
#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionedFile<F = Arc<dyn ReadAt>> {
    /// The handle on the file, as in a [`Run`].
    pub file: F,
    /// A hash of the pairs and their partitions, which does not depend on compression.
    pub digest: u64,
    /// Where each partition's run ends in the file.
    ends: Vec<u64>,
    largest_block: usize,
}

impl PartitionedFile {
    /// Takes a file that ends with a [footer](Self::footer). None unless every pair in it can be read, since a fault that
    /// a reducer found would be blamed on this worker. The footer does not have the digest, which is left 0.
    pub(crate) fn from_footer(
        file: Arc<dyn ReadAt>,
        partitions: usize,
        max_block_bytes: usize,
    ) -> Option<Self> {
        let mut footer = vec![0; 8 * (partitions + 1)];
        let footer_at = file.size().checked_sub(footer.len() as u64)?;
        file.read_at(footer_at, &mut footer).ok()?;
        let mut ends: Vec<_> = footer.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let largest_block = usize::try_from(ends.pop()?).ok()?;
        let restored = Self { file, digest: 0, ends, largest_block };
        restored.fits(footer_at, partitions, max_block_bytes).then_some(())?;
        for partition in 0..partitions {
            let mut pairs = RunReader::open(restored.run(partition)).ok()?;
            while pairs.position().is_some() {
                pairs.advance().ok()?;
            }
        }
        Some(restored)
    }
}

impl<F: Clone> PartitionedFile<F> {
    /// Whether the index is valid for `partitions` runs that total `bytes`. The other methods assume that it is.
    pub fn fits(&self, bytes: u64, partitions: usize, max_block_bytes: usize) -> bool {
        self.ends.len() == partitions
            && self.ends.is_sorted()
            && self.ends.last() == Some(&bytes)
            && self.largest_block <= max_block_bytes
    }

    /// The same index, with another handle on its file.
    pub fn with_file<G>(self, convert: impl FnOnce(F) -> G) -> PartitionedFile<G> {
        let Self { file, digest, ends, largest_block } = self;
        PartitionedFile { file: convert(file), digest, ends, largest_block }
    }

    /// Encodes the index as the footer that follows the runs in a kept copy of the file.
    pub fn footer(&self) -> Vec<u8> {
        self.ends.iter().chain([&(self.largest_block as u64)]).flat_map(|it| it.to_le_bytes()).collect()
    }

    /// How many runs it has.
    pub fn partitions(&self) -> usize {
        self.ends.len()
    }

    /// One partition's run.
    pub fn run(&self, partition: usize) -> Run<F> {
        let start = partition.checked_sub(1).map_or(0, |before| self.ends[before]);
        Run::new(self.file.clone(), start..self.ends[partition], self.largest_block)
    }
}

/// Writes a [`PartitionedFile`], one run after another.
pub struct RunWriter {
    out: Box<dyn ScratchWriter>,
    compressor: Option<Compressor>,
    /// Room for a header, and then the pairs of the open block.
    block: Vec<u8>,
    filled: usize,
    ends: Vec<u64>,
    largest_block: usize,
    digest: u64,
}

impl RunWriter {
    pub fn new(scratch: &Scratch, compress: bool) -> Result<Self> {
        Ok(Self {
            out: scratch.create()?,
            compressor: compress.then(Compressor::default),
            block: Vec::new(),
            filled: HEADER_BYTES,
            ends: Vec::new(),
            largest_block: 0,
            digest: 0,
        })
    }

    #[inline]
    pub fn push(&mut self, pair: Pair) -> Result<()> {
        self.make_room(pair.size() + Pair::MAX_OVERHEAD);
        self.filled = pair.store(&mut self.block, self.filled);
        if self.filled >= TARGET_BYTES { self.end_block() } else { Ok(()) }
    }

    /// Adds any number of pairs that are already in their stored form.
    #[inline(always)]
    pub fn push_stored(&mut self, mut pairs: &[u8]) -> Result<()> {
        while self.filled + pairs.len() >= TARGET_BYTES {
            // The block ends with the pair that fills it.
            let mut end = 0;
            while self.filled + end < TARGET_BYTES {
                end = PairPosition::read(pairs, end).expect("the pairs are whole").end;
            }
            self.append(&pairs[..end]);
            self.end_block()?;
            pairs = &pairs[end..];
        }
        self.append(pairs);
        Ok(())
    }

    pub fn copy(&mut self, pairs: &mut impl Cursor) -> Result<()> {
        while let Some((position, bytes)) = pairs.position() {
            self.push_stored(&bytes[position.start..position.end])?;
            pairs.advance()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn append(&mut self, stored: &[u8]) {
        self.make_room(stored.len());
        small_bytes::copy(stored, &mut self.block[self.filled..]);
        self.filled += stored.len();
    }

    #[inline(always)]
    fn make_room(&mut self, bytes: usize) {
        if self.block.len() < self.filled + bytes {
            self.block.resize(self.filled + bytes + 4096, 0);
        }
    }

    /// Ends the current partition's run, which may be empty.
    pub fn end_run(&mut self) -> Result<()> {
        if self.filled > HEADER_BYTES {
            self.end_block()?;
        }
        self.ends.push(self.out.file().size());
        Ok(())
    }

    pub fn finish(self) -> Result<PartitionedFile> {
        assert_eq!(self.filled, HEADER_BYTES, "the last run was not ended");
        let Self { out, ends, largest_block, digest, .. } = self;
        Ok(PartitionedFile { file: out.finish()?, digest, ends, largest_block })
    }

    fn end_block(&mut self) -> Result<()> {
        let block = &mut self.block[..std::mem::replace(&mut self.filled, HEADER_BYTES)];
        let raw = &block[HEADER_BYTES..];
        let header = Header::of(raw, raw.len());
        let partition = self.ends.len() as u64;
        self.digest = XxHash3_64::oneshot_with_seed(self.digest.wrapping_add(partition), &header.to_bytes());
        self.largest_block = self.largest_block.max(raw.len());
        if let Some(packed) = self.compressor.as_mut().and_then(|compressor| compressor.compress(raw)) {
            self.out.write(&Header::of(packed, raw.len()).to_bytes())?;
            return self.out.write(packed);
        }
        block[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        self.out.write(block)
    }
}

/// A cursor over one run, which reads and checks a block at a time.
pub struct RunReader {
    run: Run,
    /// Where the next block starts.
    next_block_at: u64,
    /// The current block, uncompressed. Its first `pairs_end` bytes are the pairs.
    block: Vec<u8>,
    pairs_end: usize,
    current: Option<PairPosition>,
    /// The next block's header. It is read along with the current block, to save a system call.
    next_header: [u8; HEADER_BYTES],
}

impl RunReader {
    pub fn open(run: Run) -> Result<Self> {
        let mut next_header = [0; HEADER_BYTES];
        if run.bytes() > 0 {
            run.read_at(0, &mut next_header)?;
        }
        let mut reader =
            Self { run, next_block_at: 0, block: Vec::new(), pairs_end: 0, current: None, next_header };
        reader.next_block()?;
        Ok(reader)
    }

    pub fn bytes_read(&self) -> u64 {
        self.next_block_at
    }

    #[cold]
    fn next_block(&mut self) -> Result<()> {
        let Self { run, block, .. } = self;
        if self.next_block_at == run.bytes() {
            (self.current, self.block) = (None, Vec::new());
            return Ok(());
        }
        let header = run.parse_header(self.next_header)?;
        let start = self.next_block_at + HEADER_BYTES as u64;
        self.next_block_at = start + header.stored_bytes as u64;
        let [before, ahead] = [start, self.next_block_at].map(|at| at + READ_AHEAD_BYTES / 2);
        if before / READ_AHEAD_BYTES < ahead / READ_AHEAD_BYTES {
            run.read_ahead(ahead);
        }
        let following = if self.next_block_at < run.bytes() { HEADER_BYTES } else { 0 };
        // Reserve exactly: a slightly larger block would otherwise double the vector, in each of hundreds of readers.
        block.reserve_exact((header.stored_bytes + following).saturating_sub(block.len()));
        block.resize(header.stored_bytes + following, 0);
        run.read_at(start, block)?;
        let (stored, next_header) = block.split_at(header.stored_bytes);
        self.next_header[..following].copy_from_slice(next_header);
        if !header.matches(stored) {
            return Err(run.damaged("a block does not match its checksum"));
        }
        if header.is_compressed() {
            let raw = lz4_flex::block::decompress(stored, header.raw_bytes).ok();
            let raw = raw.filter(|raw| raw.len() == header.raw_bytes);
            *block = raw.ok_or_else(|| run.damaged("a block does not decompress"))?;
        }
        self.pairs_end = header.raw_bytes;
        self.move_to(0)
    }

    #[inline(always)]
    fn move_to(&mut self, at: usize) -> Result<()> {
        self.current = PairPosition::read(&self.block[..self.pairs_end], at);
        let pair = self.current.ok_or_else(|| self.run.damaged("a pair runs past its block"))?;
        // By the time that this run wins again, the others have pushed its block out of the cache.
        prefetch(Cache::First, &self.block, pair.end, pair.end - pair.start);
        Ok(())
    }
}

impl Cursor for RunReader {
    #[inline(always)]
    fn position(&self) -> Option<(PairPosition, &[u8])> {
        self.current.map(|position| (position, &self.block[..]))
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        match self.current {
            Some(pair) if pair.end < self.pairs_end => self.move_to(pair.end),
            _ => self.next_block(),
        }
    }
}
