use std::fs;

use serde_json::Value;
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_tests::{Running, Scratch, Signal, files_under, job, wait_until};

use super::{HOSTILE, assert_spelled_out, bare, on_a_terminal};

fn with_input() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "to be or\nnot to be\n");
    scratch
}

#[test]
fn a_run_ends_with_a_summary_on_stderr() {
    let scratch = with_input();
    let outcome = scratch.run(job("wordcount"), "out").ok().saying("read     2 records, 19 B");
    assert_eq!(outcome.saying("wrote    4 records").stdout, "");
    assert_eq!(scratch.run(job("wordcount"), "quiet").arg("--quiet").ok().stderr, "");
    let status: JobStatus = scratch.run(job("wordcount"), "json").args(["--workers", "3"]).json();
    assert_eq!((status.state, status.counters.output_records), (JobState::Succeeded, 4));
}

#[test]
fn bad_input_gets_one_message_and_no_output() {
    let scratch = with_input();
    scratch.write("notes.wasm", "some notes");
    scratch.write("cut.wasm", &fs::read(job("wordcount")).unwrap()[..1000]);
    scratch.write("other-world.wasm", wat::parse_str("(component)").unwrap());
    let talker = |how: &str| scratch.run(job("talker"), "out").args(["--param", &format!("then={how}")]);
    for (command, named) in [
        (scratch.run("missing.wasm", "out"), "missing.wasm"),
        (scratch.run("notes.wasm", "out"), "notes.wasm is not WebAssembly"),
        (scratch.run("cut.wasm", "out"), "not valid WebAssembly"),
        (scratch.run("other-world.wasm", "out"), "describe"),
        (scratch.run(job("wordcount"), "out").args(["--input", "nowhere"]), "nowhere"),
        (scratch.run(job("wordcount"), "out").args(["--memory", "1000GiB"]), "memory"),
        (scratch.run(job("wordcount"), "out").args(["--spec", "notes.wasm"]), "notes.wasm"),
        (talker("panic"), "a.txt:0"),
        (talker("loop").args(["--limit", "cpu_time=200ms"]), "cpu_time"),
    ] {
        let stderr = command.fails(named).stderr;
        assert_eq!(stderr.lines().filter(|line| line.starts_with("error:")).count(), 1, "{stderr}");
        assert!(!scratch.join("out").exists(), "{stderr}");
    }
}

#[test]
fn only_an_earlier_jobs_output_is_replaced_and_only_if_asked() {
    let scratch = with_input();
    scratch.write("mine/thesis.txt", "years of work");
    scratch.run(job("wordcount"), "mine").fails("mine");
    scratch.run(job("wordcount"), "mine").arg("--overwrite").fails("mine");
    assert_eq!(files_under(scratch.join("mine")), ["thesis.txt"]);

    scratch.run(job("wordcount"), "out").args(["--reducers", "3"]).ok();
    scratch.run(job("sort"), "out").fails("--overwrite");
    scratch.run(job("talker"), "out").args(["--overwrite", "--param", "then=panic"]).fails("a.txt:0");
    assert_eq!(scratch.output("out").files.len(), 3);
    scratch.run(job("sort"), "out").arg("--overwrite").ok();
    assert_eq!(scratch.output("out").text(), "not to be\nto be or\n");
}

#[test]
fn an_empty_folder_is_a_warning_unless_input_is_required() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("input")).unwrap();
    scratch.run(job("wordcount"), "out").arg("--require-input").fails("input");
    scratch.run(job("wordcount"), "out").ok().saying("warning:");
    assert_eq!(scratch.output("out").text(), "");
}

#[test]
fn a_plan_shows_stages_splits_and_reducers_and_runs_nothing() {
    let scratch = with_input();
    let plan = scratch.run(job("flow-rank"), "out").args(["--plan", "--split-size", "10", "--reducers", "3"]);
    let text = plan.ok().stdout;
    for line in ["s0-map-0  input/a.txt:0+10", "s0-map-1  input/a.txt:10+9", "range partitioner, 3 reducers"]
    {
        assert!(text.contains(line), "{text}");
    }
    assert_eq!(plan.json::<Value>()["splits"].as_array().unwrap().len(), 2);
    assert!(!scratch.join("out").exists());
}

