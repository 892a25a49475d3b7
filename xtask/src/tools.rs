//! Installers. Each says what it installs, does so once, and may be called from several processes at a time.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, forget_own_package, on_path, root, target_dir};
use crate::user_cache::cache_dir;

/// The target that Rust jobs are built for.
pub const WASM_TARGET: &str = "wasm32-unknown-unknown";
/// conda-forge has no WebAssembly target for the version that the host builds with.
const CONDA_RUST: &str = "1.96.0";

/// Takes the file lock at this path, waiting for any other thread or process. Dropping the file releases it.
pub fn lock(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let file = File::create(path)?;
    file.lock()?;
    Ok(file)
}

/// The cache's folder `name`, which `install` fills unless it last did so from the same `recipe`.
/// When `install` is called, the folder may be missing, or hold what an earlier or interrupted call left.
pub fn install_once(name: &str, recipe: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache_dir()?.join(name);
    let _lock = lock(&cache_dir()?.join(format!("{name}.lock")))?;
    let stamp = folder.join(".installed");
    if fs::read_to_string(&stamp).ok().as_deref() != Some(recipe) {
        eprintln!("Installing {name} into {}", folder.display());
        install(&folder).with_context(|| format!("cannot install {name}"))?;
        fs::write(stamp, recipe)?;
    }
    Ok(folder)
}

/// The `bin` folder of an environment with these packages from conda-forge.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = install_once(name, &packages.join(" "), |folder| {
        let micromamba =
            on_path("micromamba").context("it comes from conda-forge, which needs micromamba")?;
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        Command::new(micromamba)
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(folder)
            .args(packages)
            .run_to_stderr()
    })?;
    Ok(folder.join("bin"))
}

/// The `bin` folder of a Python environment with these pinned requirements, one a line.
pub fn venv(name: &str, requirements: &str) -> Result<PathBuf> {
    let folder = install_once(name, requirements, |folder| {
        Command::new("python3").args(["-m", "venv"]).arg(folder).run_to_stderr()?;
        let list = folder.join("requirements.txt");
        fs::write(&list, requirements)?;
        Command::new(folder.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"])
            .arg(list)
            .run_to_stderr()
    })?;
    Ok(folder.join("bin"))
}

/// The `bin` folder of the Python environment that has all of `xtask/requirements.txt`.
pub fn python_env() -> Result<PathBuf> {
    venv("python-env", include_str!("../requirements.txt"))
}

/// Installs those of Debian's packages that are missing. It never calls sudo: without root, it says what to run.
pub fn debian(packages: &[&str]) -> Result<()> {
    let installed = |package: &str| {
        let query =
            Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]).output();
        query.is_ok_and(|query| query.stdout == b"installed")
    };
    let _lock = lock(&cache_dir()?.join("debian.lock"))?;
    let missing: Vec<&str> = packages.iter().copied().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    ensure!(Command::new("id").arg("-u").read()? == "0", "run `sudo apt-get install {names}` first");
    eprintln!("Installing Debian's {names}");
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.env("DEBIAN_FRONTEND", "noninteractive").args(["-qq", "-o", "DPkg::Lock::Timeout=600"]);
        apt
    };
    apt().arg("update").run_to_stderr()?;
    apt().args(["install", "--yes", "--no-install-recommends"]).args(missing).run_to_stderr()
}

/// The program that tests the API against its OpenAPI document.
pub fn schemathesis() -> Result<PathBuf> {
    Ok(venv("schemathesis", "schemathesis==4.32.5")?.join("schemathesis"))
}

/// The browser. Its driver, `chromedriver`, is on `PATH` too.
pub fn chromium() -> Result<PathBuf> {
    if on_path("chromium").is_none() || on_path("chromedriver").is_none() {
        debian(&["chromium", "chromium-driver"])?;
    }
    on_path("chromium").context("chromium is not on PATH")
}

/// The `bin` folder of conda-forge's Rust, which has rustfmt, clippy and the WebAssembly target.
pub fn conda_rust() -> Result<PathBuf> {
    let packages = [format!("rust={CONDA_RUST}"), format!("rust-std-{WASM_TARGET}={CONDA_RUST}")];
    conda(&format!("rust-{CONDA_RUST}"), &packages.each_ref().map(String::as_str))
}

/// Makes sure that some Rust can build for WebAssembly. Returns its `bin` folder, unless it is the one on `PATH`.
pub fn wasm_rust() -> Result<Option<PathBuf>> {
    let libraries =
        Command::new("rustc").args(["--print", "target-libdir", "--target", WASM_TARGET]).read()?;
    if Path::new(&libraries).is_dir() {
        return Ok(None);
    }
    if on_path("micromamba").is_some() {
        return conda_rust().map(Some);
    }
    eprintln!("Installing Rust's {WASM_TARGET} target with rustup");
    Command::new("rustup").args(["target", "add", WASM_TARGET]).run_to_stderr().map(|()| None)
}

/// Where all guest workspaces build, so that they share the SDK and its dependencies.
pub fn guest_target_dir() -> PathBuf {
    target_dir().join("guests")
}

/// A cargo that can build for WebAssembly, in a guest workspace such as `examples`.
pub fn guest_cargo(workspace: &str) -> Result<Command> {
    let mut cargo = Command::new("cargo");
    if let Some(bin) = wasm_rust()? {
        cargo.path_first(&bin);
    }
    forget_own_package(&mut cargo);
    cargo.current_dir(root().join(workspace)).env("CARGO_TARGET_DIR", guest_target_dir());
    // These name the host's toolchain, and `cargo clippy` would follow them.
    cargo.env_remove("CARGO").env_remove("RUSTC");
    Ok(cargo)
}
