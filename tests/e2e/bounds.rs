//! What keeps one tenant's jobs from using up what all share, or from reading what is no longer theirs.

use std::fs;

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::spec::Limit;
use shufflebox_tests::handmade::Handmade;
use shufflebox_tests::*;

use crate::outputs::{by_day, days};

/// A cluster with the mount `lake`, and the token of a tenant who may read its folder `books`.
fn with_lake(workers: usize, lake: &Scratch) -> (Cluster, String) {
    let cluster = Cluster::start(workers);
    let token = cluster.add_tenant("ann");
    cluster.command(["store", "add", "lake", &format!("file://{}", lake.path().display())]).ok();
    cluster.command(["tenant", "grant", "ann", "lake/books"]).ok();
    (cluster, token)
}

#[test]
fn a_grant_that_is_taken_back_ends_jobs_and_replays() {
    let lake = Scratch::new();
    lake.write("books/a.txt", "a secret\n");
    let (mut cluster, ann) = with_lake(1, &lake);
    let books = format!("file://{}/books", lake.path().display());
    let count = |cluster: &Cluster, output| {
        let submit = cluster.command_as(&ann, ["submit", "--input", &books, "--output", output, "--detach"]);
        submit.arg(job("wordcount")).ok().line()
    };
    let finished = count(&cluster, "first");
    assert_eq!(cluster.wait(&finished).state, JobState::Succeeded);
    cluster.command_as(&ann, ["replay", &finished, "s0-map-0"]).ok();
    cluster.workers[0].terminate();
    let waiting = count(&cluster, "second");

    cluster.command(["tenant", "ungrant", "ann", "lake/books"]).ok();
    let failure = cluster.wait(&waiting).failure.unwrap();
    assert!(failure.message.contains(&format!("no grant to read {books:?}")), "{failure}");
    cluster.add_worker(|worker| worker);
    cluster.command_as(&ann, ["replay", &finished, "s0-map-0"]).fails("no grant to read");
}

/// Whether a thread of one of the worker's runners has a core or waits for one, as a guest in a loop always does.
fn is_busy(worker: &Server) -> bool {
    let threads = worker.runners().into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
    let mut states = threads.flatten().flatten().flat_map(|it| fs::read_to_string(it.path().join("stat")));
    states.any(|state| state.contains(") R"))
}

#[test]
fn a_grant_that_is_taken_back_stops_a_running_attempt() {
    let lake = Scratch::new();
    lake.write("books/a.txt", "a secret\n");
    let (cluster, ann) = with_lake(1, &lake);
    let endless = Handmade::mapping("(call $read_all) (loop (br 0))").save(&cluster.scratch, "endless");
    let books = format!("file://{}/books", lake.path().display());
    let submit = cluster.command_as(&ann, ["submit", "--input", &books, "--output", "out", "--detach"]);
    let id = submit.args(["--limit", "stall_time=1h"]).arg(endless).ok().line();
    let maps = || {
        let attempts = block_on(cluster.client().attempts(id.parse().unwrap())).unwrap();
        Vec::from_iter(attempts.into_iter().filter(|it| it.task.phase == Phase::Map).map(|it| it.state))
    };
    wait_until("the map to run", || maps() == [AttemptState::Running] && is_busy(&cluster.workers[0]));

    cluster.command(["tenant", "ungrant", "ann", "lake/books"]).ok();
    let failure = cluster.wait(&id).failure.unwrap();
    assert!(failure.message.contains(&format!("no grant to read {books:?}")), "{failure}");
    assert_eq!(maps(), [AttemptState::Stopped]);
    wait_until("the guest to stop", || !is_busy(&cluster.workers[0]));
}

