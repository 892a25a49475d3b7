//! Jobs on Hadoop's own NameNode and DataNode.

mod locality;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hdfs_native::acl::AclEntry;
use shufflebox_protocol::failure::FailureKind;

use super::proxy::{free_port, relay};
use super::*;

#[test]
fn hadoop() {
    let mut server = HdfsServer::start();
    let place = Place::new(&server.url, server.config());
    place.check_run(|command| command);
    std::thread::scope(|threads| {
        // It spends most of its time waiting for the frozen NameNode.
        threads.spawn(|| check_failover(&place));
        place.check_resumed_commit();
        place.check_deposed_leader(&server.config(), &[fencing::Mode::Overwrite]);
        place.check_shared_table(|command| command);
        place.check_incremental(|command| command);
        place.check_cluster(|command| command);
        let maps = place.check_large_file(|command| command);
        assert_eq!(maps, 10, "one for each block");
        place.check_streamed_output(|command| command, |_| 0);
        place.check_long_listing();
        check_default_port(&place);
        check_permissions(&place);
        check_replaced_file(&place);
        check_removed_draft(&place);
        check_killed_commit(&place);
        check_quota_after_resumed_commit(&place);
    });
    check_cancelled_write(&place, &server);

    let as_stranger =
        place.run("run/input", "refused", |command| command.env("HADOOP_USER_NAME", "stranger"));
    as_stranger.fails("Permission denied");
    server.kill();
    place.run("run/input", "refused", |command| command).fails(&server.url).saying("onnection refused");
}

fn namenode(place: &Place) -> &str {
    place.url.trim_start_matches("hdfs://")
}

/// Gives a command a `HADOOP_CONF_DIR` with these settings.
fn configured(place: &Place, command: Cmd, settings: &[(&str, &str)]) -> Cmd {
    let property =
        |(name, value): &_| format!("<property><name>{name}</name><value>{value}</value></property>");
    let site = format!("<configuration>{}</configuration>", String::from_iter(settings.iter().map(property)));
    let file = place.scratch.write(format!("conf-{}/core-site.xml", fastrand::u64(..)), site);
    command.env("HADOOP_CONF_DIR", file.parent().unwrap())
}

/// The first NameNode of a name service freezes in the middle of a job, and the second has to take over.
fn check_failover(place: &Place) {
    let is_frozen = Arc::new(AtomicBool::new(false));
    let (freeze, gate) = (is_frozen.clone(), Gate::default());
    let first = relay(free_port(), namenode(place), u64::MAX, move |request| {
        if freeze.fetch_or(contains(request, "getBlockLocations"), SeqCst) { gate.hold() } else { true }
    });
    let settings = [
        ("fs.defaultFS", "hdfs://${service}"),
        ("service", "lake"),
        ("dfs.ha.namenodes.lake", "nn1, nn2"),
        ("dfs.namenode.rpc-address.lake.nn1", &first),
        ("dfs.namenode.rpc-address.lake.nn2", "\n  ${env.SECOND_NAMENODE}\n"),
    ];
    let command = run(job("flow-rank"), "hdfs:///run/input", "hdfs://lake/failed-over").args(FLAGS);
    configured(place, command, &settings).env("SECOND_NAMENODE", namenode(place)).ok();
    assert!(is_frozen.load(SeqCst));
    place.output("failed-over").assert_same_as(&place.expected);
}

fn check_default_port(place: &Place) {
    let host = own_loopback_ip();
    relay(TcpListener::bind((&*host, 8020)).unwrap(), namenode(place), u64::MAX, |_| true);
    run(job("flow-rank"), format!("hdfs://{host}/run/input"), place.scratch.join("fetched")).args(FLAGS).ok();
    place.scratch.output("fetched").assert_same_as(&place.expected);
}

/// Files and folders get the modes that Hadoop's client gives them: the umask's, or a default ACL's in its place.
fn check_permissions(place: &Place) {
    block_on(place.put("levels", "monday\terror\tdisk\ntuesday\tinfo\tfine\n".into()));
    let client = block_on(async { hdfs_native::ClientBuilder::new().with_url(&place.url).build().unwrap() });
    let entries = [
        ("user", None, "rwx"),
        ("user", Some("alice"), "r-x"),
        ("group", None, "---"),
        ("other", None, "---"),
    ];
    let acl =
        entries.map(|(kind, name, rights)| AclEntry::new(kind, "default", rights, name.map(Into::into)));
    block_on(client.mkdirs("/shared", 0o755, true)).unwrap();
    block_on(client.modify_acl_entries("/shared", acl.into())).unwrap();

    // Under an ACL the group's bits are its mask, which must let Alice read.
    for (top, folder_mode, file_mode) in [("/private", 0o700, 0o600), ("/shared/new", 0o750, 0o640)] {
        let command = run(job("model"), format!("{}/levels", place.url), format!("{}{top}/out", place.url));
        configured(place, command, &[("fs.permissions.umask-mode", "077")])
            .args(["--param", "mode=outputs"])
            .ok();
        let mut made = block_on(client.list_status(top, true)).unwrap();
        made.push(block_on(client.get_file_info(top)).unwrap());
        assert!(made.iter().any(|status| status.path.contains("/errors/day=monday/level=error/part-")));
        for status in made {
            let mode = if status.isdir { folder_mode } else { file_mode };
            assert_eq!(format!("{:o}", status.permission & 0o777), format!("{mode:o}"), "{}", status.path);
        }
    }
    let inherited = block_on(client.get_acl_status("/shared/new/out/_SUCCESS")).unwrap().entries;
    assert!(inherited.iter().any(|entry| entry.name.as_deref() == Some("alice")));
}

