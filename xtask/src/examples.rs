//! Builds the examples and the tests' own jobs, with `shufflebox build` as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::host::Profile;
use crate::shell::{Run, root, target_dir};
use crate::{go, tools};

const EXAMPLES: &str = "examples";
const TEST_JOBS: &str = "tests/jobs";

/// The variable that gives tests and benchmarks another `shufflebox` program than the release profile's.
pub const BINARY_VARIABLE: &str = "XTASK_BINARY";

/// The path of the `shufflebox` program.
pub fn binary() -> PathBuf {
    env::var_os(BINARY_VARIABLE).map_or_else(|| Profile::RELEASE.binary(), PathBuf::from)
}

/// The examples' names, in every language.
pub fn names() -> Result<Vec<String>> {
    projects_in(EXAMPLES)
}

/// The names of the jobs that only tests use.
pub fn test_job_names() -> Result<Vec<String>> {
    projects_in(TEST_JOBS)
}

fn projects_in(parent: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(root().join(parent))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.path().is_dir() && !name.starts_with('.') && !["target", "node_modules"].contains(&&*name) {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

/// What follows the last hyphen of a job's name, if that is a language other than Rust.
pub fn language(name: &str) -> Option<&str> {
    name.rsplit('-').next().filter(|last| ["python", "js", "c", "go"].contains(last))
}

/// A job's project, and the folder that it is built into.
pub fn locate(name: &str) -> Result<(PathBuf, PathBuf)> {
    [(EXAMPLES, "jobs"), (TEST_JOBS, "test-jobs")]
        .into_iter()
        .map(|(parent, built)| (root().join(parent).join(name), target_dir().join(built)))
        .find(|(project, _)| project.is_dir())
        .with_context(|| format!("there is no job {name:?} in {EXAMPLES}/ or {TEST_JOBS}/"))
}

/// Builds an example into `target/jobs/NAME.wasm`, or a test job into `target/test-jobs/NAME.wasm`.
/// The host must be built already.
pub fn build(name: &str) -> Result<PathBuf> {
    build_with(&binary(), name)
}

/// As [`build`], with the `shufflebox` program at this path.
pub fn build_with(shufflebox: &Path, name: &str) -> Result<PathBuf> {
    let (project, built) = locate(name)?;
    let wasm = built.join(format!("{name}.wasm"));
    fs::create_dir_all(built)?;
    match language(name) {
        Some("go") if !go::uses_sdk(&project)? => return build_go_command(project, wasm),
        Some("c") => c_toolchain()?,
        Some(_) => {}
        None => drop(tools::wasm_rust()?),
    }
    let mut build = Command::new(shufflebox);
    build.env("CARGO_TARGET_DIR", tools::guest_target_dir());
    build.arg("build").arg(project).arg("--output").arg(&wasm).read()?;
    Ok(wasm)
}

/// Installs Clang and the C library for WASI.
pub fn c_toolchain() -> Result<()> {
    tools::debian(&["clang-19", "lld-19", "wasi-libc", "libclang-rt-19-dev-wasm32"])
}

/// A command for streaming mode is a plain WASI program, so Shufflebox has no part in building it.
fn build_go_command(project: PathBuf, wasm: PathBuf) -> Result<PathBuf> {
    let mut go = Command::new("go");
    go.current_dir(project).envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]);
    go.args(["build", "-buildvcs=false", "-o"]).arg(&wasm).run_to_stderr()?;
    Ok(wasm)
}
