//! What Python builds keep in the user's cache. Each folder's name ends in a digest of all that it is made from.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::PYTHON;
use crate::project::tools::{self, Check, Recipe};

const TOOLS: &[u8] = include_bytes!("../../../../guest-sdk/python/component/requirements.txt");
/// The folder of a project that holds wheels built for WASI.
const WHEELS: &str = "wheels";

pub fn python() -> Check {
    // Debian ships `ensurepip` in a separate package.
    let probe = "import ensurepip, platform, tomllib; print(platform.python_version())";
    Check {
        name: "Python 3.11 or later, with venv",
        found: tools::first_line(Command::new("python3").args(["-I", "-c", probe])),
        install: "sudo apt-get install python3 python3-venv".into(),
    }
}

/// A project's dependencies, installed for the sandbox. `build.py` says what the folder holds.
pub struct Packages(PathBuf);

impl Packages {
    pub fn of_project(project: &Path) -> Result<Self> {
        let (requirements, wheels) = (requirements(project)?, project.join(WHEELS));
        let mut recipe = Recipe::of(PYTHON.sdk);
        for requirement in &requirements {
            recipe.add(requirement, b"");
            // The file that a requirement names may change under the same name.
            let url =
                requirement.split_whitespace().find_map(|word| word.find("file://").map(|at| &word[at..]));
            if let Some(path) = url.and_then(|url| url::Url::parse(url).ok()?.to_file_path().ok()) {
                recipe.add_files(&path)?;
            }
        }
        if !requirements.is_empty() && wheels.is_dir() {
            recipe.add_files(&wheels)?;
        }
        let install = |folder: &Path| {
            let arguments = ["packages".as_ref(), folder.as_os_str(), wheels.as_os_str()];
            run_builder(arguments.into_iter().chain(requirements.iter().map(OsStr::new)))
        };
        tools::install_once(&recipe.name("python-packages"), install).map(Self)
    }

    pub fn files(&self) -> PathBuf {
        self.0.join("packages")
    }

    pub fn pure(&self) -> PathBuf {
        self.0.join("pure")
    }
}

/// The `dependencies` of the project's `pyproject.toml`, except the SDK, which is part of the runtime.
fn requirements(project: &Path) -> Result<Vec<String>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Manifest {
        project: Metadata,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Metadata {
        dependencies: Vec<String>,
    }
    let path = project.join("pyproject.toml");
    let text = if path.exists() { fs::read_to_string(path) } else { Ok(String::new()) };
    let manifest: Manifest =
        toml::from_str(&text.context("cannot read pyproject.toml")?).context("pyproject.toml")?;
    let is_sdk = |requirement: &String| {
        let name =
            requirement.trim_start().split(|c: char| !(c.is_alphanumeric() || "._-".contains(c))).next();
        name.is_some_and(|name| name.eq_ignore_ascii_case("shufflebox"))
    };
    Ok(manifest.project.dependencies.into_iter().filter(|it| !is_sdk(it)).collect())
}

/// Which of the worlds in `worlds.wit` a runtime is for.
#[derive(Clone, Copy)]
pub enum World {
    Job,
    Script,
}

/// CPython as a component, with the packages' extension modules linked in.
pub struct Runtime(PathBuf);

impl Runtime {
    pub fn with(world: World, packages: &Packages) -> Result<Self> {
        let world = match world {
            World::Job => "job",
            World::Script => "script",
        };
        let (extensions, mut recipe) = (packages.0.join("extensions"), Recipe::of(PYTHON.sdk));
        recipe.add_files(&extensions)?;
        let build = |folder: &Path| {
            run_builder(["runtime".as_ref(), folder.as_os_str(), extensions.as_os_str(), world.as_ref()])
        };
        tools::install_once(&recipe.name(&format!("python-{world}-runtime")), build).map(Self)
    }

    pub fn wasm(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.0.join("runtime.wasm"))?)
    }

    /// The standard library.
    pub fn library(&self) -> PathBuf {
        self.0.join("lib")
    }
}

fn run_builder<'a>(arguments: impl IntoIterator<Item = &'a OsStr>) -> Result<()> {
    let mut recipe = Recipe::default();
    recipe.add("", TOOLS);
    let environment = tools::install_once(&recipe.name("python-tools"), install_tools)?;
    let sdk = tempfile::tempdir()?;
    tools::unpack(PYTHON.sdk, sdk.path())?;
    let script = sdk.path().join("guest-sdk/python/component/build.py");
    tools::run(Command::new(environment.join("bin/python")).args(["-E", "-B"]).arg(script).args(arguments))
}

fn install_tools(folder: &Path) -> Result<()> {
    python().require()?;
    tools::run(Command::new("python3").args(["-I", "-m", "venv"]).arg(folder))?;
    let list = folder.join("requirements.txt");
    fs::write(&list, TOOLS)?;
    let mut pip = Command::new(folder.join("bin/python"));
    pip.args([
        "-I",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
        "--no-deps",
    ]);
    tools::run(pip.arg("--requirement").arg(list))
}
