//! A job's output folder: replacing it, and reading it as another job's input.

mod full_disk;
mod interrupted;
mod partitions;

use std::fs;

use serde_json::{Value, json};
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_tests::*;

pub use self::interrupted::{by_day, days};
pub use self::partitions::{BY_PARTITION, partitions};

#[test]
fn the_manifest_gives_each_outputs_format_and_columns() {
    let scratch = Scratch::new();
    scratch.write("input/log", "mon\terror\tdisk\n");
    by_day(&scratch).ok();
    scratch.run(job("wordcount"), "counts").args(["--output-format", "csv"]).ok();
    let manifest =
        |folder| -> Value { serde_json::from_slice(&fs::read(scratch.join(folder)).unwrap()).unwrap() };
    let (by_day, counts) = (manifest("out/_SUCCESS"), manifest("counts/_SUCCESS"));
    assert_eq!(
        (&counts["version"], &counts["columns"][1]),
        (&json!(2), &json!({"name": "count", "type": "int"}))
    );
    assert!(counts["format"].as_str().unwrap().starts_with("csv"), "{counts}");
    let errors = json!({"format": "jsonl", "columns": [{"name": "message", "type": "text"}]});
    assert_eq!(by_day["named_outputs"], json!({ "errors": errors }));
}

#[test]
fn an_input_with_no_files_replaces_records_only_when_asked_to() {
    let scratch = Scratch::new();
    let input = scratch.write("input/a.txt", "a b\n");
    let count = || scratch.run(job("wordcount"), "out").arg("--overwrite");
    count().ok();
    fs::remove_file(input).unwrap();
    count().fails("has no files, and the output folder out has 2 records").saying("--allow-empty-overwrite");
    assert_eq!(scratch.output("out").text(), "a\t1\nb\t1\n");
    count().arg("--allow-empty-overwrite").ok();
    count().ok();
    assert_eq!(scratch.output("out").text(), "");
}

#[test]
fn a_result_inside_its_own_input_is_read_only_when_it_is_named() {
    let scratch = Scratch::new();
    scratch.write("d/a.txt", "a\n");
    let count = |input, output| run(job("wordcount"), input, output).dir(scratch.path()).arg("--overwrite");
    count("d", "d/out1").ok();
    for input in ["d", "d/*", "."] {
        count(input, "d/out2").ok().saying("out1 is passed over");
        assert_eq!(scratch.output("d/out2").text(), "a\t1\n", "{input}");
    }
    for input in ["d/out1", "d/out1*", "d/*1/part-*"] {
        count(input, "twice").ok();
        assert_eq!(scratch.output("twice").text(), "1\t1\na\t1\n", "{input}");
    }
    // A result is input like any other if it has been moved, or if its job's glob could never have matched it.
    fs::create_dir(scratch.join("results")).unwrap();
    fs::rename(scratch.join("d/out2"), scratch.join("results/out2")).unwrap();
    scratch.write("results/b.log", "b\n");
    count("results/*.log", "results/b").ok();
    count("results", "all").ok();
    assert_eq!(scratch.output("all").text(), "1\t2\na\t1\nb\t2\n");
    count("d/a.txt", "days/1").ok();
    count("d/a.txt", "days/2").ok();
    count("days", "week").ok();
    assert_eq!(scratch.output("week").text(), "1\t2\na\t2\n");
    count("days", "days/2").fails("holds an input of this job");
}

#[test]
fn the_output_of_a_job_that_waits_or_has_failed_is_no_input() {
    let mut cluster = Cluster::start(0);
    cluster.write("in", "1\nx\n");
    cluster.write("days/1/a", "a\n");
    let refused = |cluster: &Cluster| {
        for input in ["days", "days/2", "days/*"] {
            cluster.submit(job("wordcount"), input, "week").fails("days/2 is unfinished");
        }
    };
    // Its second stage's input is kept for replay.
    let failing =
        cluster.submit(job("excess"), "in", "days/2").args(["-p", "mode=second-stage-fails", "--detach"]);
    let id = failing.ok().line();
    refused(&cluster);
    cluster.add_worker(|worker| worker);
    assert_eq!(cluster.wait(&id).state, JobState::Failed);
    refused(&cluster);
    cluster.command(["fs", "cat", "days/2"]).fails("days/2 is unfinished");
    cluster.command(["fs", "get", "days"]).arg(cluster.scratch.join("copy")).fails("days/2 is unfinished");
}