/// As `hdfs dfs -put -f -p` does, a file is replaced by one with the same size and mtime.
fn check_replaced_file(place: &Place) {
    let client = block_on(async { hdfs_native::ClientBuilder::new().with_url(&place.url).build().unwrap() });
    for word in ["old", "new"] {
        block_on(place.put("replaced/in", format!("{word}\n")));
        block_on(client.set_times("/replaced/in", 1000, 1000)).unwrap();
        let [input, output] = ["in", "out"].map(|name| format!("{}/replaced/{name}", place.url));
        run(job("wordcount"), input, output).arg("--incremental").ok();
        assert_eq!(place.output("replaced/out").sorted_lines(), [format!("{word}\t1")]);
    }
}

/// A file is removed before its first block, or in the middle of one. Only an unavailable store is tried again.
fn check_removed_draft(place: &Place) {
    for removed_before in 0..2 {
        let store = place.store().clone();
        let chunks = stream::iter(0..2).then(move |chunk| {
            let store = store.clone();
            async move {
                if chunk == removed_before {
                    assert!(fs::remove(&store, "removed", true).await.unwrap());
                }
                Ok("a line\n".into())
            }
        });
        let failure = block_on(place.store().write("removed/file", chunks.boxed())).unwrap_err();
        assert_eq!(failure.kind, FailureKind::StoreUnavailable, "{failure}");
    }
}

/// A DataNode serves only so many connections, so those of cancelled uploads must not pile up. Nor may their drafts.
fn check_cancelled_write(place: &Place, server: &HdfsServer) {
    wait_until("earlier connections to close", || server.datanode_connections() == 0);
    let (store, content) = (place.store().clone(), stream::iter([Ok(vec![1; 200_000].into())]));
    let endless =
        async move { store.write("cancelled/file", content.chain(stream::pending()).boxed()).await };
    let (write, cancel) = futures::future::abortable(endless);
    let client = block_on(async { hdfs_native::ClientBuilder::new().with_url(&place.url).build().unwrap() });
    let drafts = || block_on(client.list_status("/cancelled", false)).unwrap().len();
    let drafts_while_writing = std::thread::scope(|threads| {
        threads.spawn(|| block_on(write));
        wait_until("the write to reach the DataNode", || server.datanode_connections() == 1);
        let count = drafts();
        cancel.abort();
        count
    });
    assert_eq!(drafts_while_writing, 1);
    wait_until("its connection to close", || server.datanode_connections() == 0);
    wait_until("its draft to be removed", || drafts() == 0);
}

fn check_killed_commit(place: &Place) {
    let gate = Gate::default();
    let held = gate.clone();
    let proxy = relay(free_port(), namenode(place), u64::MAX, move |request| {
        if contains(request, "/killed/part-r-00005") && contains(request, "_staging-") {
            held.hold()
        } else {
            true
        }
    });
    let held_run =
        run(job("flow-rank"), format!("hdfs://{proxy}/run/input"), format!("hdfs://{proxy}/killed"));
    place.check_killed_commit(&gate, held_run.args(FLAGS), |command| command);
}

/// The coordinator restarts when a job has published all but `_SUCCESS`. The next job fits only if that counts once.
fn check_quota_after_resumed_commit(place: &Place) {
    let is_held = Arc::new(AtomicBool::new(false));
    let (hold, gate) = (is_held.clone(), Gate::default());
    let proxy = relay(free_port(), namenode(place), u64::MAX, move |request| {
        let is_last_step = contains(request, "/ann/first/_SUCCESS") && contains(request, "_staging-");
        if is_last_step && !hold.swap(true, SeqCst) { gate.hold() } else { true }
    });
    block_on(place.put("ann/in", "123456789\n".repeat(10_000)));
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    let ann = cluster.add_tenant("ann");
    let quota = (std::fs::metadata(job("sort")).unwrap().len() + 350_000).to_string();
    cluster.command(["store", "add", "lake", &format!("hdfs://{proxy}")]).ok();
    let limits = ["--max-running-jobs", "1", "--max-stored-bytes", &quota];
    cluster.command(["tenant", "set", "ann", "--home", "lake/ann"]).args(limits).ok();
    let ids = ["first", "second"].map(|output| {
        let submit = cluster.command_as(&ann, ["submit", "--input", "in", "--output", output, "--detach"]);
        submit.arg(job("sort")).ok().line()
    });
    cluster.add_worker(|worker| worker);
    wait_until("the commit's last step", || is_held.load(SeqCst));
    cluster.coordinator.restart();
    assert_eq!(ids.map(|id| cluster.wait(&id).failure), [None, None]);
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
