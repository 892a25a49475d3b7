//! Checks that an upload can run as a job, and wraps a core module into a component.

use anyhow::{Context, bail, ensure};
use shufflebox_protocol::failure::{Failure, FailureKind};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::ComponentEncoder;

/// The WASI packages that a guest may import. Importing one grants no access to files or the network.
const WASI_PACKAGES: [&str; 6] = ["cli", "clocks", "filesystem", "io", "random", "sockets"];

/// The failure for an upload that is not a job or a command.
pub fn not_runnable(cause: impl std::fmt::Display) -> Box<Failure> {
    let cause: String = format!("{cause:#}").chars().take(2000).collect();
    FailureKind::Component.because(cause)
}

/// Wraps a core module that has a `component-type` section, as an SDK's build gives it. A component is returned as it
/// is, and its imports are checked when it is loaded.
pub fn into_component(wasm: &[u8]) -> anyhow::Result<Vec<u8>> {
    if Parser::is_component(wasm) {
        return Ok(wasm.into());
    }
    ensure!(
        Parser::is_core_wasm(wasm),
        "the file is not WebAssembly: it does not start as a component or a module does"
    );
    let (mut has_world, mut imports) = (false, Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.context("the file is not valid WebAssembly")? {
            Payload::CustomSection(section) => has_world |= section.name().starts_with("component-type"),
            Payload::ImportSection(section) => imports = section.into_imports().collect::<Result<_, _>>()?,
            _ => {}
        }
    }
    ensure!(
        has_world,
        "the module is not a Shufflebox job: build it with an SDK, or if it is a WASI command, run it with --mapper"
    );
    check_imports(imports.iter().map(|import| format!("{}.{}", import.module, import.name)))?;
    ComponentEncoder::default()
        .module(wasm)?
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
        .validate(true)
        .encode()
        .context("the module is not a Shufflebox job")
}

/// Fails if any import is outside the host's interfaces, and lists each such import. wasmtime would name only the first.
pub fn check_imports(names: impl Iterator<Item = String>) -> anyhow::Result<()> {
    let is_given = |name: &String| {
        let package = name.strip_prefix("wasi:").and_then(|rest| Some(rest.split_once('/')?.0));
        name.starts_with("shufflebox:job/host@1.")
            || name.starts_with("shufflebox:tables/columns@1.")
            || name.starts_with("shufflebox:graphs/planning@1.")
            || name.starts_with("shufflebox:graphs/spill@1.")
            || name.starts_with("shufflebox:task/info@1.")
            || name.starts_with("shufflebox:runtime/interpreter@1.")
            || name.starts_with(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME)
            || package.is_some_and(|package| WASI_PACKAGES.contains(&package) && name.contains("@0.2."))
    };
    // `job.wit` takes two types from the host's interface with `use`, so a component lists them among its imports.
    let missing: Vec<_> =
        names.filter(|name| !is_given(name) && !["column", "groups"].contains(&&**name)).collect();
    if !missing.is_empty() {
        bail!("the file imports what Shufflebox does not give a job: {}", missing.join(", "));
    }
    Ok(())
}
