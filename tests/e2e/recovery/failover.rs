//! Coordinators that share a journal in PostgreSQL, while the leader or the database fails.

mod link;
mod set_up;

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::ids::Phase;
use shufflebox_tests::*;

use self::link::Link;
use super::Table;

/// Two coordinators and two workers, with default settings.
fn table(database: &PostgresServer) -> Table {
    Table::on(Cluster::builder().journal(database.url()).standbys(1).workers(2).shared_cache().start())
}

fn get(server: &Server, cluster: &Cluster, path: &str) -> Reply {
    cluster.client().http().get(format!("{}{path}", server.url())).ask()
}

/// Waits until the first coordinator points to the second.
fn wait_for_first_to_stand_by(cluster: &Cluster) {
    wait_until("the old leader to stand by", || {
        let reply = get(&cluster.coordinator, cluster, "/leader");
        reply.status == 503
            && reply.headers.get("shufflebox-leader").is_some_and(|it| it == cluster.standbys[0].url())
    });
}

#[test]
fn a_standby_points_to_the_leader_and_takes_over_when_that_is_stopped() {
    let database = PostgresServer::start();
    let mut cluster = Cluster::builder().journal(database.url()).standbys(1).start();
    let (leader, standby) = (&cluster.coordinator, &cluster.standbys[0]);
    assert_eq!([leader, standby].map(|it| get(it, &cluster, "/healthz").status), [200, 200]);
    assert_eq!([leader, standby].map(|it| get(it, &cluster, "/leader").status), [200, 503]);
    let redirect = get(standby, &cluster, "/v1/jobs?limit=1");
    redirect.refused(307, "stands by");
    assert_eq!(redirect.headers["location"], format!("{}/v1/jobs?limit=1", leader.url()));

    // A command that knows only of the standby finds the leader, even for an upload in chunks.
    let large = cluster.scratch.write("large", "a b a\n".repeat(500_000));
    cluster.command(["fs", "put"]).arg(large).arg("in").env("SHUFFLEBOX_URL", standby.url()).ok();
    let token = cluster.add_tenant("ann");

    cluster.coordinator.terminate();
    cluster.coordinator.wait_for_exit().exited_with(0);
    assert_ne!(database.sql("SELECT leader FROM shufflebox_lease"), format!("{}/", cluster.url()));
    cluster.submit(job("wordcount"), "in", "out").ok();
    assert_eq!(cluster.output("out").sorted_lines(), ["a\t1000000", "b\t500000"]);
    cluster.command_as(&token, ["account"]).ok();
    assert!(cluster.command(["audit"]).ok().stdout.contains("tenant added"));

    cluster.standbys[0].kill();
    cluster.command(["jobs"]).fails("cannot reach a coordinator that leads");
}

#[test]
fn a_job_and_its_attempts_outlive_a_leader_that_is_killed() {
    let database = PostgresServer::start();
    let mut table = table(&database);
    let mut throw = table.throw();
    table.running_attempt(&throw, (0, Phase::Map));
    table.cluster.coordinator.kill();
    table.check(&mut throw);
    let attempts = table.attempts(&throw);
    assert!(attempts.iter().all(|it| it.state == AttemptState::Won || it.state == AttemptState::Stopped));

    table.cluster.coordinator.restart();
    wait_for_first_to_stand_by(&table.cluster);
    table.check_workers_are_clean();
}

#[test]
fn a_leader_that_wakes_in_the_middle_of_a_commit_changes_nothing() {
    let database = PostgresServer::start();
    let mut table = table(&database);
    let count = |table: &Table, input: &str, reducers: &str| {
        table.cluster.submit(job("wordcount"), input, "parts").args(["--overwrite", "--reducers", reducers])
    };
    table.cluster.write("later", "the later job's words\n");
    let folder = table.on_disk("parts");
    let mut submit = wait_for("a freeze in the middle of a commit", || {
        count(&table, "input", "40").ok();
        let mut submit = count(&table, "input", "5").spawn();
        // Publishing takes milliseconds, so there is no time to sleep.
        while folder.join("_SUCCESS").exists() && submit.is_running() {
            std::thread::yield_now();
        }
        table.cluster.coordinator.freeze();
        if folder.join("part-r-00039").exists() && !folder.join("_SUCCESS").exists() {
            return Some(submit);
        }
        table.cluster.coordinator.thaw();
        submit.wait().exited_with(0);
        None
    });
    submit.wait().exited_with(0);
    assert_eq!(Output::read(&folder).sorted_lines(), ["a\t4006", "line\t4006"]);

    // The later job writes the very files that the frozen leader was about to remove.
    count(&table, "later", "40").ok();
    let is_clean =
        || database.sql("SELECT count(*) FROM shufflebox_journal WHERE position('swept' IN value) > 0");
    let jobs = block_on(table.client.jobs(None, None, 1000)).unwrap();
    wait_until("all jobs to be cleaned up", || is_clean() == jobs.len().to_string());
    let snapshot = || {
        let files =
            files_under(&folder).into_iter().map(|name| (fs::read(folder.join(&name)).unwrap(), name));
        let digest = "SELECT md5(string_agg(key || value, '' ORDER BY key)) FROM shufflebox_journal";
        (Vec::from_iter(files), database.sql(digest))
    };
    let before = snapshot();
    table.cluster.coordinator.thaw();
    wait_for_first_to_stand_by(&table.cluster);
    assert!(snapshot() == before, "the old leader has changed the output or the journal");
    assert!(jobs.iter().all(|job| job.state == JobState::Succeeded));
}

