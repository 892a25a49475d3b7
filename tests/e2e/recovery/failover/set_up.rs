//! Setting a cluster up on PostgreSQL, and moving one there and back.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_tests::*;

use crate::recovery::journal::{open_to_others, open_up};
use crate::tls::Authority;

/// A further coordinator of the cluster, on any folder.
fn coordinator(cluster: &Cluster, data_dir: &Path) -> Cmd {
    let command = shufflebox(["coordinator", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data_dir);
    command
        .env("SHUFFLEBOX_ADMIN_TOKEN", &cluster.admin_token)
        .env("SHUFFLEBOX_JOIN_TOKEN", &cluster.join_token)
}

fn copy(from: &Path, to: &Path) {
    // A heartbeat's draft may vanish in the middle.
    wait_until("a whole copy", || Cmd::program("cp").arg("-aT").arg(from).arg(to).outcome().code == Some(0));
}

#[test]
fn a_standby_that_could_not_take_over_is_refused() {
    let database = PostgresServer::start();
    let mut cluster = Cluster::builder().journal(database.url()).workers(0).start();
    let shared = cluster.coordinator.data_dir().to_owned();
    let [empty, copied, half] = ["empty", "copied", "half"].map(|name| cluster.scratch.join(name));
    let standby = |data_dir: &Path| coordinator(&cluster, data_dir).args(["--journal", &database.url()]);

    standby(&empty).fails("need the same --data-dir");
    copy(&shared, &copied);
    standby(&copied).fails("does not show what the leader writes");
    fs::create_dir(&half).unwrap();
    symlink(shared.join("components"), half.join("components")).unwrap();
    standby(&half).fails("does not hold the cluster's homes");
    standby(&shared).env("SHUFFLEBOX_JOIN_TOKEN", "another").fails("another admin token or join token");
    standby(&shared)
        .args(["--listen", "0.0.0.0:0", "--insecure"])
        .under(["unshare", "--user", "--net"])
        .fails("--advertise");
    coordinator(&cluster, &shared).fails("its journal is in PostgreSQL");

    database.sql("CREATE DATABASE other");
    let other = database.url().replace("5432/postgres", "5432/other");
    standby(&shared).args(["--journal", &other]).fails("a journal that this database does not have");

    cluster.coordinator.terminate();
    cluster.coordinator.wait_for_exit().exited_with(0);
    cluster.coordinator.restart_with(|command| command.env("SHUFFLEBOX_STORE_KEY", "a".repeat(64)));
    let standby = coordinator(&cluster, &shared).args(["--journal", &database.url()]);
    standby.fails("The leader has it");

    cluster.coordinator.kill();
    database.sql("UPDATE shufflebox_cluster SET writes = 1");
    standby.fails("gone back in time");
}

#[test]
fn a_row_that_is_lost_changed_or_put_back_is_refused_by_a_start_and_by_a_backup() {
    let database = PostgresServer::start();
    let mut cluster = Cluster::builder().journal(database.url()).workers(0).start();
    cluster.add_tenant("ann");
    database.sql("CREATE TABLE earlier AS TABLE shufflebox_journal");
    cluster.command(["tenant", "set", "ann", "--max-running-jobs", "7"]).ok();
    cluster.coordinator.terminate();
    cluster.coordinator.wait_for_exit().exited_with(0);
    database.sql("CREATE TABLE whole AS TABLE shufflebox_journal");

    let (data_dir, journal) = (cluster.coordinator.data_dir(), ["--journal", &database.url()]);
    let backup = || {
        let backup = shufflebox(["coordinator", "backup"]).arg(cluster.scratch.join("backup"));
        backup.arg("--data-dir").arg(data_dir).args(journal)
    };
    for damage in [
        "DELETE FROM shufflebox_journal WHERE key LIKE '%/ann'",
        "UPDATE shufflebox_journal SET value = set_bit(value, 20, 1 - get_bit(value, 20)) WHERE key LIKE '%/ann'",
        "UPDATE shufflebox_journal now SET value = earlier.value FROM earlier WHERE now.key = earlier.key",
    ] {
        database.sql(damage);
        coordinator(&cluster, data_dir).args(journal).fails("the journal is damaged");
        backup().fails("the journal is damaged");
        database.sql("DELETE FROM shufflebox_journal; INSERT INTO shufflebox_journal TABLE whole");
    }
    backup().ok();
}

#[test]
fn coordinators_that_start_at_once_on_nothing_choose_one_leader() {
    let (database, scratch) = (PostgresServer::start(), Scratch::new());
    let start = || {
        Server::start(
            shufflebox(["coordinator", "--listen=127.0.0.1:0", "--journal", &database.url()]),
            scratch.join("data"),
        )
    };
    let servers =
        std::thread::scope(|threads| [(); 3].map(|()| threads.spawn(start)).map(|it| it.join().unwrap()));
    let token = fs::read_to_string(scratch.join("data/admin.token")).unwrap();
    for server in &servers {
        shufflebox(["jobs", "--url", server.url()]).env("SHUFFLEBOX_TOKEN", &token).ok();
    }
    assert_eq!(servers.iter().filter(|server| server.log().contains("taking the lead")).count(), 1);
}

#[test]
fn all_in_a_shared_data_folder_that_was_made_beforehand_is_private() {
    let (database, scratch) = (PostgresServer::start(), Scratch::new());
    let data_dir = scratch.join("data");
    fs::create_dir_all(data_dir.join("homes")).unwrap();
    // The second start finds all that the first has made.
    for _ in 0..2 {
        open_up(&data_dir);
        let command = shufflebox(["coordinator", "--listen=127.0.0.1:0", "--journal", &database.url()]);
        let mut server = Server::start(command, data_dir.clone());
        let token = fs::read_to_string(data_dir.join("admin.token")).unwrap();
        shufflebox(["jobs", "--url", server.url()]).env("SHUFFLEBOX_TOKEN", token).ok();
        assert!(data_dir.join("logs").is_dir());
        assert_eq!(open_to_others(&data_dir), [""; 0]);
        server.terminate();
        server.wait_for_exit().exited_with(0);
    }
}

#[test]
fn the_database_is_reached_under_tls_and_a_stranger_is_not_trusted() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    let (authority, _) = (Authority::new(&ours), Authority::new(&theirs));
    let mut database = PostgresServer::start();
    let plain = format!("postgres://postgres@{}/postgres", database.address());
    let start = |url: String| shufflebox(["coordinator", "--listen=127.0.0.1:0", "--journal", &url]);
    let refusal = |url: String| start(url).arg("--data-dir").arg(ours.join("data"));
    let trusting = |scratch: &Scratch| format!("{plain}?sslrootcert={}", scratch.join("ca.pem").display());
    refusal(trusting(&ours)).fails("sslmode=disable");

    authority.certify("database", &database.address().ip().to_string());
    fs::set_permissions(ours.join("database-key.pem"), fs::Permissions::from_mode(0o600)).unwrap();
    for (name, file) in [("ssl_cert_file", "database.pem"), ("ssl_key_file", "database-key.pem")] {
        database.sql(&format!("ALTER SYSTEM SET {name} = '{}'", ours.join(file).display()));
    }
    database.sql("ALTER SYSTEM SET ssl = on");
    database.restart();
    refusal(trusting(&theirs)).fails("sslrootcert=FILE");
    refusal(trusting(&ours)).fails("set PGPASSWORD");
    let wrong =
        refusal(trusting(&ours)).env("PGPASSWORD", "swordfish").fails("password authentication failed");
    assert!(!wrong.stderr.contains("swordfish"));

    let _leader =
        Server::start(start(trusting(&ours)).env("PGPASSWORD", PostgresServer::PASSWORD), ours.join("data"));
    let query = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'shufflebox'";
    assert_eq!(database.sql(query), "t");
}

