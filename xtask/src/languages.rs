//! Lints, types and unit tests of all the Python and JavaScript.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::examples;
use crate::shell::{Run, root, target_dir};
use crate::tools::{self, python_env};
use crate::user_cache::cache_dir;

const PYTHON_SDK: &str = "guest-sdk/python";
const CHECKS: &str = "xtask/js";
const C_WARNINGS: [&str; 5] = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"];

/// Runs ruff, mypy, ESLint and tsc, and Clang on the JavaScript runtime.
pub fn lint() -> Result<()> {
    python_tool("ruff")?.arg("check").run()?;
    python_tool("ruff")?.args(["format", "--check"]).run()?;
    mypy(&[
        "guest-sdk/python/shufflebox",
        "guest-sdk/python/component",
        "guest-sdk/python/runtime",
        "bench/peers",
    ])?;
    // Each of these files is a module named `job`, so mypy takes them one by one.
    mypy(&["cli/templates/python/job.py"])?;
    for name in examples::names()?.iter().filter(|name| examples::language(name) == Some("python")) {
        mypy(&[&format!("examples/{name}/job.py")])?;
    }
    js_tool("eslint")?.args(["--config", "xtask/js/eslint.config.js", "--max-warnings=0"]).run()?;
    install_js_tools()?;
    js_runtime_warnings()?;
    [CHECKS, "coordinator/web"].iter().try_for_each(|project| js_tool("tsc")?.args(["-p", project]).run())
}

/// Checks the JavaScript runtime's C for warnings, except the file that includes QuickJS itself.
fn js_runtime_warnings() -> Result<()> {
    examples::c_toolchain()?;
    let crates = target_dir().join("js-engine");
    let mut vendor = Command::new("cargo");
    vendor.current_dir(root().join("guest-sdk/js/engine"));
    vendor.args(["vendor", "--quiet", "--locked", "--respect-source-config"]).arg(&crates).run()?;
    let mut sources = c_files("guest-sdk/js/native")?;
    sources.retain(|path| !path.ends_with("engine.c"));
    let mut clang = Command::new("clang-19");
    clang.args(["--target=wasm32-wasi", "-std=gnu23", "-fsyntax-only", "-isystem"]);
    clang.arg(crates.join("rquickjs-sys/quickjs")).args(C_WARNINGS).args(sources).run()
}

fn c_files(folder: &str) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(root().join(folder))?.map(|entry| Ok(entry?.path()));
    let mut sources = paths.collect::<Result<Vec<_>>>()?;
    sources.retain(|path| path.extension() == Some("c".as_ref()));
    Ok(sources)
}

/// Installs the JavaScript checkers, and the SDK's build tools, against whose types its build scripts are checked.
pub fn install_js_tools() -> Result<()> {
    [CHECKS, "guest-sdk/js/component"].into_iter().try_for_each(|folder| npm_install(folder).map(drop))
}

/// Runs the Python SDK's own tests natively: once as a project's unit tests run it, and once with its C.
pub fn test_python_sdk() -> Result<()> {
    python_tool("pytest")?.args(["--quiet", PYTHON_SDK]).run()?;
    let folder = target_dir().join("python-native");
    build_python_native(&folder)?;
    // The debug allocator catches writes past a buffer's end, and objects that are used after they are freed.
    let mut with_native = python_tool("pytest")?;
    with_native.env("PYTHONPATH", folder).env("PYTHONMALLOC", "debug").args(["--quiet", PYTHON_SDK]).run()
}

/// Builds the SDK's C for this machine's Python, with all warnings as errors.
fn build_python_native(folder: &Path) -> Result<()> {
    examples::c_toolchain()?;
    fs::create_dir_all(folder)?;
    let headers = python_tool("python")?
        .args(["-c", "import sysconfig; print(sysconfig.get_path('include'))"])
        .read()?;
    let sources = c_files(&format!("{PYTHON_SDK}/native"))?;
    let mut clang = Command::new("clang-19");
    clang.args(["-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-isystem", &headers]);
    clang.args(["-fsanitize=undefined", "-fno-sanitize=function", "-fsanitize-trap=all"]);
    clang.args(C_WARNINGS);
    clang.args(sources).arg("-o").arg(folder.join("_shufflebox.so")).run()
}

/// Runs the JavaScript SDK's own tests, in Node.js.
pub fn test_js_sdk() -> Result<()> {
    let tests = fs::read_dir(root().join("guest-sdk/js/test"))?.map(|entry| Ok(entry?.path()));
    js_tool("tsx")?.args(["--test", "--test-reporter=dot"]).args(tests.collect::<Result<Vec<_>>>()?).run()
}

fn mypy(paths: &[&str]) -> Result<()> {
    let config = format!("--config-file={PYTHON_SDK}/pyproject.toml");
    python_tool("mypy")?.env("MYPYPATH", PYTHON_SDK).args([&config, "--no-error-summary"]).args(paths).run()
}

/// A command for a Python tool, which runs at the top of the checkout, as `js_tool`'s commands do.
fn python_tool(name: &str) -> Result<Command> {
    Ok(at_root(&python_env()?.join(name)))
}

fn js_tool(name: &str) -> Result<Command> {
    Ok(at_root(&npm_install(CHECKS)?.join(".bin").join(name)))
}

fn at_root(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

/// Runs `npm ci` in a folder of the checkout if its lock file has changed, and returns its `node_modules`.
fn npm_install(folder: &str) -> Result<PathBuf> {
    let folder = root().join(folder);
    let modules = folder.join("node_modules");
    let (stamp, wanted) = (modules.join(".installed"), fs::read(folder.join("package-lock.json"))?);
    let _lock = tools::lock(&cache_dir()?.join("npm.lock"))?;
    if fs::read(&stamp).ok().as_ref() != Some(&wanted) {
        eprintln!("Installing {}", modules.display());
        let quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
        Command::new("npm").current_dir(folder).arg("ci").args(quietly).run_to_stderr()?;
        fs::write(stamp, wanted)?;
    }
    Ok(modules)
}