#[test]
fn a_write_that_a_served_home_has_no_quota_for_fails_as_a_limit() {
    let mut cluster = Cluster::start(0);
    let ann = cluster.add_tenant("ann");
    let lines = cluster.scratch.write("lines", "123456789\n".repeat(10_000));
    let quota = fs::metadata(job("sort")).unwrap().len() + 250_000;
    cluster.command(["tenant", "set", "ann", "--max-stored-bytes", &quota.to_string()]).ok();
    let put = |name| cluster.command_as(&ann, ["fs", "put"]).arg(&lines).arg(name).ok();
    put("in");
    let submit = cluster.command_as(&ann, ["submit", "--input", "in", "--output", "out", "--detach"]);
    let id = submit.arg(job("sort")).ok().line();
    // The scheduler does not hear of an upload, so only the home can refuse the output.
    put("stored-meanwhile");

    cluster.add_worker(|worker| worker);
    let failure = cluster.wait(&id).failure.unwrap();
    assert!(failure.message.contains("the tenant may store"), "{failure}");
    assert_eq!(failure.kind, FailureKind::Limit { limit: Limit::OutputBytes });
}

#[test]
fn a_quota_counts_data_between_stages_and_named_outputs_across_tasks() {
    let lake = Scratch::new();
    let numbers: String = (0..100_000).map(|_| "1234567\n").collect();
    lake.write("books/numbers", numbers);
    lake.write("books/line", "a line\n");
    let (cluster, ann) = with_lake(2, &lake);
    let quota =
        ["model", "excess"].map(|name| fs::metadata(job(name)).unwrap().len()).iter().sum::<u64>() + 300_000;
    cluster
        .command(["tenant", "set", "ann", "--home", "lake/ann", "--max-stored-bytes", &quota.to_string()])
        .ok();
    let submit = |name, input, mode| {
        let input = format!("file://{}/books/{input}", lake.path().display());
        let flags = ["--output", "out", "--compress", "gzip", "--split-size", "64KiB", "--param", mode];
        cluster.command_as(&ann, ["submit", "--input", &input]).args(flags).arg(job(name))
    };
    submit("excess", "line", "mode=named-flood").fails("max_stored_bytes");
    // No task writes as much as the quota leaves, and the output would take a few kilobytes.
    submit("model", "numbers", "mode=ranges").fails("max_stored_bytes");
    wait_until("the data to go", || files_under(lake.join("ann")).is_empty());
}

#[test]
fn too_many_tiny_splits_or_output_files_are_refused() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a\n".repeat(450_000));
    scratch.run(job("wordcount"), "out").args(["--split-size", "1"]).fails("raise --split-size");

    scratch.write("input/a.txt", days(30, "message"));
    by_day(&scratch).args(["--reducers", "3", "--limit", "output_files=29"]).fails("--limit output_files=N");
    by_day(&scratch).args(["--reducers", "3", "--limit", "output_files=30"]).ok();
}

/// The bytes of journal and of memory that waiting jobs take for each file of their input.
fn cost_of_waiting_jobs(jobs: u64, files: u64) -> (u64, u64) {
    let cluster = Cluster::start(0);
    let data_dir = cluster.coordinator.data_dir();
    fs::create_dir(data_dir.join("homes/default/logs")).unwrap();
    for file in 0..files {
        fs::write(
            data_dir.join(format!("homes/default/logs/events-{file:06}.log")),
            "x".repeat(file as usize % 99),
        )
        .unwrap();
    }
    let journal = || -> u64 {
        let sizes =
            files_under(data_dir.join("journal")).into_iter().map(|name| data_dir.join("journal").join(name));
        sizes.map(|file| fs::metadata(file).map_or(0, |file| file.len())).sum()
    };
    let before = journal();
    for number in 0..jobs {
        cluster.submit(job("wordcount"), "logs", &format!("out-{number}")).arg("--detach").ok();
    }
    (journal().saturating_sub(before), cluster.coordinator.peak_memory())
}

#[test]
fn a_waiting_job_takes_little_journal_for_each_of_its_files() {
    let (journal, _) = cost_of_waiting_jobs(8, 5000);
    assert!(journal < 8 * 5000 * 66, "{journal}");
}

#[test]
#[ignore = "stress: lists 3 million files"]
fn sixty_waiting_jobs_over_50000_files_take_under_200_mb() {
    let (journal, memory) = cost_of_waiting_jobs(60, 50_000);
    println!("journal {journal}, memory {memory}");
    assert!(journal < 200_000_000 && memory < 200_000_000);
}

