//! Sorted pairs at rest: blocks end to end, in a file or in memory.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_storage::short;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::block::{Compressor, HEADER_BYTES, Header, TARGET_BYTES};
use super::pair::{Cursor, Layout, Pair};
use super::prefetch::prefetch;
use crate::scratch::{Scratch, ScratchFile, ScratchWriter};

/// The step in which a run is asked of the disk. The system cannot tell that hundreds of them are each read in order.
const READ_AHEAD_BYTES: u64 = 512 << 10;

#[derive(Clone)]
pub enum Stored {
    Memory(Bytes),
    File(Arc<ScratchFile>, Range<u64>),
}

#[derive(Clone)]
pub struct Run {
    pub stored: Stored,
    /// In raw bytes.
    pub largest_block: usize,
    /// What it means if the run turns out to be damaged.
    pub if_damaged: FailureKind,
}

impl Run {
    pub fn bytes(&self) -> u64 {
        match &self.stored {
            Stored::Memory(bytes) => bytes.len() as u64,
            Stored::File(_, range) => range.end - range.start,
        }
    }

    /// The memory that reading it takes: a block as stored and as raw, and the reader itself.
    pub fn reading_cost(&self) -> usize {
        self.largest_block + self.largest_block.min(2 * TARGET_BYTES) + 256
    }

    pub fn read_at(&self, at: u64, into: &mut [u8]) -> Fallible<()> {
        if at + into.len() as u64 > self.bytes() {
            return Err(self.damaged("a block runs past its end"));
        }
        match &self.stored {
            Stored::Memory(bytes) => into.copy_from_slice(&bytes[at as usize..][..into.len()]),
            Stored::File(file, range) => {
                file.read_at(range.start + at, into).map_err(|error| self.damaged(error))?;
            }
        }
        Ok(())
    }

    /// Has the disk start on the step that holds `at`.
    pub fn read_ahead(&self, at: u64) {
        if let Stored::File(file, range) = &self.stored
            && self.bytes() > TARGET_BYTES as u64
        {
            let start = range.start + at / READ_AHEAD_BYTES * READ_AHEAD_BYTES;
            file.read_ahead(start..range.end.min(start + READ_AHEAD_BYTES));
        }
    }

    #[cold]
    fn damaged(&self, how: impl std::fmt::Display) -> Box<Failure> {
        self.if_damaged.clone().because(format_args!("sorted data on the worker's disk is damaged: {how}"))
    }
}

/// A run for each partition, in one file.
pub struct Sorted {
    pub file: Arc<ScratchFile>,
    /// Of the pairs and their partitions, however they were compressed.
    pub digest: u64,
    ends: Vec<u64>,
    largest_block: usize,
}

impl Sorted {
    pub fn partitions(&self) -> usize {
        self.ends.len()
    }

    pub fn run(&self, partition: usize) -> Run {
        let start = partition.checked_sub(1).map_or(0, |before| self.ends[before]);
        let range = start..self.ends[partition];
        // LZ4 shrinks by less than this, so a short run cannot hold a large block.
        let largest_block = self.largest_block.min((range.end - range.start) as usize * 256);
        Run { stored: Stored::File(self.file.clone(), range), largest_block, if_damaged: FailureKind::Disk }
    }
}

pub struct RunWriter {
    out: ScratchWriter,
    compressor: Option<Compressor>,
    /// Room for a header, and then the pairs of the open block.
    block: Vec<u8>,
    filled: usize,
    ends: Vec<u64>,
    largest_block: usize,
    digest: u64,
}

