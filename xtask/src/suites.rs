//! Runs the tests, after installing what they need.

use std::process::Command;
use std::sync::OnceLock;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};

use crate::lint::GUEST_WORKSPACES;
use crate::shell::Run;
use crate::tools::{self, guest_cargo};
use crate::{examples, go, host, languages, peers, servers};

/// Tests that need more than Rust.
struct Suite {
    name: &'static str,
    /// Tests whose names hold one of these belong to it.
    filters: &'static [&'static str],
    /// Installs its tools. This runs while Shufflebox compiles, so it cannot use the binary.
    install: fn() -> Result<()>,
}

/// The languages besides Rust that jobs are built in, and the suite that each one's jobs belong to.
const LANGUAGES: [(&str, &str); 4] =
    [("python", "Python jobs"), ("js", "JavaScript jobs"), ("c", "C jobs"), ("go", "Go jobs")];

const SUITES: &[Suite] = &[
    Suite { name: "Python jobs", filters: &["python"], install: || tools::python_env().map(drop) },
    Suite { name: "JavaScript jobs", filters: &["javascript"], install: languages::install_js_tools },
    Suite { name: "C jobs", filters: &["c_job"], install: examples::c_toolchain },
    Suite { name: "The web interface", filters: &["browser::"], install: || tools::chromium().map(drop) },
    Suite {
        name: "The API's schema",
        filters: &["api::schema"],
        install: || tools::schemathesis().map(drop),
    },
    Suite { name: "Go jobs", filters: &["go_jobs::", "streaming::go_"], install: go::toolchain },
    Suite {
        name: "Namespaces",
        filters: &[
            "recovery::namespaces",
            "outputs::full_disk",
            "tls::a_coordinator_does_not_start_unprotected",
        ],
        install: namespaces,
    },
    Suite {
        name: "SeaweedFS",
        filters: &["stores::s3::seaweedfs", "browser::files::output_on_seaweedfs"],
        install: || servers::weed().map(drop),
    },
    Suite { name: "MinIO", filters: &["stores::s3::minio"], install: || servers::minio().map(drop) },
    Suite { name: "PostgreSQL", filters: &["failover"], install: || servers::postgres().map(drop) },
    Suite { name: "nginx", filters: &["api::nginx"], install: || crate::nginx::binary().map(drop) },
    Suite { name: "HDFS", filters: &["stores::hdfs"], install: || servers::hdfs_class_path().map(drop) },
    Suite {
        name: "Hadoop's input formats",
        filters: &["hadoop::"],
        install: || servers::hadoop_class_path().map(drop),
    },
    Suite {
        name: "DuckDB's tables",
        filters: &[
            "formats::duckdb",
            "examples::duckdb",
            "filters::duckdb",
            "tables::readers",
            "tables::writers",
            "looking::duckdb",
        ],
        install: || peers::peers().map(drop),
    },
];

fn namespaces() -> Result<()> {
    tools::debian(&["iproute2"])?;
    let probe = Command::new("unshare").args(["--mount", "--net", "true"]).run_to_stderr();
    probe.context("making namespaces needs root")
}

/// Runs all tests, or with filters only the host's tests whose names hold one of them.
pub fn test(filters: &[String]) -> Result<()> {
    let skipped = prepare(filters)?;
    if filters.is_empty() {
        for workspace in GUEST_WORKSPACES {
            guest_cargo(workspace)?.args(["test", "--quiet", "--workspace", "--locked"]).run()?;
        }
    }
    run_tests(host::cargo_test().args(["--no-fail-fast", "--"]).args(filters), skipped)
}

/// Runs the slow tests, optimised, and one at a time since each may take the whole machine.
pub fn stress(filters: &[String]) -> Result<()> {
    let skipped = prepare(filters)?;
    let flags = ["--test=*", "--no-fail-fast", "--", "--ignored", "--test-threads=1"];
    run_tests(host::Profile::RELEASE.cargo("test").args(flags).args(filters), skipped)
}

/// The suites that cannot run on this machine, and why.
type Skipped = Vec<(&'static Suite, anyhow::Error)>;

fn run_tests(cargo: &mut Command, skipped: Skipped) -> Result<()> {
    cargo.args(skipped.iter().flat_map(|(suite, _)| suite.filters).flat_map(|filter| ["--skip", filter]));
    let result = cargo.run();
    for (suite, error) in skipped {
        eprintln!("Skipped: {}: {error:#}", suite.name);
    }
    result
}

/// Builds Shufflebox and the jobs, and installs the suites' tools. In CI every suite must be able to run.
fn prepare(filters: &[String]) -> Result<Skipped> {
    // With a filter, the selected tests install and build what they need as they go.
    if !filters.is_empty() {
        return host::build_binary().map(|()| Vec::new());
    }
    // Installing mostly waits for downloads, so it runs beside the compiler.
    let binary = OnceLock::new();
    let await_binary =
        || binary.get_or_init(host::build_binary).as_ref().map_err(|error| anyhow!("{error:#}"));
    let set_up = |suite: &Suite| {
        (suite.install)()?;
        let Some((language, _)) = LANGUAGES.iter().find(|(_, name)| *name == suite.name) else {
            return Ok(());
        };
        await_binary().and_then(|()| build_jobs(Some(language)))
    };
    let outcomes = thread::scope(|threads| {
        let setting_up: Vec<_> = SUITES.iter().map(|suite| threads.spawn(|| set_up(suite))).collect();
        let building = threads.spawn(await_binary);
        tools::wasm_rust()?;
        building.join().expect("a build does not panic")?;
        build_jobs(None)?;
        anyhow::Ok(Vec::from_iter(
            setting_up.into_iter().map(|it| it.join().expect("an installer does not panic")),
        ))
    })?;
    let mut skipped = Vec::new();
    for (suite, outcome) in SUITES.iter().zip(outcomes) {
        match outcome {
            Err(error) if env::var_os("CI").is_none() => skipped.push((suite, error)),
            result => result.with_context(|| format!("cannot set up the tests of {}", suite.name))?,
        }
    }
    Ok(skipped)
}

fn build_jobs(language: Option<&str>) -> Result<()> {
    let names = [examples::names()?, examples::test_job_names()?].concat();
    let mut chosen = names.iter().filter(|name| examples::language(name) == language);
    chosen.try_for_each(|name| examples::build(name).map(drop))
}
