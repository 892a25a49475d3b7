//! From nothing to a running job, outside the checkout, by each way of installing.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use shufflebox_tests::{Cluster, Cmd, Scratch, job, root, shufflebox};
use xtask::shell::target_dir;

const COUNTS: &str = "be\t2\nnot\t1\nor\t1\nto\t2\n";

#[track_caller]
fn counts_words(command: &Cmd, job: impl AsRef<Path>, scratch: &Scratch) {
    scratch.write("input/a.txt", "to be or\nnot to be\n");
    let args = ["--input", "input", "--output", "out", "--overwrite"];
    command.clone().dir(scratch.path()).arg("run").arg(job.as_ref()).args(args).ok();
    assert_eq!(scratch.output("out").text(), COUNTS);
}

#[track_caller]
fn new_then_run(command: &Cmd, language: &str, scratch: &Scratch) {
    command.clone().dir(scratch.path()).args(["new", "my job", "--lang", language]).ok();
    counts_words(command, "my job", scratch);
}

/// The SDK's dependencies are built once, for the examples too.
pub fn with_rust(command: Cmd) -> Cmd {
    xtask::tools::wasm_rust().unwrap();
    command.env("CARGO_TARGET_DIR", xtask::tools::guest_target_dir())
}

#[test]
fn a_new_rust_project_builds_runs_and_reports_its_mistakes() {
    let scratch = Scratch::new();
    let command = with_rust(shufflebox([""; 0]).dir(scratch.path()));
    new_then_run(&command, "rust", &scratch);

    let build = command.clone().args(["build", "my job"]);
    let component = build.ok().line();
    fs::remove_file(&component).unwrap();
    build.ok().saying("Building my job");
    let modified = || fs::metadata(&component).unwrap().modified().unwrap();
    let first = modified();
    build.ok();
    assert_eq!(modified(), first, "unchanged sources were built again");

    scratch.write("my job/src/lib.rs", "fn broken( {");
    build.fails("src/lib.rs:1");
    command.clone().args(["new", "my job"]).fails("not empty");
    command.args(["build", "input"]).fails("not a job's project");
}

#[test]
fn a_new_rust_project_has_serde_and_prints_to_the_log() {
    let scratch = Scratch::new();
    let command = with_rust(shufflebox([""; 0]).dir(scratch.path()));
    command.clone().args(["new", "printer", "--lang", "rust"]).ok();
    let source = r#"
        #[derive(Debug, serde::Deserialize)]
        struct Item { count: u8 }
        mod inner {
            pub fn show(count: u8) { print!("in a "); std::println!("module: {count}"); }
        }
        shufflebox::job!(|_params| {
            shufflebox::Stage::map(|item: &shufflebox::Row<Item>, out| {
                println!("to stdout: {:?}", **item);
                eprintln!("to stderr: {}", f64::from(item.count).ln());
                inner::show(item.count);
                out.emit((), dbg!(item.count + 1));
                if item.count == 7 { std::process::abort() }
            })
            .map_only()
        });
    "#;
    scratch.write("printer/src/lib.rs", source);
    let run =
        command.args(["run", "printer", "--input", "input", "--output", "out", "--overwrite", "--logs"]);
    scratch.write("input/a.csv", "count\n1\n");
    let printed = run.ok().saying("to stdout: Item { count: 1 }").saying("to stderr: 0");
    printed.saying("in a module: 1").saying("[src/lib.rs:12:30] item.count + 1 = 2");
    assert_eq!(scratch.output("out").text(), "2\n");

    // Nothing is held back for a trap to lose.
    scratch.write("input/a.csv", "count\n7\n");
    run.fails("a.csv:6").saying("item.count + 1 = 8");
}

#[test]
fn a_missing_compiler_is_named_with_the_command_that_installs_it() {
    let scratch = Scratch::new();
    let bare = shufflebox([""; 0]).dir(scratch.path()).env("PATH", scratch.path());
    let bare = bare.env("SHUFFLEBOX_CACHE_DIR", scratch.join("cache"));
    let findings: Vec<Value> = bare.clone().arg("doctor").json();
    for language in ["rust", "python", "js", "c", "go"] {
        bare.clone().args(["new", language, "--lang", language]).ok();
        let missing =
            findings.iter().find(|finding| finding["language"] == language && finding["found"].is_null());
        bare.clone().args(["build", language]).fails(missing.unwrap()["install"].as_str().unwrap());
        bare.clone().args(["doctor", "--lang", language]).outcome().exited_with(1);
    }
}

#[test]
#[ignore = "stress: builds every example"]
fn the_archive_works() {
    let (archive, scratch) = (xtask::dist::archive().unwrap(), Scratch::new());
    Cmd::program("tar").args(["--strip-components=1", "-xzf"]).arg(archive).dir(scratch.path()).ok();
    let command = with_rust(Cmd::program(scratch.join("shufflebox")));
    counts_words(&command, "jobs/wordcount.wasm", &scratch);
    counts_words(&command, "jobs/wordcount-js.wasm", &scratch);
    assert!(scratch.join("wit/job.wit").is_file() && scratch.join("examples/wordcount-js/job.js").is_file());
    new_then_run(&command, "rust", &scratch);
}

#[test]
#[ignore = "stress: builds a wheel, and installs the Python build tools anew"]
fn the_wheel_works_with_python_alone() {
    let (wheel, scratch) = (xtask::dist::wheel().unwrap(), Scratch::new());
    Cmd::program("python3").args(["-m", "venv"]).arg(scratch.join("venv")).ok();
    let bin = scratch.join("venv/bin");
    Cmd::program(bin.join("pip")).args(["install", "--no-index"]).arg(wheel).ok();
    Cmd::program(bin.join("python")).args(["-c", "import shufflebox.testing"]).dir(scratch.path()).ok();
    let command =
        Cmd::program("shufflebox").env("PATH", &bin).env("SHUFFLEBOX_CACHE_DIR", scratch.join("cache"));
    counts_words(&command, job("wordcount"), &scratch);
    new_then_run(&command, "python", &scratch);

    // The manual's first lines, in an environment that is not activated, and then on a cluster.
    command.dir(scratch.path()).args(["new", "wc", "--lang", "python"]).ok();
    let python = Cmd::program(bin.join("python")).dir(scratch.path()).env("PATH", scratch.join("empty"));
    let python = python.env("SHUFFLEBOX_CACHE_DIR", scratch.join("cache"));
    let (examples, cluster) = (crate::python_client::manual_examples(), Cluster::start(1));
    let python = python.env("SHUFFLEBOX_URL", cluster.url()).env("SHUFFLEBOX_TOKEN", &cluster.admin_token);
    for example in &examples[..2] {
        assert!(python.clone().args(["-c", example]).ok().stdout.contains(COUNTS));
    }
}

#[test]
#[ignore = "stress: builds the last commit from scratch"]
fn cargo_install_works() {
    let scratch = Scratch::new();
    Cmd::program("cargo")
        .args(["install", "--locked", "--profile", "dist", "--git"])
        .args([&format!("file://{}", root().display()), "shufflebox-cli", "--root"])
        .arg(scratch.path())
        .env("CARGO_TARGET_DIR", target_dir().join("install"))
        .dir(scratch.path())
        .patience(Duration::from_secs(3600))
        .ok();
    let command = with_rust(Cmd::program(scratch.join("bin/shufflebox")));
    counts_words(&command, job("wordcount"), &scratch);
    new_then_run(&command, "rust", &scratch);
}