impl RunWriter {
    pub fn new(scratch: &Scratch, compress: bool) -> Fallible<Self> {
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
    pub fn push(&mut self, pair: Pair) -> Fallible<()> {
        self.make_room(pair.size() + Pair::MAX_OVERHEAD);
        self.filled = pair.store(&mut self.block, self.filled);
        self.end_pair()
    }

    pub fn copy(&mut self, pairs: &mut impl Cursor) -> Fallible<()> {
        while let Some((layout, bytes)) = pairs.place() {
            let stored = &bytes[layout.start..layout.end];
            self.make_room(stored.len());
            short::copy(stored, &mut self.block[self.filled..]);
            self.filled += stored.len();
            self.end_pair()?;
            pairs.advance()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn make_room(&mut self, bytes: usize) {
        if self.block.len() < self.filled + bytes {
            self.block.resize(self.filled + bytes + 4096, 0);
        }
    }

    #[inline(always)]
    fn end_pair(&mut self) -> Fallible<()> {
        if self.filled >= TARGET_BYTES { self.end_block() } else { Ok(()) }
    }

    pub fn end_run(&mut self) -> Fallible<()> {
        if self.filled > HEADER_BYTES {
            self.end_block()?;
        }
        self.ends.push(self.out.file().size());
        Ok(())
    }

    pub fn finish(self) -> Fallible<Sorted> {
        let Self { out, ends, largest_block, digest, .. } = self;
        Ok(Sorted { file: out.finish()?, digest, ends, largest_block })
    }

    fn end_block(&mut self) -> Fallible<()> {
        let block = &mut self.block[..std::mem::replace(&mut self.filled, HEADER_BYTES)];
        let raw = &block[HEADER_BYTES..];
        let header = Header::of(raw, raw.len());
        let partition = self.ends.len() as u64;
        self.digest = xxh3_64_with_seed(&header.to_bytes(), self.digest.wrapping_add(partition));
        self.largest_block = self.largest_block.max(raw.len());
        if let Some(packed) = self.compressor.as_mut().and_then(|compressor| compressor.compress(raw)) {
            self.out.write(&Header::of(packed, raw.len()).to_bytes())?;
            return self.out.write(packed);
        }
        block[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        self.out.write(block)
    }
}

pub struct RunReader {
    run: Run,
    /// Where the next block starts.
    position: u64,
    /// Raw pairs in `pairs_end` bytes, the current one among them.
    block: Vec<u8>,
    pairs_end: usize,
    current: Option<Layout>,
    /// It is read along with the block before it, to save a system call.
    next_header: [u8; HEADER_BYTES],
}

impl RunReader {
    pub fn open(run: Run) -> Fallible<Self> {
        let mut next_header = [0; HEADER_BYTES];
        if run.bytes() > 0 {
            run.read_at(0, &mut next_header)?;
        }
        let mut reader =
            Self { run, position: 0, block: Vec::new(), pairs_end: 0, current: None, next_header };
        reader.next_block()?;
        Ok(reader)
    }

    pub fn bytes_read(&self) -> u64 {
        self.position
    }

    #[cold]
    fn next_block(&mut self) -> Fallible<()> {
        let Self { run, block, .. } = self;
        if self.position == run.bytes() {
            (self.current, self.block) = (None, Vec::new());
            return Ok(());
        }
        let header = Header::parse(self.next_header, run.largest_block);
        let header = header.ok_or_else(|| run.damaged("a block has an impossible length"))?;
        let start = self.position + HEADER_BYTES as u64;
        self.position = start + header.stored_bytes as u64;
        let [before, ahead] = [start, self.position].map(|at| at + READ_AHEAD_BYTES / 2);
        if before / READ_AHEAD_BYTES < ahead / READ_AHEAD_BYTES {
            run.read_ahead(ahead);
        }
        let following = if self.position < run.bytes() { HEADER_BYTES } else { 0 };
        // Blocks differ a little in size, and a vector would double for that, in each of hundreds of readers.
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
    fn move_to(&mut self, at: usize) -> Fallible<()> {
        self.current = Layout::read(&self.block[..self.pairs_end], at);
        let pair = self.current.ok_or_else(|| self.run.damaged("a pair runs past its block"))?;
        // By the time that this run wins again, the others have pushed its block out of the cache.
        prefetch(&self.block, pair.end);
        Ok(())
    }
}

impl Cursor for RunReader {
    #[inline(always)]
    fn place(&self) -> Option<(Layout, &[u8])> {
        self.current.map(|layout| (layout, &self.block[..]))
    }

    #[inline(always)]
    fn advance(&mut self) -> Fallible<()> {
        match self.current {
            Some(layout) if layout.end < self.pairs_end => self.move_to(layout.end),
            _ => self.next_block(),
        }
    }
}
