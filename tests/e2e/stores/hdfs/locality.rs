//! Maps run where their blocks are, with DataNodes and workers on three loopback addresses.

use std::collections::BTreeMap;

use shufflebox_protocol::api::{AttemptState, LocalityStatus};
use shufflebox_protocol::plan::{Piece, Split};
use shufflebox_storage::splits::BlockLocations;

use super::*;

const BLOCKS: usize = 12;
const BLOCK_BYTES: usize = 1 << 20;

#[test]
fn maps_run_on_the_hosts_of_their_blocks() {
    let hosts = [(); 3].map(|()| own_loopback_ip());
    let server = HdfsServer::with_datanodes(&hosts);
    let store = Store::open(&server.config()).unwrap();
    let line = format!("{}\n", "x".repeat(4095));
    let content = stream::iter([Ok(line.repeat(BLOCKS * BLOCK_BYTES / line.len()).into())]);
    block_on(store.write("home/in", content.boxed())).unwrap();
    let blocks_on_disk = hosts.iter().flat_map(|host| vec![host.clone(); server.blocks_on(host)]);
    let mut holders = Vec::from_iter(blocks_on_disk);
    holders.sort();
    assert_eq!(holders.len(), BLOCKS);

    check_name_service(&server, &store, &holders);
    check_cluster(&server, &hosts, &holders);
    check_erasure_coding(&server);
}

/// It is checked here because it needs three DataNodes too.
fn check_erasure_coding(server: &HdfsServer) {
    let (scratch, striped) = (Scratch::new(), format!("{}/striped/out", server.url));
    let input = scratch.write("in", "a b a\n".repeat(100_000));
    run(job("grep"), input, &striped).args(["--param", "pattern=^"]).ok();
    run(job("wordcount"), striped, scratch.join("out")).ok();
    assert_eq!(scratch.output("out").sorted_lines(), ["a\t200000", "b\t100000"]);
}

/// `holders` has each block's host, sorted.
fn check_cluster(server: &HdfsServer, hosts: &[String], holders: &[String]) {
    // No map is to give up waiting, or be started a second time, just because the machine is busy.
    let config = "[scheduling]\nlocality_wait = '10m'\nspeculate_after = '10m'\nworker_timeout = '10m'";
    let mut cluster = Cluster::builder().workers(1).shared_cache().config(config).start();
    cluster.command(["store", "add", "lake", &server.url]).ok();
    cluster.command(["tenant", "set", "default", "--home", "lake/home"]).ok();
    let count_words = |cluster: &Cluster, output| {
        let status: JobStatus = cluster.submit(job("wordcount"), "in", output).json();
        let LocalityStatus { maps_with_hosts, local_maps } = status.stages[0].locality.unwrap();
        (status.id, [maps_with_hosts, local_maps].map(|count| count as usize))
    };
    // The first worker is on no DataNode's host, and maps do not wait for workers that are not there.
    assert_eq!(count_words(&cluster, "remote").1, [BLOCKS, 0]);

    for host in hosts {
        cluster.add_worker(|worker| worker.args(["--listen", &format!("{host}:0")]));
    }
    let (id, counts) = count_words(&cluster, "local");
    assert_eq!(counts, [BLOCKS, BLOCKS]);
    let (workers, attempts) = (cluster.worker_statuses(), block_on(cluster.client().attempts(id)).unwrap());
    let maps = attempts.iter().filter(|it| it.task.phase == Phase::Map && it.state == AttemptState::Won);
    let urls = maps.map(|map| &workers.iter().find(|worker| worker.id == map.worker).unwrap().url);
    let mut ran_on = Vec::from_iter(urls.map(|url| url.split(['/', ':']).nth(3).unwrap()));
    ran_on.sort();
    assert_eq!(ran_on, holders);
    cluster.output("local").assert_same_as(&cluster.output("remote"));
}

/// Blocks are found though the first NameNode is frozen and the first file is gone. `holders` has each block's host, sorted.
fn check_name_service(server: &HdfsServer, store: &Store, holders: &[String]) {
    let frozen = free_port();
    let settings = [
        ("dfs.ha.namenodes.lake", "nn1,nn2"),
        ("dfs.namenode.rpc-address.lake.nn1", &frozen.local_addr().unwrap().to_string()),
        ("dfs.namenode.rpc-address.lake.nn2", server.url.trim_start_matches("hdfs://")),
    ];
    let settings = BTreeMap::from(settings.map(|(name, value)| (name.into(), value.into())));
    let config = StoreConfig::Hdfs { url: "hdfs://lake".into(), settings };

    let file = block_on(store.stat("home/in")).unwrap().unwrap().to_input("lake", "in");
    let split_of = |path: String, block: usize| {
        let mut piece =
            Piece::new("", &file, (block * BLOCK_BYTES) as u64..((block + 1) * BLOCK_BYTES) as u64);
        piece.file.location.path = path;
        Split::new(vec![piece])
    };
    let gone = (0..100).map(|index| split_of(format!("gone/{index}"), 0));
    let splits = Vec::from_iter(gone.chain((0..BLOCKS).map(|block| split_of("home/in".into(), block))));
    // On a busy machine a search may run out of time.
    let mut found = wait_for("the blocks to be found", || {
        let locations = block_on(BlockLocations::find(&splits, |_| Some(config.clone())));
        Some(Vec::from_iter(splits.iter().flat_map(|split| locations.hosts(split))))
            .filter(|it| !it.is_empty())
    });
    found.sort();
    assert_eq!(found, holders);
}
