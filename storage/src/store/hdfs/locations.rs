//! Which machines hold the HDFS blocks of a stage's splits.
//!
//! Locations are only a hint to the scheduler. So the search has a deadline, never fails, and keeps what it has found.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::try_join_all;
use shufflebox_protocol::plan::{Piece, Split};
use shufflebox_protocol::store::{Location, StoreConfig};

use super::namenodes::{NameNodes, with_timeout};
use super::rpc::{DataNode, LocatedBlocks, LocationsRequest};
use super::{Hdfs, absolute, is_exception};

/// How long the search may delay the start of a stage. Files are located in the order of their splits, so a timeout
/// affects the last splits.
const SEARCH_TIME: Duration = Duration::from_secs(3);
/// Only this many of a split's files are located, the largest first.
const FILES_PER_SPLIT: usize = 16;
/// Well within a NameNode's queue, which by default holds 1,000 calls.
const CALLS_AT_ONCE: usize = 64;
/// HDFS's default number of replicas.
const NODES_PER_SPLIT: usize = 3;
/// The exceptions that concern one file, and not the NameNode.
const FILE_EXCEPTIONS: [&str; 2] = ["FileNotFoundException", "AccessControlException"];

/// Where the blocks of some files are. The default knows of none.
#[derive(Default)]
pub struct BlockLocations {
    /// Each file's blocks, in order.
    files: HashMap<Location, Vec<Block>>,
    /// One copy of each DataNode's names, which its blocks share.
    nodes: BTreeSet<Arc<DataNode>>,
}

/// A range of a file, and the DataNodes that hold it.
struct Block {
    range: Range<u64>,
    nodes: Vec<Arc<DataNode>>,
}

impl BlockLocations {
    /// Locates those of the splits' files that are in HDFS. `config_of` gives a store's definition, by its name.
    pub async fn find(splits: &[Split], config_of: impl Fn(&str) -> Option<StoreConfig>) -> Self {
        let (mut locations, deadline) = (Self::default(), Instant::now() + SEARCH_TIME);
        for (store, paths) in paths_by_store(splits) {
            let Some(StoreConfig::Hdfs { url, settings }) = config_of(store) else { continue };
            let Ok(hdfs) = Hdfs::open(&url, &settings) else { continue };
            let search = locations.search(&hdfs.namenodes, store, &paths).boxed();
            if let Err(error) = with_timeout(deadline.saturating_duration_since(Instant::now()), search).await
            {
                tracing::warn!("cannot locate all blocks in {url}, so some maps will run anywhere: {error}");
            }
        }
        locations
    }

    /// The names and addresses of the DataNodes that hold the most of a split, the best first.
    pub fn hosts(&self, split: &Split) -> Vec<String> {
        let mut bytes_held = BTreeMap::<&DataNode, u64>::new();
        for piece in &split.pieces {
            let Some(blocks) = self.files.get(&piece.file.location) else { continue };
            let from_start = &blocks[blocks.partition_point(|block| block.range.end <= piece.start)..];
            for Block { range, nodes } in from_start.iter().take_while(|block| block.range.start < piece.end)
            {
                let overlap = range.end.min(piece.end).saturating_sub(range.start.max(piece.start));
                nodes.iter().for_each(|node| *bytes_held.entry(node).or_default() += overlap);
            }
        }
        let mut ranked = Vec::from_iter(bytes_held);
        ranked.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let hosts =
            ranked.into_iter().take(NODES_PER_SPLIT).flat_map(|(node, _)| [&node.name, &node.address]);
        let mut seen = HashSet::new();
        hosts.filter(|host| seen.insert(*host)).cloned().collect()
    }

    async fn search(
        &mut self,
        namenodes: &NameNodes,
        store: &str,
        paths: &[&str],
    ) -> hdfs_native::Result<()> {
        namenodes.find_active().await?;
        for paths in paths.chunks(CALLS_AT_ONCE) {
            self.add(store, paths, try_join_all(paths.iter().map(|path| locate(namenodes, path))).await?);
        }
        Ok(())
    }

    fn add(&mut self, store: &str, paths: &[&str], files: Vec<LocatedBlocks>) {
        for (path, file) in paths.iter().zip(files).filter(|(_, file)| file.erasure_coding.is_none()) {
            let blocks = file.blocks.into_iter().map(|block| Block {
                range: block.offset..block.offset.saturating_add(block.extent.length),
                nodes: block.replicas.into_iter().map(|replica| self.shared(replica.node)).collect(),
            });
            let blocks = blocks.collect();
            self.files.insert(Location { store: store.into(), path: (*path).into() }, blocks);
        }
    }

    fn shared(&mut self, node: DataNode) -> Arc<DataNode> {
        self.nodes.get(&node).cloned().unwrap_or_else(|| {
            let node = Arc::new(node);
            self.nodes.insert(node.clone());
            node
        })
    }
}

