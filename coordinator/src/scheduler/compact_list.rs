//! A long list that is kept compressed, in memory and in the journal alike.
//!
//! A job's lists of files and splits repeat the same folders over and over, and most of the time nobody looks at them.
//! Compressed, a file takes about 20 bytes in place of 400.
//!
//! ```text
//! list  = chunk, chunk, …                      each with the index of its first item
//! chunk = zstd(item, item, …)                  closed once it holds CHUNK_BYTES
//! item  = length (u32, little-endian), MessagePack
//! ```

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_bytes::ByteBuf;
use zstd::bulk::{Compressor, Decompressor};

/// Reading one item decompresses this much. Maps that are placed by their hosts, or adopted, are read in any order.
const CHUNK_BYTES: usize = 16 << 10;

// These are reused because creating a zstd context queries the CPU's features, which in a virtual machine takes longer
// than processing a chunk.
thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(1).expect("1 is a level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// An immutable list of `T`. Clones share it.
#[derive(Serialize)]
#[serde(transparent, bound = "")]
pub struct CompactList<T> {
    chunks: Arc<Chunks>,
    #[serde(skip)]
    items: PhantomData<fn() -> T>,
}

/// The compressed items, as the journal stores them.
#[derive(Default, Serialize, Deserialize)]
struct Chunks {
    len: usize,
    /// Each chunk, with the index of its first item.
    chunks: Vec<(usize, ByteBuf)>,
    /// The chunk that was read last, and its number. Tasks mostly start in order, so the next read usually wants it too.
    #[serde(skip)]
    latest: Mutex<Option<(usize, Decompressed)>>,
}

/// A chunk's items, and where each one's MessagePack starts.
struct Decompressed {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Decompressed {
    fn new(chunk: &[u8]) -> Self {
        let size = zstd::zstd_safe::get_frame_content_size(chunk).ok().flatten();
        let bytes = size
            .and_then(|size| DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(chunk, size as usize)).ok())
            .expect("the journal's entries are intact");
        let (mut starts, mut at) = (Vec::new(), 0);
        while let Some(length) = bytes[at..].first_chunk() {
            starts.push(at + length.len());
            at += length.len() + u32::from_le_bytes(*length) as usize;
        }
        Self { bytes, starts }
    }

    fn item<T: DeserializeOwned>(&self, index: usize) -> T {
        rmp_serde::from_slice(&self.bytes[self.starts[index]..]).expect("an item is read as it was written")
    }
}

impl<T> CompactList<T> {
    /// The number of items.
    pub fn len(&self) -> usize {
        self.chunks.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: DeserializeOwned> CompactList<T> {
    /// Decodes one item. Panics if there is none at `index`.
    pub fn get(&self, index: usize) -> T {
        let Chunks { chunks, latest, .. } = &*self.chunks;
        let number = chunks.partition_point(|(first, _)| *first <= index) - 1;
        let (first, chunk) = &chunks[number];
        let mut latest = latest.lock();
        latest.take_if(|(its_number, _)| *its_number != number);
        latest.get_or_insert_with(|| (number, Decompressed::new(chunk))).1.item(index - first)
    }

    /// Decodes the items in order.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.iter_as()
    }

    /// Decodes the items in order, each as a type that has only some of its fields.
    pub fn iter_as<Part: DeserializeOwned>(&self) -> impl Iterator<Item = Part> {
        let chunks = self.chunks.chunks.iter().map(|(_, chunk)| Decompressed::new(chunk));
        chunks.flat_map(|chunk| (0..chunk.starts.len()).map(move |index| chunk.item(index)))
    }
}

impl<T: Serialize> FromIterator<T> for CompactList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let (mut list, mut items) = (Chunks::default(), items.into_iter().peekable());
        while items.peek().is_some() {
            let (first, mut bytes) = (list.len, Vec::new());
            while let Some(item) = items.next_if(|_| bytes.len() < CHUNK_BYTES) {
                let item = rmp_serde::to_vec_named(&item).expect("an item is plain data");
                bytes.extend((item.len() as u32).to_le_bytes());
                bytes.extend(item);
                list.len += 1;
            }
            let mut chunk = COMPRESSOR
                .with_borrow_mut(|zstd| zstd.compress(&bytes))
                .expect("compressing in memory does not fail");
            chunk.shrink_to_fit();
            list.chunks.push((first, chunk.into()));
        }
        Self { chunks: list.into(), items: PhantomData }
    }
}

impl<'de, T: Serialize + Deserialize<'de>> Deserialize<'de> for CompactList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored<T> {
            /// Version 1 of the journal has plain lists.
            Plain(Vec<T>),
            Compact(Chunks),
        }
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Plain(items) => items.into_iter().collect(),
            Stored::Compact(chunks) => Self { chunks: chunks.into(), items: PhantomData },
        })
    }
}

impl<T> Clone for CompactList<T> {
    fn clone(&self) -> Self {
        Self { chunks: self.chunks.clone(), items: PhantomData }
    }
}

impl<T> Default for CompactList<T> {
    fn default() -> Self {
        Self { chunks: Arc::default(), items: PhantomData }
    }
}

impl<T> fmt::Debug for CompactList<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} items]", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_from_either_stored_form_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 3000] {
            let items: Vec<String> =
                (0..count).map(|index| index.to_string().repeat(random.usize(..200))).collect();
            let compact: CompactList<String> = items.iter().cloned().collect();
            assert_eq!((compact.is_empty(), compact.chunks.chunks.len() > 1), (count == 0, count == 3000));
            for stored in [rmp_serde::to_vec_named(&items), rmp_serde::to_vec_named(&compact)] {
                let list: CompactList<String> = rmp_serde::from_slice(&stored.unwrap()).unwrap();
                assert_eq!((list.len(), list.iter().collect()), (count, items.clone()));
                for index in (0..count).map(|_| random.usize(..count)).take(200) {
                    assert_eq!(list.get(index), items[index]);
                }
            }
        }
    }
}
