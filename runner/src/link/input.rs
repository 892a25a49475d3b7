//! A job's input files: local ones through their descriptors, and remote ones through a slot that the worker fills.

use std::ops::Range;

use shufflebox_protocol::failure::Result;
use shufflebox_protocol::store::InputFile;
use shufflebox_storage::PinnedFile;
use shufflebox_storage::input::{Fetch, FileSource, OpenedFile};

use super::{Link, SlotBuffer};
use crate::message::{Reply, Request};

impl FileSource for Link {
    fn open_input(&self, input: &InputFile) -> Result<OpenedFile> {
        Ok(match self.call(&Request::OpenInput(input.clone()))? {
            (_, Some(file)) => OpenedFile::Local(PinnedFile::new(file, input)),
            (Reply::Content(content), None) => OpenedFile::Whole(content.into_vec()),
            (_, None) => OpenedFile::Remote,
        })
    }

    /// Ignores the buffer size: the worker reads ahead in its own memory, so it chooses how far.
    fn fetch(&self, input: &InputFile, range: Range<u64>, _buffer_bytes: usize) -> Result<Box<dyn Fetch>> {
        let (buffer, unfetched) = (self.take_slot()?, range.end - range.start);
        self.call(&Request::StartFetch(buffer.slot, input.clone(), range))?;
        Ok(Box::new(WorkerFetch { buffer, unread: 0..0, unfetched }))
    }
}

/// A range that the worker is fetching.
struct WorkerFetch {
    buffer: SlotBuffer,
    /// The part of the slot that has not been read.
    unread: Range<usize>,
    /// How many bytes of the range have not been in the slot yet.
    unfetched: u64,
}

impl Fetch for WorkerFetch {
    fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        if self.unread.is_empty() {
            let (Reply::Length(length), _) = self.buffer.link.call(&Request::Fetch(self.buffer.slot))? else {
                unreachable!("the worker answers with a length")
            };
            (self.unread, self.unfetched) = (0..length, self.unfetched - length as u64);
        }
        let length = into.len().min(self.unread.len());
        into[..length].copy_from_slice(&self.buffer.bytes()[self.unread.start..][..length]);
        self.unread.start += length;
        Ok(length)
    }
}

impl Drop for WorkerFetch {
    fn drop(&mut self) {
        if self.unfetched > 0 {
            let _ = self.buffer.link.call(&Request::EndFetch(self.buffer.slot));
        }
    }
}
