//! A job's page and the cluster's say what is so.

use shufflebox_tests::handmade::{Handmade, call};
use shufflebox_tests::*;

use super::{Web, run_job};

const TIME: &str = ".tiles .card:nth-child(1) b";
const INPUT: &str = ".tiles .card:nth-child(2)";
const OUTPUT: &str = ".tiles .card:nth-child(4)";

#[test]
fn a_job_shows_only_the_output_that_is_still_its_own() {
    let cluster = Cluster::start(1);
    cluster.write("old", "old words here\n");
    cluster.write("new", "new\n");
    let submit = |input| cluster.submit(job("wordcount"), input, "out").args(["--reducers", "2"]);
    let first = run_job(&cluster, submit("old"));
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    web.see_job(&first, "succeeded");
    web.sees("#output .files", "part-r-00001");

    // The page is still open on the old files, and must not hand out the new ones in their name.
    let second = run_job(&cluster, submit("new").arg("--overwrite"));
    web.eval("document.querySelector('#output .files button')?.click()");
    web.sees("#output .warning", &format!("The folder now holds the output of {second}"));
    assert_eq!(web.count("#output .files, #output .preview"), 0);
    assert!(!web.folder.join("part-r-00000").exists());

    web.click("#output .warning a");
    web.sees("#output .preview", "new\t1");
    for (remove, notice) in [(&["out/part-r-00000"][..], "Incomplete"), (&["--recursive", "out"], "Removed")]
    {
        cluster.command(["fs", "rm"]).args(remove).ok();
        web.navigate("refresh");
        web.sees("#output .warning", notice);
    }

    submit("old").arg("--plan").ok();
    web.click("nav [href='#/jobs']");
    web.sees("tbody .badge", "planned");
    web.click("tbody a");
    web.sees("h1 + .badge", "planned");
    web.sees("#stages", "Would run 1 map task, 2 reduce tasks.");
    web.sees("#logs", "No task logged anything.");
    assert_eq!(web.count("#output, .tiles, .notice.failed"), 0);
    web.photograph("plan");
}

#[test]
fn a_job_is_followed_from_its_compiling_to_its_cancellation_in_the_slow_reducer() {
    let mut cluster = Cluster::builder().workers(0).config("[scheduling]\nworker_timeout = '10m'").start();
    cluster.add_worker(|command| command.args(["--cores", "2"])).freeze();
    cluster.write("in", "a\n");
    // Every reducer writes a record, and the one that gets the only key never ends.
    let hang = "(call $read_groups (i32.const 64)) (if (i32.load8_u (i32.const 64)) (then (loop (br 0))))";
    let job = Handmade::mapping(format!("(call $read_all) (call $emit_one) {}", call("$log", &[512, 6])))
        .reducing(format!("(call $emit_one) {hang}"))
        .with(r#"(data (i32.const 512) "mapped")"#)
        .save(&cluster.scratch, "hangs");
    let flags = ["--reducers", "3", "--limit", "stall_time=10m", "--no-speculation", "--detach"];
    let id = cluster.submit(job, "in", "out").args(flags).ok().line();
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    web.see_job(&id, "compiling");
    web.sees("#logs", "No logs yet");
    let time = web.text(TIME);
    wait_until("the time to move while the status does not", || web.text(TIME) != time);

    cluster.workers[0].thaw();
    web.sees("#logs pre", "mapped");
    web.sees(OUTPUT, "2 records, not yet published");
    web.sees("#slowest-tasks", "still running");
    web.click("button.danger");
    web.confirm();
    web.sees("main .badge", "cancelled");
    web.sees(OUTPUT, "None\nnothing was published");
    web.sees("#counters", "output records, discarded");
    assert_eq!(web.count("#output"), 0);
}

#[test]
fn figures_count_the_input_once_and_name_the_hot_reducer_and_the_skipped_records() {
    let cluster = Cluster::start(1);
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    let flows = std::fs::read_to_string(root().join("tests/cases/flow-rank/input/flows.tsv")).unwrap();
    cluster.write("flows", &flows);
    web.see_job(&run_job(&cluster, cluster.submit(job("flow-rank"), "flows", "ranked")), "succeeded");
    web.sees("#counters", "intermediate bytes");
    web.sees(INPUT, &format!("{:.1} KiB\n{} records", flows.len() as f64 / 1024.0, flows.lines().count()));

    cluster.write("bad", flows + "not a flow\n");
    let skipping =
        cluster.submit(job("flow-sum"), "bad", "sums").args(["--skip-bad-records", "1", "--first", "1000"]);
    web.see_job(&run_job(&cluster, skipping), "succeeded");
    web.sees(".notice.trial", "at most 1,000 records");
    web.sees(".notice.skipped", "1 bad record. They are listed under _skipped/");
    web.sees("#output .files [aria-current=true]", "part-r-00000");

    cluster.write("hot", "key\n");
    let long_path = format!("results/{}", "an_output_folder_with_a_long_name".repeat(6));
    let id = run_job(&cluster, cluster.submit(job("wordcount"), "hot", &long_path).args(["--reducers", "5"]));
    web.see_job(&id, "succeeded");
    let attempts = block_on(cluster.client().attempts(id.parse().unwrap())).unwrap();
    let hot = attempts.iter().rfind(|attempt| attempt.input_records > 0).unwrap().task;
    web.sees("#partition-sizes small", &format!("5 reducers · {hot} read"));
    web.sees("#partition-sizes small", "100% of the shuffle. At least half of the reducers read nothing");
    web.sees("#slowest-tasks", "s0-reduce-");
    web.sees("#output .preview", "key\t1");
    web.photograph("skew");
    web.press_enter("#partition-sizes a");
    web.sees("#logs:focus", &format!("{hot} logged nothing."));

    web.resize(390, 720);
    web.eval("scrollTo(0, document.querySelector('#output .files').offsetTop - 100)");
    web.assert_in_sight("#output .files button");
}

#[test]
fn the_cluster_page_counts_queued_jobs_and_remembers_workers_that_are_gone() {
    let mut cluster = Cluster::builder().workers(0).config("[scheduling]\nworker_timeout = '5s'").start();
    let ann = cluster.add_tenant("ann");
    let waiting = crate::api::waiting_job(&cluster, &ann, "out");
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    web.click("nav [href='#/cluster']");
    web.sees("#tenants tbody tr", "0 running\n1 queued");
    cluster.command(["cancel", &waiting]).ok();

    let [lost, leaving] = [(); 2].map(|()| cluster.add_worker(|command| command).url().to_owned());
    web.sees("#workers", "seccomp");
    cluster.workers[0].kill();
    web.sees("#departed-workers", &format!("{lost}/\n\tlost"));
    web.sees(".tiles", "1 ready, 1 lost");
    web.photograph("cluster");
    cluster.workers[1].terminate();
    web.sees("#departed-workers", &format!("{leaving}/\n\tleft"));
    web.sees("#workers", "No worker is connected.");
}