#[test]
fn a_leader_that_is_cut_off_acknowledges_nothing_and_its_late_writes_are_refused() {
    let database = PostgresServer::start();
    let link = Link::to(database.address());
    let through_link = database.url().replace(&database.address().to_string(), &link.address.to_string());
    let mut cluster = Cluster::builder().journal(through_link).workers(2).shared_cache().start();
    cluster.add_standby(|standby| standby.args(["--journal", &database.url()]));
    let mut table = Table::on(cluster);
    let mut throw = table.throw();
    table.running_attempt(&throw, (0, Phase::Map));

    link.hold();
    let (cluster, tenant) = (&table.cluster, serde_json::json!({"name": "ann"}));
    cluster.request(&cluster.admin_token, "POST /v1/tenants").json(&tenant).ask().refused(503, "lead");
    // The workers know only the old leader, which must learn who has taken over.
    wait_until("the standby to lead", || get(&cluster.standbys[0], cluster, "/leader").status == 200);
    link.release();
    wait_for_first_to_stand_by(cluster);
    table.check(&mut throw);
    assert_eq!(database.sql("SELECT count(*) FROM shufflebox_journal WHERE key = 'tenants/ann'"), "0");
}

#[test]
fn nothing_is_acknowledged_while_the_database_is_away_and_all_resumes() {
    let mut database = PostgresServer::start();
    let mut table = table(&database);
    // A short outage ends no term, and loses nothing that was acknowledged.
    let token = table.cluster.add_tenant("ann");
    database.restart();
    assert_eq!(database.sql("SELECT count(*) FROM shufflebox_journal WHERE key = 'tenants/ann'"), "1");

    let mut throw = table.throw();
    table.running_attempt(&throw, (0, Phase::Map));
    database.crash();
    let (cluster, tenant) = (&table.cluster, serde_json::json!({"name": "bob"}));
    cluster.request(&cluster.admin_token, "POST /v1/tenants").json(&tenant).ask().refused(503, "lead");
    assert_eq!(
        [&cluster.coordinator, &cluster.standbys[0]].map(|it| get(it, cluster, "/leader").status),
        [503; 2]
    );
    let mut later = table.submit("later").spawn();
    database.restart();
    table.check(&mut throw);
    later.wait().exited_with(0);
    table.cluster.command_as(&token, ["account"]).ok();
    table.cluster.add_tenant("bob");
}

#[test]
fn a_tenant_keeps_its_files_if_its_removal_never_reaches_the_database() {
    let mut database = PostgresServer::start();
    let cluster = Cluster::builder().journal(database.url()).workers(0).start();
    let token = cluster.add_tenant("ann");
    cluster.command_as(&token, ["fs", "put"]).arg(cluster.scratch.write("a", "kept")).arg("a").ok();
    database.crash();
    cluster.request(&cluster.admin_token, "DELETE /v1/tenants/ann").ask().refused(503, "lead");
    database.restart();
    assert_eq!(cluster.command_as(&token, ["fs", "cat", "a"]).ok().stdout.trim(), "kept");
}

#[test]
fn an_upload_starts_again_and_a_download_ends_when_the_leader_freezes() {
    let database = PostgresServer::start();
    let mut cluster = Cluster::builder().journal(database.url()).standbys(1).workers(0).start();
    let (large, home) = (cluster.scratch.join("large"), cluster.coordinator.data_dir().join("homes/default"));
    for (file, size) in [(&large, 200 << 20), (&home.join("endless"), 1 << 40)] {
        fs::File::create(file).unwrap().set_len(size).unwrap();
    }
    let cat = cluster.command(["fs", "cat", "endless"]);
    let mut download =
        cat.under(["bash", "-o", "pipefail", "-c", r#""$@" | (head -c 1 | wc -c; wc -c)"#, "-"]).spawn();
    wait_until("the download to begin", || !download.stdout().is_empty());
    let mut upload = cluster.command(["fs", "put"]).arg(&large).arg("large").spawn();
    wait_until("the upload to begin", || files_under(&home).len() > 1);
    cluster.coordinator.freeze();
    download.wait().exited_with(1).saying("leads in its place");
    upload.wait().exited_with(0);
    assert_eq!(home.join("large").metadata().unwrap().len(), 200 << 20);
}

#[test]
#[ignore = "stress: 40 jobs under random failovers"]
fn forty_random_rounds_of_failovers_and_database_restarts() {
    let mut database = PostgresServer::start();
    let mut table = table(&database);
    for round in 0..40 {
        eprintln!("round {round}");
        let random = &mut fastrand::Rng::with_seed(round);
        let mut throw = table.throw();
        for _ in 0..2 {
            sleep(Duration::from_millis(random.u64(..300)));
            random_fault(&mut table.cluster, &mut database, random);
        }
        table.check(&mut throw);
        table.check_workers_are_clean();
    }
}

fn random_fault(cluster: &mut Cluster, database: &mut PostgresServer, random: &mut fastrand::Rng) {
    // Mostly short, and sometimes past the lease.
    let outage = Duration::from_secs(11).mul_f64(random.f64().powi(2));
    match random.u8(..6) {
        0 => cluster.leader().restart(),
        1 => {
            let leader = cluster.leader();
            leader.freeze();
            sleep(outage);
            leader.thaw();
        }
        2 | 3 => {
            let leader = cluster.leader();
            leader.terminate();
            leader.wait_for_exit().exited_with(0);
            leader.restart();
        }
        4 => {
            database.crash();
            sleep(outage);
            database.restart();
        }
        _ => cluster.workers[random.usize(..2)].restart(),
    }
}
