//! Python jobs, built by componentize-py.

use std::process::Command;

use anyhow::Result;
use include_dir::include_dir;

use super::tools::{self, Check};
use super::{Embedded, Language, Project};

const COMPONENTIZE_PY: &str = "0.25.1";
const TZDATA: &str = "2026.6";

pub static PYTHON: Language = Language {
    name: "python",
    recognises: |dir| dir.join("job.py").is_file(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/python"),
    sdk: &[
        Embedded::WIT,
        Embedded::GRAPHS_WIT,
        Embedded::Folder(
            "guest-sdk/python/shufflebox",
            include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/python/shufflebox"),
        ),
        Embedded::Folder(
            "guest-sdk/python/component",
            include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/python/component"),
        ),
    ],
    sources: &[".py", "pyproject.toml"],
    build_reads_data_files: true,
    checks,
    build,
};

fn checks() -> Vec<Check> {
    // `tomllib` came with 3.11, and Debian packs `ensurepip` apart.
    let probe = "import ensurepip, platform, tomllib; print(platform.python_version())";
    vec![Check {
        name: "Python 3.11 or later, with venv",
        found: tools::first_line(Command::new("python3").args(["-I", "-c", probe])),
        install: "sudo apt-get install python3 python3-venv".into(),
    }]
}

fn build(project: &Project) -> Result<Vec<u8>> {
    let environment =
        tools::install_once(&format!("componentize-py-{COMPONENTIZE_PY}-{TZDATA}"), |folder| {
            tools::run(Command::new("python3").args(["-I", "-m", "venv"]).arg(folder))?;
            tools::run(
                Command::new(folder.join("bin/python"))
                    .args(["-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
                    .args([format!("componentize-py=={COMPONENTIZE_PY}"), format!("tzdata=={TZDATA}")]),
            )
        })?;
    let work_dir = project.work_dir();
    let (script, built) = (work_dir.join("guest-sdk/python/component/build.py"), work_dir.join("built"));
    let mut python = Command::new(environment.join("bin/python"));
    tools::run(python.args(["-E", "-B"]).args([&script, &project.dir, &work_dir, &built]))?;
    tools::take(&built)
}