#[test]
fn a_backup_moves_a_cluster_to_postgres_and_back() {
    let (database, cluster) = (PostgresServer::start(), Cluster::builder().shared_cache().start());
    let token = cluster.add_tenant("ann");
    cluster.write("in", "a b a\n");
    let finished: JobStatus = cluster.submit(job("wordcount"), "in", "out").json();
    let [file, there, back] = ["backup", "there", "back"].map(|name| cluster.scratch.join(name));
    let action = |verb: &str, data_dir: &Path| {
        shufflebox(["coordinator", verb]).arg(&file).arg("--data-dir").arg(data_dir)
    };
    let on_postgres = |command: Cmd| command.args(["--journal", &database.url()]);
    let check = |command: Cmd, data_dir: &Path, tenants: usize| {
        copy(&cluster.coordinator.data_dir().join("homes"), &data_dir.join("homes"));
        let server = Server::start(command, data_dir.into());
        let ask = |command: Cmd| command.env("SHUFFLEBOX_URL", server.url());
        ask(cluster.command_as(&token, ["account"])).ok();
        let status: JobStatus = ask(cluster.command(["status", &finished.id.to_string()])).json();
        assert_eq!((status.state, &status.counters), (JobState::Succeeded, &finished.counters));
        assert_eq!(ask(cluster.command(["fs", "cat", "out"])).ok().stdout, "a\t2\nb\t1\n");
        let listed: Vec<serde_json::Value> = ask(cluster.command(["tenant", "list"])).json();
        assert_eq!(listed.len(), tenants);
        assert_eq!(files_under(data_dir.join("components/default")).len(), 1);
        server
    };

    on_postgres(coordinator(&cluster, cluster.coordinator.data_dir())).fails("has a journal of its own");
    action("backup", cluster.coordinator.data_dir()).ok();
    on_postgres(action("restore", &there)).ok();
    on_postgres(action("restore", &back)).fails("has a journal already");
    let moved = check(on_postgres(coordinator(&cluster, &there)), &there, 2);
    cluster.command(["tenant", "add", "bob"]).env("SHUFFLEBOX_URL", moved.url()).ok();

    action("backup", &there).fails("give --journal");
    on_postgres(action("backup", &there)).ok();
    action("restore", &back).ok();
    check(coordinator(&cluster, &back), &back, 3);
}
