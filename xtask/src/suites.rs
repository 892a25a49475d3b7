//! Runs the tests, after installing what they need.

use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result};

use crate::lint::GUEST_WORKSPACES;
use crate::shell::{Run, host_cargo};
use crate::tools::{self, guest_cargo};
use crate::{examples, peers, servers};

/// Tests that need more than Rust.
struct Suite {
    name: &'static str,
    /// Tests whose names hold one of these belong to it.
    filters: &'static [&'static str],
    install: fn() -> Result<()>,
}

const SUITES: &[Suite] = &[
    Suite { name: "Python jobs", filters: &["python"], install: || build_jobs(Some("python")) },
    Suite { name: "JavaScript jobs", filters: &["javascript"], install: || build_jobs(Some("js")) },
    Suite { name: "C jobs", filters: &["c_job"], install: || build_jobs(Some("c")) },
    Suite { name: "The web interface", filters: &["browser::"], install: || tools::chromium().map(drop) },
    Suite {
        name: "The API's schema",
        filters: &["api::schema"],
        install: || tools::schemathesis().map(drop),
    },
    Suite { name: "Go commands", filters: &["streaming::go_"], install: || build_jobs(Some("go")) },
    Suite {
        name: "Namespaces",
        filters: &["recovery::namespaces", "tls::a_coordinator_does_not_start_unprotected"],
        install: namespaces,
    },
    Suite { name: "S3", filters: &["stores::s3"], install: || servers::weed().map(drop) },
    Suite { name: "HDFS", filters: &["stores::hdfs"], install: || servers::hdfs_class_path().map(drop) },
    Suite {
        name: "Hadoop's input formats",
        filters: &["hadoop::"],
        install: || servers::hadoop_class_path().map(drop),
    },
    Suite { name: "DuckDB's tables", filters: &["formats::duckdb"], install: || peers::peers().map(drop) },
];

fn namespaces() -> Result<()> {
    tools::debian(&["iproute2"])?;
    let probe = Command::new("unshare").args(["--mount", "--net", "true"]).run_aside();
    probe.context("making namespaces needs root")
}

/// With filters, only the host's tests whose names hold one of them.
pub fn test(filters: &[String]) -> Result<()> {
    if filters.is_empty() {
        for workspace in GUEST_WORKSPACES {
            guest_cargo(workspace)?.args(["test", "--quiet", "--workspace", "--locked"]).run()?;
        }
    }
    // End-to-end tests drive the optimised binary. Unit tests would spend minutes optimising the same code again.
    let unoptimised = ["storage", "worker", "coordinator"]
        .map(|name| format!("--config=profile.release.package.shufflebox-{name}.opt-level=0"));
    host_tests(filters, &unoptimised, &[])
}

/// One at a time, since each may take the whole machine.
pub fn stress(filters: &[String]) -> Result<()> {
    host_tests(filters, &["--test=*".into()], &["--ignored", "--test-threads=1"])
}

fn host_tests(filters: &[String], cargo_flags: &[String], flags: &[&str]) -> Result<()> {
    examples::build_host()?;
    // A few chosen tests install and build what they need as they go.
    let skipped = if filters.is_empty() { prepare()? } else { Vec::new() };
    let mut test = host_cargo("test");
    test.args(cargo_flags).args(["--no-fail-fast", "--"]).args(flags).args(filters);
    test.args(skipped.iter().flat_map(|(suite, _)| suite.filters).flat_map(|filter| ["--skip", filter]));
    let result = test.run();
    for (suite, error) in skipped {
        eprintln!("Skipped: {}: {error:#}", suite.name);
    }
    result
}

/// Returns the suites that cannot run here, and why. In CI all must.
fn prepare() -> Result<Vec<(&'static Suite, anyhow::Error)>> {
    // Most of these steps use one core, or wait for a download.
    let installed = thread::scope(|threads| {
        let installing: Vec<_> = SUITES.iter().map(|suite| threads.spawn(suite.install)).collect();
        build_jobs(None)?;
        anyhow::Ok(Vec::from_iter(
            installing.into_iter().map(|it| it.join().expect("an installer does not panic")),
        ))
    })?;
    let mut skipped = Vec::new();
    for (suite, installed) in SUITES.iter().zip(installed) {
        match installed {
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