#[test]
fn fs_get_and_cat_follow_the_manifest() {
    let cluster = Cluster::start(1);
    let (copy, home) = (cluster.scratch.join("copy"), cluster.coordinator.data_dir().join("homes/default"));
    let get = || cluster.command(["fs", "get", "out"]).arg(&copy);
    let cat = |path| cluster.command(["fs", "cat", path]);
    let by_day = |log| {
        cluster.write("log", log);
        cluster.submit(job("model"), "log", "out").args(["-p", "mode=outputs", "--overwrite"]).ok();
    };
    by_day("mon\terror\tdisk\ntue\tinfo\tfine\n");
    assert_eq!(cat("out").ok().stdout, "disk\nfine\nmon\t1\ntue\t1\n");
    assert_eq!(cat("out/errors").ok().stdout, "{\"message\":\"disk\"}\n");
    get().ok();
    // As a download that was interrupted leaves it.
    fs::create_dir(copy.join("_staging-job-0000000000000000")).unwrap();
    fs::rename(copy.join("_SUCCESS"), copy.join("_staging-job-0000000000000000/_SUCCESS")).unwrap();
    by_day("wed\tinfo\tcalm\n");
    get().ok();
    assert_eq!(files_under(&copy), ["_SUCCESS", "day=wed/part-r-00000", "part-r-00000"]);
    assert!(!copy.join("errors").exists());

    let part = home.join("out/day=wed/part-r-00000");
    fs::write(&part, "palm\n").unwrap();
    cat("out").fails("does not match the checksum");
    get().fails("does not match the checksum");
    run(job("wordcount"), &copy, cluster.scratch.join("counts")).fails("copy is unfinished");
    fs::remove_file(&part).unwrap();
    cat("out").fails("day=wed/part-r-00000 is missing");
    get().fails("day=wed/part-r-00000 is missing");

    cluster.write("words", "a b c d e f\n");
    cluster.submit(job("wordcount"), "words", "csv").args(["--output-format", "csv", "--reducers", "3"]).ok();
    let printed = cat("csv").ok().stdout;
    assert_eq!((printed.lines().count(), printed.rfind("word,count")), (7, Some(0)), "{printed}");
}

#[test]
fn an_idempotency_key_attaches_only_to_the_same_job_with_its_output_in_place() {
    let cluster = Cluster::start(1);
    cluster.write("in", "a\n");
    cluster.write("other", "b\n");
    let keyed =
        |name, input| cluster.submit(job(name), input, "out").args(["--idempotency-key", "k", "--overwrite"]);
    let id = || keyed("wordcount", "in").json::<JobStatus>().id;
    let first = id();
    assert_eq!(keyed("wordcount", "in").args(["--label", "try=2"]).json::<JobStatus>().id, first);
    let without_overwrite = cluster.submit(job("wordcount"), "in", "out").args(["--idempotency-key", "k"]);
    without_overwrite.ok().saying("attached");
    keyed("sort", "in").fails("spec differs in component");
    keyed("wordcount", "other").fails("spec differs in input");
    keyed("wordcount", "in").args(["--param", "a=b"]).fails("spec differs in params");

    let mut ids = vec![first];
    let losses = [
        cluster.command(["fs", "rm", "-r", "out"]),
        cluster.command(["fs", "rm", "out/part-r-00000"]),
        cluster.submit(job("wordcount"), "other", "out").arg("--overwrite"),
    ];
    for loss in losses {
        loss.ok();
        let again = id();
        assert!(!ids.contains(&again));
        assert_eq!((id(), cluster.output("out").text()), (again, "a\t1\n".into()));
        ids.push(again);
    }
}
