//! `fs sync`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::{Value, json};
use shufflebox_protocol::api::{CHECKSUM_BYTES, FileEntry};
use shufflebox_tests::*;

/// `fs sync LOCAL REMOTE`, in the cluster's scratch folder and with a cache of its own.
fn sync(cluster: &Cluster, local: &str, remote: &str) -> Cmd {
    let command = cluster.command(["fs", "sync", local, remote]).dir(cluster.scratch.path());
    command.env("SHUFFLEBOX_CACHE_DIR", cluster.scratch.join("cache"))
}

fn listing(cluster: &Cluster) -> Vec<FileEntry> {
    cluster.command(["fs", "ls", "-r", "logs"]).json()
}

fn names(cluster: &Cluster) -> Vec<String> {
    listing(cluster).into_iter().map(|file| file.name).collect()
}

/// Changes a byte, and leaves the file's size and modification time as they were.
fn change_in_secret(path: &Path, offset: u64) {
    let file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"!", offset).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn only_files_whose_bytes_differ_are_uploaded() {
    let cluster = Cluster::start(0);
    let [a, _, _] =
        ["a", "dt=1/b", "dt=1/c"].map(|name| cluster.scratch.write(format!("local/{name}"), "one"));
    let sync = || sync(&cluster, "local", "logs");
    assert_eq!(sync().ok().line(), "3 uploaded, 0 deleted, 0 unchanged");
    let before = listing(&cluster);
    cluster.scratch.write("local/dt=1/c", "one");
    wait_until("all three files to be in the cache", || {
        assert_eq!(sync().ok().line(), "0 uploaded, 0 deleted, 3 unchanged");
        let cache = cluster.scratch.join("cache");
        files_under(&cache)
            .iter()
            .any(|file| fs::read_to_string(cache.join(file)).unwrap().contains("dt=1/c"))
    });
    assert_eq!(listing(&cluster), before);

    change_in_secret(&a, 0);
    cluster.write("logs/dt=1/b", "two");
    cluster.write("logs/extra", "");
    cluster.scratch.write("local/dt=2/d", "");
    let expected = json!({"uploaded": ["a", "dt=1/b", "dt=2/d"], "deleted": [], "unchanged": 1});
    assert_eq!(sync().json::<Value>(), expected);
    assert_eq!(cluster.command(["fs", "cat", "logs/a", "logs/dt=1/b", "logs/extra"]).ok().stdout, "!neone");
    assert!(before[2].version.is_some() && listing(&cluster)[2] == before[2]);
}

#[test]
fn delete_removes_what_is_not_local_unless_a_path_looks_mistaken() {
    let cluster = Cluster::start(0);
    let scratch = &cluster.scratch;
    for name in ["_SUCCESS", "kept", "old/deep/a", "was-file", "was-folder/a"] {
        scratch.write(format!("first/{name}"), name);
    }
    sync(&cluster, "first", "logs").arg("--delete").ok();
    let before = listing(&cluster);

    fs::create_dir_all(scratch.join("empty/folder")).unwrap();
    scratch.write("other/_SUCCESS", "");
    scratch.write("other/a", "");
    scratch.write("broken/kept", "");
    std::os::unix::fs::symlink("nowhere", scratch.join("broken/old")).unwrap();
    for (local, remote, cause) in [
        ("frist", "logs", "frist"),
        ("empty", "logs", "has no files in it"),
        ("other", "logs", "would remove them all"),
        ("broken", "logs", "broken/old"),
        ("first/kept", "logs", "is not a folder"),
        ("first", "logs/kept", "is a file"),
        ("first", "", "the whole home"),
    ] {
        sync(&cluster, local, remote).arg("--delete").fails(cause);
    }
    assert_eq!(listing(&cluster), before);

    for name in ["kept", "was-file/a", "was-folder"] {
        scratch.write(format!("second/{name}"), name);
    }
    let summary = sync(&cluster, "second", "logs/").arg("--delete").ok().line();
    assert_eq!(summary, "2 uploaded, 4 deleted, 1 unchanged");
    assert_eq!(names(&cluster), ["kept", "was-file/a", "was-folder"]);
    cluster.command(["fs", "ls", "logs/old"]).fails("logs/old");
}

#[test]
#[ignore = "stress: uploads 256 MiB twice"]
fn a_change_past_the_first_checksum_is_found() {
    let cluster = Cluster::start(0);
    let large = cluster.scratch.write("local/large", "");
    File::options().write(true).open(&large).unwrap().set_len(CHECKSUM_BYTES + 2).unwrap();
    let uploaded = || sync(&cluster, "local", "logs").json::<Value>()["uploaded"].clone();
    assert_eq!([uploaded(), uploaded()], [json!(["large"]), json!([])]);
    change_in_secret(&large, CHECKSUM_BYTES + 1);
    assert_eq!(uploaded(), json!(["large"]));
}
