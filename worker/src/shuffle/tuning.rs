//! Decides when to compress, regroup or drop cached input, from the machine's memory and where the other workers are.
//! None of it can change a job's output.

use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::ShuffleSource;
use url::{Host, Url};

/// The regrouping threshold for output in the page cache, where copying this much costs about one open and read.
const SMALL_CACHED_REGION_BYTES: u64 = 32 << 10;
/// The regrouping threshold for output that is read from a disk, where a smaller read is mostly latency.
const SMALL_REGION_BYTES: u64 = 256 << 10;
/// A stage with so many maps would have used other machines, if there were any.
const MAPS_THAT_SPREAD: u32 = 16;

/// What a worker knows of its surroundings.
pub struct Tuning {
    memory: u64,
    /// Where other workers reach this one.
    url: Url,
    /// Whether other machines may fetch from this worker: it listens beyond loopback, and no large stage has run on
    /// this machine alone.
    may_have_remote_peers: AtomicBool,
    has_seen_remote_peers: AtomicBool,
}

impl Tuning {
    /// For a machine with this much memory, and a worker that listens at `address`.
    pub fn new(memory: Size, address: IpAddr, url: Url) -> Self {
        let may_have_remote_peers = (!address.is_loopback()).into();
        Self { memory: memory.0, url, may_have_remote_peers, has_seen_remote_peers: false.into() }
    }

    /// Learns from the workers that ran a stage's `maps` whether shuffles cross a network.
    pub fn note_sources(&self, sources: &[ShuffleSource], maps: u32) {
        let is_here = |url: &Url| match url.host() {
            Some(Host::Ipv4(address)) if address.is_loopback() => true,
            Some(Host::Ipv6(address)) if address.is_loopback() => true,
            host => host == self.url.host(),
        };
        if !sources.iter().all(|source| is_here(&source.url)) {
            self.has_seen_remote_peers.store(true, Relaxed);
        } else if maps >= MAPS_THAT_SPREAD {
            self.may_have_remote_peers.store(false, Relaxed);
        }
    }

    /// Compressing costs more than a copy in memory, and less than a network or reading back from a disk.
    pub fn should_compress(&self, stage_bytes: u64) -> bool {
        self.has_seen_remote_peers.load(Relaxed)
            || self.may_have_remote_peers.load(Relaxed)
            || stage_bytes > self.memory / 2
    }

    /// Whether a stage's map output needs the room that its input takes in the page cache. If not, the input stays there
    /// for the next job.
    pub fn crowds_page_cache(&self, stage_bytes: u64) -> bool {
        stage_bytes > self.memory / 4
    }

    /// The size below which the regions of a file are worth regrouping, if its stage has `held_bytes` here.
    pub fn small_region_bytes(&self, held_bytes: u64) -> u64 {
        if held_bytes > self.memory / 2 { SMALL_REGION_BYTES } else { SMALL_CACHED_REGION_BYTES }
    }
}

#[cfg(test)]
mod tests {
    use shufflebox_protocol::ids::WorkerId;

    use super::*;

    fn tuning(address: &str) -> Tuning {
        Tuning::new(Size::gib(16), address.parse().unwrap(), "http://here.example:1".parse().unwrap())
    }

    fn sources(hosts: &[&str]) -> Vec<ShuffleSource> {
        let source =
            |host| ShuffleSource { worker: WorkerId(0), url: format!("http://{host}:2").parse().unwrap() };
        hosts.iter().map(source).collect()
    }

    #[test]
    fn on_one_machine_only_output_that_outgrows_memory_is_compressed() {
        assert!(!tuning("127.0.0.1").should_compress(Size::gib(1).0));
        assert!(tuning("127.0.0.1").should_compress(Size::gib(9).0));
    }

    #[test]
    fn a_worker_that_others_could_reach_compresses_unless_it_has_seen_that_none_do() {
        let tuning = tuning("0.0.0.0");
        let after = |hosts: &[&str], maps| {
            tuning.note_sources(&sources(hosts), maps);
            tuning.should_compress(0)
        };
        assert!(after(&["here.example"], 1));
        assert!(!after(&["here.example", "127.0.0.2"], 100));
        assert!(after(&["here.example", "there.example"], 2));
        assert!(after(&["here.example"], 100));
    }
}
