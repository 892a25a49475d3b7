//! Incremental runs on a cluster: its faults, its tenants and their quotas.

use std::fs;

use shufflebox_protocol::api::{JobState, JobStatus, UsageRecord};
use shufflebox_storage::path::KEPT_FOLDER;
use shufflebox_tests::*;

use super::{daily, day_log, reused};

#[test]
fn a_cluster_reuses_tasks_through_the_loss_of_a_worker_and_a_restart() {
    let mut cluster = Cluster::start(2);
    let sync = |cluster: &Cluster, days: std::ops::Range<u32>| {
        for day in days {
            cluster.scratch.write(format!("logs/{day}/log"), day_log(day));
        }
        let sync = cluster.command(["fs", "sync"]).arg(cluster.scratch.join("logs")).arg("logs");
        sync.env("SHUFFLEBOX_CACHE_DIR", cluster.scratch.join("cache")).ok();
    };
    let submit = |cluster: &Cluster, output| {
        cluster.submit(job("model"), "logs", output).args(daily("by-day")).args(["--reducers", "8"])
    };
    sync(&cluster, 0..60);
    submit(&cluster, "out").ok();
    sync(&cluster, 0..61);

    let id = submit(&cluster, "out").arg("--detach").ok().line();
    wait_until("a map to be restored", || reused(&cluster.status(&id)).0 > 0);
    cluster.workers[0].kill();
    cluster.coordinator.kill();
    cluster.coordinator.restart();
    let status = cluster.wait(&id);
    assert_eq!(status.state, JobState::Succeeded, "{:?}", status.failure);
    let first_stage = status.stages[0].reuse.clone().unwrap();
    assert_eq!(
        (first_stage.maps, first_stage.reducers, first_stage.reasons),
        (60, 7, vec!["1 new file".into()])
    );

    submit(&cluster, "first").ok();
    let (found, expected) = (cluster.output("out"), cluster.output("first"));
    found.assert_same_as(&expected);
    assert_eq!(found.counters, expected.counters);
    let usage: Vec<UsageRecord> = cluster.command(["usage"]).json();
    let billed = usage.iter().find(|record| record.job == status.id).unwrap().input_bytes;
    assert_eq!(billed, day_log(60).len() as u64);
}

#[test]
fn tenants_share_nothing_and_need_their_grants() {
    let lake = Scratch::new();
    lake.write("logs/1/log", day_log(1));
    let (cluster, url) = (Cluster::start(1), format!("file://{}", lake.path().display()));
    cluster.command(["store", "add", "lake", &url]).ok();
    let [ann, bob] = ["ann", "bob"].map(|name| {
        let token = cluster.add_tenant(name);
        cluster.command(["tenant", "grant", name, "lake/logs"]).ok();
        cluster.command(["tenant", "grant", name, "lake/sums", "--write"]).ok();
        token
    });
    let submit = |token: &str| {
        let paths = ["--input", &format!("{url}/logs"), "--output", &format!("{url}/sums")];
        cluster.command_as(token, ["submit"]).arg(job("model")).args(paths).args(daily("sums"))
    };
    submit(&ann).ok();
    assert_eq!(reused(&submit(&bob).json()), (0, 0, "the tenant changed".into()));
    assert_eq!(reused(&submit(&bob).json()), (1, 1, String::new()));
    cluster.command(["tenant", "ungrant", "bob", "lake/logs"]).ok();
    submit(&bob).fails("no grant to read");
}

#[test]
fn kept_data_counts_towards_the_quota() {
    let lake = Scratch::new();
    // The map's output has each line's day, and the job's output is tiny.
    lake.write("ann/logs/log", "a rather long day\ta\t1\n".repeat(10_000));
    let cluster = Cluster::start(1);
    cluster.command(["store", "add", "lake", &format!("file://{}", lake.path().display())]).ok();
    let ann = cluster.command(["tenant", "add", "ann", "--home", "lake/ann"]).ok().line();
    let stored = fs::metadata(job("model")).unwrap().len() + 220_000;
    let allow = |bytes: u64| {
        cluster.command(["tenant", "set", "ann", "--max-stored-bytes", &(stored + bytes).to_string()]).ok();
    };
    let submit = |output| {
        let paths = ["--input", "logs", "--output", output];
        cluster.command_as(&ann, ["submit"]).arg(job("model")).args(paths).args(daily("by-day"))
    };
    allow(50_000);
    submit("out").fails("max_stored_bytes");
    assert!(!lake.join("ann/out").join(KEPT_FOLDER).exists());

    allow(300_000);
    submit("out").ok();
    let account = cluster.request(&ann, "GET /v1/account").ask().json();
    assert!(account["stored_bytes"].as_u64().unwrap() > stored + 150_000, "{account}");
    // What is reused takes no more room.
    assert_eq!(reused(&submit("out").json::<JobStatus>()), (2, 2, String::new()));
    submit("other").fails("max_stored_bytes");
}