#[test]
fn flags_beat_a_spec_file() {
    let scratch = with_input();
    let spec = "\u{feff}input = ['input']\r\noutput = 'out'\r\nmemory = '64MiB'\r\nstart_time = 2026-01-02T03:04:05Z\r\n";
    scratch.write("spec.toml", format!("{spec}[params]\r\npattern = 'or'\r\n"));
    let grep = bare().dir(scratch.path()).arg("run").arg(job("grep")).args(["--spec", "spec.toml"]);
    grep.ok();
    grep.clone().args(["--output", "other", "--param", "pattern=not"]).ok();
    assert_eq!([scratch.output("out").text(), scratch.output("other").text()], ["to be or\n", "not to be\n"]);
    scratch.write("spec.toml", format!("{spec}reducer = 3"));
    grep.fails("unknown field `reducer`");
}

/// Returns once its output is staged.
fn endless_run(scratch: &Scratch) -> Running {
    let command = scratch.run(job("talker"), "out").args(["--param", "then=loop", "--scratch-dir", "tmp"]);
    // The tests themselves may be running under `nohup`.
    let running = command.under(["env", "--default-signal=HUP"]).spawn();
    wait_until("the job to start", || !files_under(scratch.join("out")).is_empty());
    running
}

#[test]
fn ctrl_c_cleans_up() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let scratch = with_input();
        let mut running = endless_run(&scratch);
        running.signal(signal);
        running.wait().exited_with(1).saying("cancelled");
        assert_eq!(files_under(scratch.path()), ["input/a.txt"]);
    }
}

#[test]
fn the_next_run_cleans_up_after_a_killed_one_but_not_after_a_live_one() {
    let scratch = with_input();
    let mut running = endless_run(&scratch);
    let next = |output| scratch.run(job("wordcount"), output).args(["--scratch-dir", "tmp"]);
    next("out").fails("out");
    next("elsewhere").ok();
    assert!(!files_under(scratch.join("tmp")).is_empty());
    running.signal(Signal::KILL);
    running.wait();
    next("out").ok();
    assert_eq!(files_under(scratch.join("out")), ["_SUCCESS", "part-r-00000"]);
    assert_eq!(files_under(scratch.join("tmp")), [""; 0]);
}

#[test]
fn a_terminal_shows_progress_by_phase() {
    let scratch = with_input();
    fs::copy(job("talker"), scratch.join("job.wasm")).unwrap();
    let arguments = "run job.wasm --input input --output out --param then=loop --limit cpu_time=1s";
    let screen = on_a_terminal(bare().dir(scratch.path()), arguments).outcome().exited_with(1).stdout;
    assert!(screen.contains("map    ") && screen.contains("0/1 tasks, 1 running"), "{screen}");
}

#[test]
fn a_guests_text_cannot_drive_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", HOSTILE);
    assert_spelled_out(&scratch.run(job("talker"), "counters").ok().stderr);
    assert_spelled_out(&scratch.run(job("talker"), "logs").args(["--logs", "--quiet"]).ok().stderr);
    let failed = scratch.run(job("talker"), "out").args(["--param", "then=panic", "--json"]).fails("a.txt:0");
    assert_spelled_out(&failed.stderr);
    assert_spelled_out(&failed.stdout);
    assert!(failed.json::<JobStatus>().failure.unwrap().message.contains(HOSTILE));
}

#[test]
fn the_web_interface_stays_until_ctrl_c() {
    let scratch = with_input();
    let mut running = scratch.run(job("wordcount"), "out").arg("--ui").spawn();
    wait_until("the job to end", || running.stderr().contains("Ctrl-C"));
    let url = running
        .stderr()
        .split_whitespace()
        .find(|word| word.starts_with("http://127.0.0.1"))
        .unwrap()
        .to_owned();
    let page = shufflebox_tests::Cmd::program("curl").args(["--noproxy", "*", "--fail", &url]).ok().stdout;
    assert!(page.contains("Shufflebox"), "{page}");
    running.signal(Signal::INT);
    running.wait().exited_with(0);
}
