//! Jobs in Go, which the stock toolchain builds as a library for WASI preview 1.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use include_dir::include_dir;
use serde_json::json;

use super::tools::{self, Check, first_line};
use super::{Embedded, Language, Project, embedded, write_if_changed};

/// The first minor version with `go:wasmexport`.
const OLDEST_GO: u32 = 24;
/// The line of Go's garbage collector that reads the wall clock after each cycle, only for its statistics.
const CLOCK_READING: &str = "sec, nsec, _ := time_now()";

pub static GO: Language = Language {
    name: "go",
    recognises: |dir| dir.join("go.mod").is_file(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/go"),
    sdk: &[Embedded::Folder("guest-sdk/go", include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/go"))],
    sources: &[],
    build_reads_data_files: false,
    checks,
    build,
};

fn checks() -> Vec<Check> {
    vec![Check {
        name: "Go 1.24 or later",
        found: first_line(Command::new("go").arg("version")).filter(|version| !is_too_old(version)),
        install: "your package manager, or from https://go.dev/dl".into(),
    }]
}

/// Checks a line such as `go version go1.23.4 linux/amd64`. A line of another form counts as new enough.
fn is_too_old(version: &str) -> bool {
    let minor =
        version.split_once("go1.").and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
    minor.and_then(|minor| minor.parse::<u32>().ok()).is_some_and(|minor| minor < OLDEST_GO)
}

/// The `go` command in the project, whose `go.mod` may pick the toolchain.
fn go(project: &Project) -> Command {
    let mut go = Command::new("go");
    go.current_dir(&project.dir).envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("CGO_ENABLED", "0")]);
    go
}

fn build(project: &Project) -> Result<Vec<u8>> {
    let module = project.work_dir().join("module.wasm");
    let mut build = go(project);
    // Without paths and commits in it, the component is the same in any folder.
    build.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false"]);
    // The SDK takes memory for the host's batches straight from the runtime.
    build.arg("-ldflags=-checklinkname=0");
    if let Some(overlay) = clockless_collector(project)? {
        build.arg("-overlay").arg(overlay);
    }
    tools::run(build.arg("-o").arg(&module))?;

    let mut wasm = fs::read(&module).with_context(|| format!("cannot read {}", module.display()))?;
    // Only the SDK names this interface.
    let interface = b"shufflebox:job/host@";
    ensure!(
        wasm.windows(interface.len()).any(|bytes| bytes == interface),
        "the program does not use Shufflebox's SDK. For a job, start from `shufflebox new --lang go`. \
         For streaming, build it with `GOOS=wasip1 GOARCH=wasm go build` and run it with --mapper"
    );
    embedded::add_job_world(&mut wasm)?;
    Ok(wasm)
}

/// Writes an overlay for `go build` in which the garbage collector does not read the wall clock, since an incremental
/// run cannot reuse a task that reads it. Returns None if this toolchain's source is not as expected, or is in the
/// module cache, which Go does not allow to be overlaid.
fn clockless_collector(project: &Project) -> Result<Option<PathBuf>> {
    let setting = |name| first_line(go(project).args(["env", name])).unwrap_or_default();
    let (collector, modules) =
        (Path::new(&setting("GOROOT")).join("src/runtime/mgc.go"), setting("GOMODCACHE"));
    let source = fs::read_to_string(&collector).unwrap_or_default();
    let is_in_module_cache = !modules.is_empty() && collector.starts_with(modules);
    if is_in_module_cache || source.matches(CLOCK_READING).count() != 1 {
        return Ok(None);
    }
    let (copy, overlay) = (project.work_dir().join("mgc.go.txt"), project.work_dir().join("overlay.json"));
    write_if_changed(&copy, source.replace(CLOCK_READING, "sec, nsec := int64(0), int32(0)").as_bytes())?;
    let replacements = json!({ "Replace": { collector.to_string_lossy(): copy.to_string_lossy() } });
    write_if_changed(&overlay, replacements.to_string().as_bytes())?;
    Ok(Some(overlay))
}

#[cfg(test)]
mod tests {
    use super::is_too_old;

    #[test]
    fn only_a_go_that_is_known_to_be_too_old_is_refused() {
        assert!(is_too_old("go version go1.19.8 linux/amd64"));
        assert!(is_too_old("go version go1.9 linux/amd64"));
        assert!(!is_too_old("go version go1.24rc1 linux/amd64"));
        assert!(!is_too_old("go version devel +abc linux/amd64"));
    }
}
