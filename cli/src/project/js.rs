//! JavaScript and TypeScript jobs, bundled by esbuild and built by ComponentizeJS.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use include_dir::include_dir;
use sha2::{Digest, Sha256};

use super::tools::{self, Check};
use super::{Embedded, Language, Project};

const TOOLS: &[u8] = include_bytes!("../../../guest-sdk/js/component/package.json");
const TOOLS_LOCK: &[u8] = include_bytes!("../../../guest-sdk/js/component/package-lock.json");

pub static JS: Language = Language {
    name: "js",
    recognises: |dir| job_file(dir).is_some(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/js"),
    sdk: &[
        Embedded::WIT,
        Embedded::TASK_WIT,
        Embedded::File("guest-sdk/js/package.json", include_bytes!("../../../guest-sdk/js/package.json")),
        Embedded::Folder("guest-sdk/js/src", include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/js/src")),
        Embedded::File(
            "guest-sdk/js/component/build.js",
            include_bytes!("../../../guest-sdk/js/component/build.js"),
        ),
        Embedded::File(
            "guest-sdk/js/component/free-arguments.js",
            include_bytes!("../../../guest-sdk/js/component/free-arguments.js"),
        ),
    ],
    sources: &[".js", ".cjs", ".mjs", ".ts", ".cts", ".mts", ".json"],
    build_reads_data_files: false,
    checks,
    build,
};

fn job_file(dir: &Path) -> Option<PathBuf> {
    ["job.ts", "job.js"].into_iter().map(|name| dir.join(name)).find(|path| path.is_file())
}

fn checks() -> Vec<Check> {
    let probe = "parseInt(process.versions.node) >= 20 ? process.version : process.exit(1)";
    let node = Check {
        name: "Node.js 20 or later",
        found: tools::first_line(Command::new("node").args(["--print", probe])),
        install: "sudo snap install node --classic (or see nodejs.org/download)".into(),
    };
    vec![node, Check::program("npm", "sudo apt-get install npm")]
}

fn build(project: &Project) -> Result<Vec<u8>> {
    let version = hex::encode(&Sha256::digest(TOOLS_LOCK)[..6]);
    let installed = tools::install_once(&format!("componentize-js-{version}"), |folder| {
        fs::write(folder.join("package.json"), TOOLS)?;
        fs::write(folder.join("package-lock.json"), TOOLS_LOCK)?;
        npm(folder, &["ci"])
    })?;
    if has_dependencies(&project.dir)? {
        npm(&project.dir, &["install", "--no-save"])?;
    }
    let work_dir = project.work_dir();
    let scripts = work_dir.join("guest-sdk/js/component");
    let link = scripts.join("node_modules");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    symlink(installed.join("node_modules"), link)?;
    let (job, built) = (job_file(&project.dir).context("there is no job.js")?, work_dir.join("built"));
    tools::run(Command::new("node").args([&scripts.join("build.js"), &job, &work_dir, &built]))?;
    tools::take(&built)
}

fn has_dependencies(dir: &Path) -> Result<bool> {
    let Ok(text) = fs::read_to_string(dir.join("package.json")) else { return Ok(false) };
    let manifest: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("package.json is not JSON")?;
    Ok(manifest["dependencies"].as_object().is_some_and(|dependencies| !dependencies.is_empty()))
}

/// No package's own scripts run: a job can use none of the native code that they would build.
fn npm(dir: &Path, args: &[&str]) -> Result<()> {
    let quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
    tools::run(Command::new("npm").current_dir(dir).args(args).args(quietly))
}
