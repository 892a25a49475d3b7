//! The list of the workers that have a stage's map output.
//!
//! It grows with the cluster, so orders name it only by its version. A worker fetches each version once, for all its
//! reducers.

use std::sync::OnceLock;

use crate::ids::{Digest, WorkerId};
use crate::message::Message;
use crate::work::ShuffleSource;

const COMPRESSION_LEVEL: i32 = 3;

/// The workers from which a stage's reducers fetch, in the order of their URLs.
#[derive(Debug)]
pub struct SourceList {
    workers: Vec<ShuffleSource>,
    version: u64,
    /// Every worker asks for the same bytes, so they are made once.
    encoded: OnceLock<Vec<u8>>,
}

impl SourceList {
    /// Makes the list of these workers, which may come in any order.
    pub fn new(mut workers: Vec<ShuffleSource>) -> Self {
        workers.sort_by(|a, b| (&a.url, a.worker).cmp(&(&b.url, b.worker)));
        // A worker keeps its URL for life, so the ids say everything.
        let ids: Vec<u8> = workers.iter().flat_map(|source| source.worker.0.to_le_bytes()).collect();
        let version = u64::from_le_bytes(*Digest::of(ids).0.first_chunk().expect("a digest has 32 bytes"));
        Self { workers, version, encoded: OnceLock::new() }
    }

    /// The workers.
    pub fn workers(&self) -> &[ShuffleSource] {
        &self.workers
    }

    /// A hash of the workers' ids, so the same list has the same version after the coordinator restarts.
    pub fn version(&self) -> u64 {
        self.version
    }
}

/// Encoded as all the ids and then all the URLs, in MessagePack compressed with zstd. Kept apart from the random ids,
/// the sorted URLs compress to a few bytes each.
impl Message for SourceList {
    const CONTENT_TYPE: &'static str = "application/zstd";

    fn encode(&self) -> Vec<u8> {
        let encode = || {
            let columns: (Vec<_>, Vec<_>) = self.workers.iter().map(|it| (it.worker.0, &it.url)).unzip();
            let plain = rmp_serde::to_vec(&columns).expect("a message holds only plain data");
            zstd::bulk::compress(&plain, COMPRESSION_LEVEL).expect("compressing in memory does not fail")
        };
        self.encoded.get_or_init(encode).clone()
    }

    fn decode(body: &[u8]) -> Result<Self, String> {
        let plain = zstd::decode_all(body).map_err(|error| error.to_string())?;
        let (ids, urls): (Vec<u64>, Vec<_>) =
            rmp_serde::from_slice(&plain).map_err(|error| error.to_string())?;
        let workers = ids.into_iter().zip(urls).map(|(id, url)| ShuffleSource { worker: WorkerId(id), url });
        Ok(Self::new(workers.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(numbers: impl Iterator<Item = u64>) -> SourceList {
        let source = |number: u64| ShuffleSource {
            worker: WorkerId(number.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            url: format!("https://worker-{number}.cluster.example:7071").parse().unwrap(),
        };
        SourceList::new(numbers.map(source).collect())
    }

    #[test]
    fn a_list_travels_in_few_bytes_and_its_version_follows_from_its_workers() {
        let sent = list(0..1000);
        let received = SourceList::decode(&sent.encode()).unwrap();
        assert_eq!((received.workers(), received.version()), (sent.workers(), sent.version()));
        assert!(sent.encode().len() < 13 * 1000, "{} bytes", sent.encode().len());
        assert_eq!(list((0..1000).rev()).version(), sent.version());
        assert_ne!(list(1..1000).version(), sent.version());
        assert!(SourceList::decode(&sent.encode()[..100]).is_err());
    }
}
