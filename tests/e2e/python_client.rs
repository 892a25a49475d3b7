//! The Python client. Its tests are in `tests/python/client_*.py`, and each function here gives some of them a cluster.

use std::fs;

use shufflebox_tests::*;

/// A streaming command that prints its arguments as one line, with a NUL after each.
const ECHO: &str = r#"(module
    (import "wasi_snapshot_preview1" "args_sizes_get" (func $sizes (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func (export "_start")
        (drop (call $sizes (i32.const 8) (i32.const 4)))
        (drop (call $args (i32.const 100) (i32.const 1000)))
        (i32.store (i32.const 0) (i32.const 1000))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;

/// The Python blocks of the client's manual.
pub fn manual_examples() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/python-client.md")).unwrap();
    page.split("```").filter_map(|block| block.strip_prefix("python\n")).map(String::from).collect()
}

/// Python with the checkout's package, the binary on PATH and the jobs in `jobs/`, working in `scratch`.
fn python(scratch: &Scratch) -> Cmd {
    for name in ["wordcount", "talker", "model", "join-map"] {
        scratch.write(format!("jobs/{name}.wasm"), fs::read(job(name)).unwrap());
    }
    scratch.write("jobs/echo.wasm", wat::parse_str(ECHO).unwrap());
    let python = Cmd::program(xtask::tools::python_env().unwrap().join("python")).dir(scratch.path());
    let binary = xtask::examples::binary();
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    python
        .env("PATH", path)
        .env("PYTHONPATH", root().join("guest-sdk/python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("SHUFFLEBOX_WORKER_CACHE_DIR", xtask::shell::target_dir().join("test-cache"))
}

fn python_on(cluster: &Cluster) -> Cmd {
    cluster.write("books/a.txt", "to be or\nnot to be\n");
    let python = python(&cluster.scratch);
    python.env("SHUFFLEBOX_URL", cluster.url()).env("SHUFFLEBOX_TOKEN", &cluster.admin_token)
}

fn pytest(python: Cmd, tests: &str) -> Cmd {
    let pytest = python.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp=pytest"]);
    pytest.arg(root().join("tests/python").join(tests))
}

fn cluster() -> Cluster {
    Cluster::builder().shared_cache().start()
}

#[test]
fn jobs_are_submitted_awaited_and_cancelled() {
    pytest(python_on(&cluster()), "client_jobs.py").ok();
}

#[test]
fn connections_are_made_and_files_are_copied() {
    let cluster = Cluster::start(0);
    pytest(python_on(&cluster), "client_connection.py").ok();
}

#[test]
fn jobs_run_with_no_cluster() {
    let scratch = Scratch::new();
    pytest(crate::install::with_rust(python(&scratch)), "client_local.py").ok();
}

#[test]
fn a_lost_answer_makes_one_job_and_a_redirect_is_not_followed() {
    pytest(python_on(&cluster()), "client_proxy.py").ok();
}

#[test]
fn a_wait_outlives_restarts_before_and_during_it() {
    let mut cluster = Cluster::builder().shared_cache().workers(0).start();
    let python = python_on(&cluster);
    let id = cluster.submit(job("wordcount"), "books", "out").arg("--detach").ok().line();
    let script = "import logging, sys, shufflebox
logging.basicConfig(level=logging.INFO)
print(shufflebox.Client().job(sys.argv[1]).wait(progress=logging.info).state)";
    cluster.coordinator.kill();
    let mut waiting = python.args(["-c", script, &id]).spawn();
    let mut has_said = |text: &str, times: usize| {
        wait_until(text, || {
            assert!(waiting.is_running(), "{}", waiting.stderr());
            waiting.stderr().matches(text).count() >= times
        });
    };
    has_said("trying again for 10m", 1);
    cluster.coordinator.restart();
    has_said(&format!("INFO:root:{id}"), 1);
    cluster.coordinator.kill();
    has_said("trying again for 10m", 2);
    cluster.coordinator.restart();
    cluster.add_worker(|command| command);
    assert_eq!(waiting.wait().exited_with(0).line(), "succeeded");
}

#[test]
fn several_urls_are_tried_for_a_failover() {
    let cluster = Cluster::start(0);
    let (python, nobody) = (python_on(&cluster), format!("http://{}:7070", own_loopback_ip()));
    let script = "import sys, shufflebox; print(shufflebox.Client(sys.argv[1:]).jobs())";
    assert_eq!(python.args(["-c", script, &nobody, cluster.url()]).ok().line(), "[]");
}

#[test]
fn the_manuals_examples_work() {
    let cluster = cluster();
    let python = python_on(&cluster);
    cluster.command(["fs", "rm", "books/a.txt"]).ok();
    cluster.scratch.write("wc", fs::read(job("wordcount")).unwrap());
    let printed = |code: &str| python.clone().args(["-c", code]).ok().stdout;
    let [local, remote, failing, airflow] = manual_examples().try_into().unwrap();
    let counts = "be\t2\nnot\t1\nor\t1\nto\t2\n\n";
    assert!(local.lines().count() <= 10);
    assert_eq!(printed(&local), format!("succeeded 4\n{counts}"));
    assert!(printed(&remote).ends_with(&format!(" succeeded\n{counts}")));
    assert!(printed(&failing).starts_with("limit "));

    // Airflow's part is to call the function with the same context at each try.
    cluster.scratch.write("airflow/sdk.py", "def task(retries): return lambda function: function");
    let run_task =
        |run: &str| printed(&format!("{airflow}print(count_words(ds='2026-01-02', run_id='{run}'))"));
    let first = run_task("scheduled__2026-01-02T00:00:00+00:00");
    assert!(first.contains("'words': 4"), "{first}");
    assert_eq!(run_task("scheduled__2026-01-02T00:00:00+00:00"), first);
    assert_ne!(run_task("manual__1"), first);
}
