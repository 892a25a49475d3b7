//! Whole files as streams, for jobs that are their own record reader.

use std::cell::RefCell;
use std::io::{self, Cursor, Read};

use super::{Batch, Extent, Feed, Place, Record};
use crate::Result;
use crate::description::DataDescription;

/// A file in the format `raw`. As with `std::fs::File`, a `&File` is `Read`.
pub struct File {
    place: Place,
    stream: RefCell<Stream>,
}

/// How far a [`File`] has been read.
struct Stream {
    piece: Cursor<Vec<u8>>,
    feed: Feed,
}

impl File {
    /// Which file it is.
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl Read for &File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Stream { piece, feed } = &mut *self.stream.borrow_mut();
        while piece.position() == piece.get_ref().len() as u64 {
            let Some(records) = feed.more_of_this_file() else { return Ok(0) };
            *piece = Cursor::new(records.values.data);
        }
        piece.read(buffer)
    }
}

impl Record for File {
    const KIND: (&str, &str) = ("chunks", "raw");
    const EXTENT: Extent = Extent::File;

    fn input() -> Result<DataDescription> {
        Ok(DataDescription::in_format("raw"))
    }

    fn each(Batch { records, feed, .. }: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let place = feed.place(0);
        let stream = Stream { piece: Cursor::new(records.values.data), feed: std::mem::take(feed) };
        let file = Self { place, stream: RefCell::new(stream) };
        visit(0, Ok(&file));
        *feed = file.stream.into_inner().feed;
        // What the mapper left unread is discarded, so that the next batch starts a new file.
        while feed.more_of_this_file().is_some() {}
    }
}