/// A file that is missing or forbidden has no blocks.
async fn locate(namenodes: &NameNodes, path: &str) -> hdfs_native::Result<LocatedBlocks> {
    let request = LocationsRequest { path: absolute(path), offset: 0, length: i64::MAX as u64 };
    match namenodes.call(&request).await {
        Err(error) if FILE_EXCEPTIONS.iter().any(|name| is_exception(&error, name)) => Ok(Default::default()),
        outcome => Ok(outcome?.blocks),
    }
}

/// The files that are worth locating, once each and in the order of their splits.
fn paths_by_store(splits: &[Split]) -> BTreeMap<&str, Vec<&str>> {
    let (mut paths, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    let has_blocks = |piece: &&Piece| piece.file.block_size.is_some() && piece.start < piece.end;
    for split in splits {
        let mut pieces = Vec::from_iter(split.pieces.iter().filter(has_blocks));
        pieces.sort_by_key(|piece| Reverse(piece.end - piece.start));
        let locations = pieces.into_iter().take(FILES_PER_SPLIT).map(|piece| &piece.file.location);
        for Location { store, path } in locations.filter(|location| seen.insert(*location)) {
            paths.entry(store.as_str()).or_default().push(path.as_str());
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use shufflebox_protocol::store::InputFile;

    use super::super::rpc::{Extent, LocatedBlock, Replica};
    use super::*;

    fn piece(path: &str, range: Range<u64>) -> Piece {
        let location = Location { store: "lake".into(), path: path.into() };
        let (shown, name, version) = Default::default();
        Piece::new(
            "in",
            &InputFile { location, shown, name, size: 1000, version, block_size: Some(100) },
            range,
        )
    }

    /// Blocks of 100 bytes, each on the DataNodes with these numbers.
    fn blocks(replicas: &[&[u8]]) -> LocatedBlocks {
        let replica =
            |n| Replica { node: DataNode { address: format!("192.0.2.{n}"), name: format!("dn{n}") } };
        let blocks = (0..).zip(replicas).map(|(index, nodes)| LocatedBlock {
            extent: Extent { length: 100 },
            offset: 100 * index,
            replicas: nodes.iter().map(replica).collect(),
        });
        LocatedBlocks { blocks: blocks.collect(), erasure_coding: None }
    }

    #[test]
    fn hosts_are_ranked_by_the_bytes_of_the_split_that_they_hold() {
        let striped = LocatedBlocks { erasure_coding: Some(Vec::new()), ..blocks(&[&[1, 2, 3]]) };
        let mut locations = BlockLocations::default();
        locations.add(
            "lake",
            &["a", "b", "c"],
            vec![blocks(&[&[1, 2], &[3, 4], &[4, 5]]), blocks(&[&[5]]), striped],
        );
        let hosts = |pieces: &[Piece]| locations.hosts(&Split::new(pieces.into())).join(" ");

        assert_eq!(hosts(&[piece("a", 100..200)]), "dn3 192.0.2.3 dn4 192.0.2.4");
        assert_eq!(hosts(&[piece("a", 90..220)]), "dn4 192.0.2.4 dn3 192.0.2.3 dn5 192.0.2.5");
        assert_eq!(
            hosts(&[piece("a", 0..30), piece("b", 0..40)]),
            "dn5 192.0.2.5 dn1 192.0.2.1 dn2 192.0.2.2"
        );
        assert_eq!(hosts(&[piece("c", 0..100), piece("unknown", 0..100)]), "");
    }

    #[test]
    fn a_file_is_asked_about_once_and_a_packed_split_only_for_its_largest() {
        let packed = Split::new((0..100).map(|size| piece(&size.to_string(), 0..size)).collect());
        let splits = [Split::new(vec![piece("a", 0..100)]), Split::new(vec![piece("a", 100..200)]), packed];
        let largest = (84..100).rev().map(|size| size.to_string());
        assert_eq!(paths_by_store(&splits)["lake"], Vec::from_iter(["a".into()].into_iter().chain(largest)));
    }

    #[tokio::test]
    async fn a_namenode_that_hangs_up_or_is_silent_leaves_splits_without_hosts() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("hdfs://{}", silent.local_addr().unwrap());
        let splits = [Split::new(vec![piece("a", 0..100)])];
        let config = |_: &str| Some(StoreConfig::Hdfs { url: url.clone(), settings: BTreeMap::new() });
        let hang_up = async { tokio::task::spawn_blocking(move || silent.accept().map(|_| silent)).await };
        let (after_hang_up, _silent) = tokio::join!(BlockLocations::find(&splits, config), hang_up);
        for locations in [after_hang_up, BlockLocations::find(&splits, config).await] {
            assert!(locations.hosts(&splits[0]).is_empty());
        }
    }
}
