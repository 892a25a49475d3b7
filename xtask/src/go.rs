//! Tests and lints of all that is written in Go.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::examples;
use crate::shell::{Run, on_path, root, target_dir};

const SDK: &str = "guest-sdk/go";
const TEMPLATE: &str = "cli/templates/go";

/// Fails unless Go is installed.
pub fn toolchain() -> Result<()> {
    on_path("go").map(drop).context("go is not on PATH")
}

/// Whether a project is a job for the SDK, as opposed to a command for streaming mode.
pub fn uses_sdk(project: &Path) -> Result<bool> {
    Ok(fs::read_to_string(project.join("go.mod"))?.contains("require shufflebox"))
}

/// Runs the SDK's unit tests.
pub fn test_sdk() -> Result<()> {
    // Go's cache of results does not notice a change to the vectors, which lie outside the module.
    Command::new("go").current_dir(root().join(SDK)).args(["test", "-count=1", "./..."]).run_to_stderr()
}

/// Runs gofmt and `go vet`. The template is vetted by the test that makes a project of it.
pub fn lint() -> Result<()> {
    let modules = modules()?;
    let gofmt = Path::new(&Command::new("go").args(["env", "GOROOT"]).read()?).join("bin/gofmt");
    let listed = Command::new(gofmt).arg("-l").arg(root().join(TEMPLATE)).args(&modules).read()?;
    // A build leaves a copy of the SDK in the job's folder.
    let unformatted: Vec<_> = listed.lines().filter(|path| !path.contains("/.shufflebox/")).collect();
    ensure!(unformatted.is_empty(), "gofmt would change {}", unformatted.join(", "));

    // A job's `go.mod` names a copy of the SDK that only a build makes. A workspace puts the SDK itself in its place.
    // The `go.work` file has a folder to itself, since Go would apply it to any module below.
    let folder = target_dir().join("go-vet");
    fs::create_dir_all(&folder)?;
    let workspace = folder.join("go.work");
    let uses: String = modules.iter().map(|module| format!("use {module:?}\n")).collect();
    fs::write(&workspace, format!("go 1.24\n{uses}replace shufflebox v0.0.0 => {:?}\n", root().join(SDK)))?;
    // The SDK differs between WebAssembly and the native build that unit tests use, so both are checked.
    for target in [&[][..], &[("GOOS", "wasip1"), ("GOARCH", "wasm")]] {
        let mut vet = Command::new("go");
        vet.current_dir(root()).env("GOWORK", &workspace).envs(target.iter().copied());
        vet.arg("vet").args(modules.iter().map(|module| module.join("..."))).run()?;
    }
    Ok(())
}

fn modules() -> Result<Vec<PathBuf>> {
    let names = [examples::names()?, examples::test_job_names()?].concat();
    let jobs = names.iter().filter(|name| examples::language(name) == Some("go"));
    jobs.map(|name| Ok(examples::locate(name)?.0)).chain([Ok(root().join(SDK))]).collect()
}
