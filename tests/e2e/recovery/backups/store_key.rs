//! Stores' credentials in the journal and in backups, and the key that encrypts them.
//!
//! `tests/fixtures/credentials/journal-N` has a journal of version N and its backup. Each has the store `lake`, which
//! was replaced once, and the tenant `alice` with a grant in it. Another store was removed. Every key id and secret
//! key starts with [`SECRET`]. `tokens` has alice's tokens, each after its name.

use std::fs;
use std::path::{Path, PathBuf};

use shufflebox_protocol::api::{AuditRecord, StoreInfo};
use shufflebox_protocol::ids::Digest;
use shufflebox_tests::*;

use super::back_up_journal;

const SECRET: &str = "fixture-secret";

fn fixture(version: u32, name: &str) -> PathBuf {
    root().join(format!("tests/fixtures/credentials/journal-{version}")).join(name)
}

fn holds(folder: &Path, text: &str) -> bool {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let mut contents = files.map(|entry| fs::read(entry.path()).unwrap_or_default());
    contents.any(|content| memchr::memmem::find(&content, text.as_bytes()).is_some())
}

fn key_id(key_file: &Path) -> String {
    Digest::of(fs::read_to_string(key_file).unwrap().trim()).to_string()[..16].into()
}

/// A cluster whose coordinator is down, and has lost its data folder.
fn emptied() -> (Cluster, PathBuf) {
    let mut cluster = Cluster::start(0);
    cluster.coordinator.kill();
    let data_dir = cluster.coordinator.data_dir().to_owned();
    fs::remove_dir_all(&data_dir).unwrap();
    (cluster, data_dir)
}

fn restore(backup: &Path, data_dir: &Path) -> Cmd {
    shufflebox(["coordinator", "restore", "--data-dir"]).arg(data_dir).arg(backup)
}

fn start(data_dir: &Path) -> Cmd {
    shufflebox(["coordinator", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data_dir)
}

fn add_lake(cluster: &Cluster) {
    let add = cluster.command(["store", "add", "lake", "s3://lake", "--endpoint", "http://127.0.0.1:9"]);
    add.env("AWS_ACCESS_KEY_ID", SECRET).env("AWS_SECRET_ACCESS_KEY", SECRET).ok();
}

fn kinds_of_credentials(cluster: &Cluster) -> Vec<String> {
    cluster.command(["store", "list"]).json::<Vec<StoreInfo>>().into_iter().map(|it| it.credentials).collect()
}

#[test]
fn each_versions_journal_and_backup_open_and_leave_no_credential_in_the_clear() {
    assert!(holds(&fixture(2, "journal"), SECRET));
    for (version, from_backup) in [(2, false), (2, true), (3, false), (3, true)] {
        let (mut cluster, data_dir) = emptied();
        fs::create_dir(&data_dir).unwrap();
        if version == 3 {
            fs::copy(fixture(3, "store.key"), data_dir.join("store.key")).unwrap();
        }
        if from_backup {
            restore(&fixture(version, "backup"), &data_dir).ok();
        } else {
            Cmd::program("cp").arg("-r").arg(fixture(version, "journal")).arg(&data_dir).ok();
        }
        let back_up = shufflebox(["coordinator", "backup", "--data-dir"]).arg(&data_dir);
        let warned = back_up.arg(cluster.scratch.join("early")).ok().stderr.contains("unencrypted");
        assert_eq!(warned, version == 2);

        for _ in 0..2 {
            cluster.coordinator.restart();
            assert!(!holds(&data_dir, SECRET), "{version} {from_backup}");
            assert_eq!(kinds_of_credentials(&cluster), ["keys"]);
        }
        for line in fs::read_to_string(fixture(version, "tokens")).unwrap().lines() {
            let (name, token) = line.split_once(' ').unwrap();
            let info = cluster.request(token, "GET /v1/account/token").ask().json();
            assert!(info["name"] == name && info["read_only"] == (name == "reader"), "{info}");
        }
        assert_eq!(cluster.command(["audit"]).json::<Vec<AuditRecord>>().is_empty(), version == 2);
        assert_eq!(
            cluster.coordinator.log().matches("rewriting the journal").count(),
            usize::from(version == 2)
        );
    }
}

#[test]
fn a_backup_holds_neither_credentials_nor_their_key_and_a_restore_names_the_key() {
    let old = Cluster::start(0);
    add_lake(&old);
    let key_file = old.coordinator.data_dir().join("store.key");
    fs::copy(&key_file, key_file.with_extension("key.copy")).unwrap();
    let (backup, id) = (back_up_journal(&old), key_id(&key_file));
    assert!(!holds(old.coordinator.data_dir(), SECRET));

    let (mut cluster, data_dir) = emptied();
    let other = cluster.scratch.write("other.key", "0".repeat(64));
    restore(&backup, &data_dir).fails(&format!("the store key {id}, and no key was given"));
    restore(&backup, &data_dir).arg("--store-key-file").arg(&other).fails(&id).saying(&key_id(&other));
    assert!(!data_dir.exists());

    let key = fs::read_to_string(&key_file).unwrap();
    restore(&backup, &data_dir).env("SHUFFLEBOX_STORE_KEY", &key).ok().saying(&id);
    assert!(!holds(&data_dir, SECRET) && !holds(&data_dir, key.trim()));
    start(&data_dir).fails(&id).saying("--store-key-file");
    cluster.coordinator.restart_with(|it| it.arg("--store-key-file").arg(&key_file));
    assert_eq!(kinds_of_credentials(&cluster), ["keys"]);
    assert!(!data_dir.join("store.key").exists());
}

#[test]
fn without_the_key_all_but_the_credentials_is_restored() {
    let (mut cluster, data_dir) = emptied();
    restore(&fixture(3, "backup"), &data_dir)
        .arg("--without-store-credentials")
        .ok()
        .saying("The store lake");
    cluster.coordinator.restart();
    assert_eq!(kinds_of_credentials(&cluster), ["lost"]);
    cluster.command(["fs", "ls", "--tenant", "alice", "s3://lake/logs"]).fails("add the store lake again");
    add_lake(&cluster);
    assert_eq!(kinds_of_credentials(&cluster), ["keys"]);
}

#[test]
fn a_new_key_takes_over_from_the_old_one_at_the_next_start() {
    let mut cluster = Cluster::start(0);
    add_lake(&cluster);
    let data_dir = cluster.coordinator.data_dir().to_owned();
    let (first_id, [second, third]) =
        (key_id(&data_dir.join("store.key")), ["2", "3"].map(|it| it.repeat(64)));
    assert!(holds(&data_dir.join("journal"), &first_id));
    cluster.coordinator.restart_with(|it| it.env("SHUFFLEBOX_STORE_KEY", &second));
    assert!(!holds(&data_dir.join("journal"), &first_id));
    fs::remove_file(data_dir.join("store.key")).unwrap();

    for keys in [format!("{third}\n{second}\n"), third] {
        cluster.coordinator.restart_with(|it| it.env("SHUFFLEBOX_STORE_KEY", keys));
        assert_eq!(kinds_of_credentials(&cluster), ["keys"]);
    }
}
