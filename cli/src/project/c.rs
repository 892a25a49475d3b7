//! Jobs in C, which Clang builds together with the SDK.

use std::fs;
use std::process::Command;

use anyhow::Result;
use include_dir::include_dir;

use super::tools::{self, Check, first_line};
use super::{Embedded, Language, Project, embedded};

const SDK: &str = "guest-sdk/c";
const CLANG: &str = "clang-19";
const TARGET: &str = "--target=wasm32-wasi";

pub static C: Language = Language {
    name: "c",
    recognises: |dir| dir.join("job.c").is_file(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/c"),
    sdk: &[Embedded::Folder(SDK, include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/c"))],
    sources: &[".c", ".h"],
    build_reads_data_files: false,
    checks,
    build,
};

/// Clang, targeting WASI. `SHUFFLEBOX_CLANG` names another Clang than Debian's, such as wasi-sdk's.
fn clang() -> Command {
    let mut clang = Command::new(std::env::var_os("SHUFFLEBOX_CLANG").unwrap_or(CLANG.into()));
    clang.arg(TARGET);
    clang
}

fn checks() -> Vec<Check> {
    let finds_file = |print_flag| {
        first_line(clang().arg(print_flag))
            .is_some_and(|path| path.starts_with('/') && fs::exists(path).unwrap_or(false))
    };
    let can_link = ["-print-prog-name=wasm-ld", "-print-file-name=libc.a", "-print-libgcc-file-name"]
        .into_iter()
        .all(finds_file);
    vec![Check {
        name: "Clang with WASI's linker and libraries",
        found: first_line(clang().arg("--version")).filter(|_| can_link),
        install: "sudo apt-get install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32".into(),
    }]
}

fn build(project: &Project) -> Result<Vec<u8>> {
    let (work_dir, module) = (project.work_dir(), project.work_dir().join("module.wasm"));
    let sdk = C.sdk.iter().flat_map(Embedded::files).map(|(path, _)| work_dir.join(path));
    let sources =
        project.sources()?.into_iter().chain(sdk).filter(|path| path.extension() == Some("c".as_ref()));
    let mut clang = clang();
    clang.args(["-O2", "-flto", "-msimd128", "-mbulk-memory", "-Wall", "-Wextra", "-mexec-model=reactor"]);
    // So that the component is the same in any folder.
    clang.arg(format!("-ffile-prefix-map={}/=", project.dir.display()));
    // With the stack first, an overflow traps instead of running into the job's data.
    clang.arg("-Wl,-z,stack-size=1048576,--stack-first,--strip-debug");
    tools::run(clang.arg("-I").arg(work_dir.join(SDK)).args(sources).arg("-o").arg(&module))?;

    let mut wasm = fs::read(module)?;
    embedded::add_job_world(&mut wasm)?;
    Ok(wasm)
}