#[test]
fn accepted_jobs_get_the_room_that_overwriting_removing_or_a_higher_quota_makes() {
    let mut cluster = Cluster::start(1);
    let ann = cluster.add_tenant("ann");
    let as_ann = |cluster: &Cluster, args: &[&str]| cluster.command_as(&ann, args);
    let lines = cluster.scratch.write("lines", "123456789\n".repeat(10_000));
    let size = 100_000;
    let quota = |outputs: u64| {
        (fs::metadata(job("sort")).unwrap().len() + size + outputs * size + size / 2).to_string()
    };
    let sort = |cluster: &Cluster, output| {
        let submit =
            as_ann(cluster, &["submit", "--input", "in", "--output", output, "--overwrite", "--detach"]);
        submit.arg(job("sort")).ok().line()
    };
    let finish = |cluster: &mut Cluster, ids: &[String]| {
        cluster.add_worker(|worker| worker);
        ids.iter().for_each(|id| assert_eq!(cluster.wait(id).failure, None));
        cluster.workers.last_mut().unwrap().terminate();
    };
    cluster.workers[0].terminate();
    cluster
        .command(["tenant", "set", "ann", "--max-running-jobs", "1", "--max-stored-bytes", &quota(0)])
        .ok();
    as_ann(&cluster, &["fs", "put"]).arg(lines).arg("in").ok();

    let ids = ["a", "b"].map(|output| sort(&cluster, output));
    cluster.command(["tenant", "set", "ann", "--max-stored-bytes", &quota(3)]).ok();
    finish(&mut cluster, &ids);
    let ids = ["a", "b"].map(|output| sort(&cluster, output));
    finish(&mut cluster, &ids);
    let ids = ["c", "d"].map(|output| sort(&cluster, output));
    as_ann(&cluster, &["fs", "rm", "-r", "a"]).ok();
    finish(&mut cluster, &ids);
}

#[test]
fn a_job_is_held_to_the_quota_and_the_usage_as_they_are_after_a_change_or_a_restart() {
    let lake = Scratch::new();
    lake.write("ann/in", "123456789\n".repeat(10_000));
    let (mut cluster, ann) = with_lake(0, &lake);
    cluster.command(["tenant", "set", "ann", "--home", "lake/ann"]).ok();
    let sort = |cluster: &Cluster, output| {
        let submit = cluster.command_as(&ann, ["submit", "--input", "in", "--output", output, "--detach"]);
        submit.arg(job("sort")).ok().line()
    };
    let allow = |cluster: &Cluster, bytes: u64| {
        let quota = (fs::metadata(job("sort")).unwrap().len() + 100_000 + bytes).to_string();
        cluster.command(["tenant", "set", "ann", "--max-stored-bytes", &quota]).ok();
    };
    let expect_refusal = |cluster: &mut Cluster, id: &str| {
        cluster.add_worker(|worker| worker);
        cluster.command_as(&ann, ["wait", id]).fails("max_stored_bytes");
        let worker = cluster.workers.last_mut().unwrap();
        worker.terminate();
        worker.wait_for_exit();
    };
    let first = sort(&cluster, "first");
    allow(&cluster, 50_000);
    expect_refusal(&mut cluster, &first);

    allow(&cluster, 150_000);
    let second = sort(&cluster, "second");
    lake.write("ann/stored-meanwhile", vec![0; 100_000]);
    cluster.coordinator.restart();
    expect_refusal(&mut cluster, &second);

    // A quota that is lifted stays so, for an idle tenant and across a restart.
    let lift = |cluster: &Cluster| cluster.command(["tenant", "set", "ann", "--no-max-stored-bytes"]).ok();
    allow(&cluster, 150_000);
    let third = sort(&cluster, "third");
    lift(&cluster);
    cluster.coordinator.restart();
    cluster.add_worker(|worker| worker);
    assert_eq!(cluster.wait(&third).failure, None);
    allow(&cluster, 250_000);
    assert!(cluster.wait(&sort(&cluster, "fourth")).failure.is_some());
    lift(&cluster);
    assert_eq!(cluster.wait(&sort(&cluster, "fifth")).failure, None);
}
