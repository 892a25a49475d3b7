//! JavaScript and TypeScript jobs, which are [interpreted](super::tools::interpreted). esbuild makes one module of a job,
//! its dependencies and the SDK, and [`cache`] has the runtime.

mod cache;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use include_dir::include_dir;

use self::cache::{Runtime, Tools};
use super::tools::interpreted::{Files, all_named, assemble};
use super::tools::{self, Check, Recipe};
use super::{Embedded, Language, Project};

const SDK: &str = "guest-sdk/js/src";

pub static JS: Language = Language {
    name: "js",
    recognises: |dir| job_file(dir).is_some(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/js"),
    sdk: &[
        Embedded::File("guest-sdk/js/package.json", include_bytes!("../../../guest-sdk/js/package.json")),
        Embedded::Folder(SDK, include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/js/src")),
        // These are here so that a project is built again when they change.
        cache::NATIVE,
        cache::TOOLS_LOCK,
        cache::BUNDLE_SCRIPT,
        cache::RUNTIME_SCRIPT,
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
    let tools = Tools::install()?;
    install_dependencies(&project.dir)?;
    let (job, bundled) = (job_file(&project.dir).context("there is no job.js")?, tempfile::tempdir()?);
    tools.run("bundle.js", &[&job, &project.work_dir().join(SDK), bundled.path()])?;

    let runtime = Runtime::with(&tools)?;
    let mut files = all_named(bundled.path(), ".js/")?;
    files.extend(all_named(&runtime.libraries(), ".js/web/")?);
    assemble(&runtime.wasm()?, files, Files::new())
}

/// npm takes about a second to find that it has nothing to do, so it runs only when what it reads has changed.
fn install_dependencies(dir: &Path) -> Result<()> {
    if !has_dependencies(dir)? {
        return Ok(());
    }
    let state = || {
        let mut recipe = Recipe::default();
        // The last is npm's own record of what is installed.
        for name in ["package.json", "package-lock.json", ".npmrc", "node_modules/.package-lock.json"] {
            recipe.add(name, &fs::read(dir.join(name)).unwrap_or_default());
        }
        recipe.name("npm")
    };
    let stamp = dir.join("node_modules/.shufflebox-installed");
    if fs::read_to_string(&stamp).ok() != Some(state()) {
        npm(dir, &["install", "--no-save"])?;
        // In a workspace, npm installs into a folder further up. Then there is no stamp, and it runs each time.
        if dir.join("node_modules").is_dir() {
            fs::write(stamp, state())?;
        }
    }
    Ok(())
}

fn has_dependencies(dir: &Path) -> Result<bool> {
    let Ok(text) = fs::read_to_string(dir.join("package.json")) else { return Ok(false) };
    let manifest: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("package.json is not JSON")?;
    Ok(manifest["dependencies"].as_object().is_some_and(|dependencies| !dependencies.is_empty()))
}

/// Runs npm without packages' install scripts: a job can use none of the native code that they would build.
fn npm(dir: &Path, args: &[&str]) -> Result<()> {
    let quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
    tools::run(Command::new("npm").current_dir(dir).args(args).args(quietly))
}
