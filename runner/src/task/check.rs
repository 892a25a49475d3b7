//! Runs a runtime's `check` export while a job is built. It finds mistakes in the source at once, and which of the
//! project's files the job needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, anyhow};
use shufflebox_protocol::failure::{self, Failure, FailureKind};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::spec::{JobSpec, Limit, Limits};
use shufflebox_protocol::units::Size;
use wasmtime_wasi::WasiCtxBuilder;

use super::bindings::{self, Host};
use crate::link::Link;
use crate::message::{Checked, HandedFile};
use crate::sandbox::{
    Compiled, Content, FileTree, GuestConfig, Log, Role, Sandbox, check_path, explain, load,
};

const GUEST_MEMORY: Size = Size::gib(1);

/// Files that a runtime makes, each with its path.
type MadeFiles = Vec<(String, Vec<u8>)>;

/// Calls a component's `check` export. The inner error is what the job's author is told.
///
/// Offered files whose paths could not be bundled are left out.
pub fn check(
    link: &Link,
    runtime: Digest,
    offered: BTreeMap<String, HandedFile>,
) -> failure::Result<Result<Checked, String>> {
    let (compiled, bundled) = load(link, runtime, Role::Job)?;
    let offered = offered.into_iter().filter(|(name, _)| check_path(name).is_ok());
    let offered: Vec<_> =
        offered.map(|(name, file)| (name, file, Arc::new(AtomicBool::new(false)))).collect();
    let files = FileTree::new(offered.iter().map(|(name, file, is_used)| {
        (name.as_str().into(), Content { is_used: Some(is_used.clone()), ..Content::whole(link.file(*file)) })
    }));
    let made = files.and_then(|files| run(link, compiled, bundled.overlaid_with(&files)));
    let used = offered.into_iter().filter(|(.., is_used)| is_used.load(Relaxed)).map(|(name, ..)| name);
    Ok(made.map_err(|error| format!("{error:#}")).map(|made| Checked {
        used: used.collect(),
        made: made.into_iter().map(|(path, content)| (path, content.into())).collect(),
    }))
}

fn run(link: &Link, compiled: Compiled, files: FileTree) -> anyhow::Result<MadeFiles> {
    let Compiled::Component(component) = compiled else { unreachable!("a job compiles to a component") };
    let program = bindings::LINKER.instantiate_pre(&component)?;

    let config = GuestConfig {
        watchdog: link.watchdog.clone(),
        memory: JobSpec { memory: Size(2 * GUEST_MEMORY.0), ..JobSpec::default() }.memory_shares(),
        seed: 0,
        start_time: Default::default(),
        clock_is_read: Default::default(),
    };
    let host = Host::new(Log::new(Size(0)), None);
    let mut store = Sandbox::store(config, files, &mut WasiCtxBuilder::new(), Box::new(host));
    let instance = program.instantiate(&mut store).map_err(|error| in_words(*explain(&error)))?;
    let check = instance.get_typed_func::<(), (Result<MadeFiles, String>,)>(&mut store, "check");
    let check = check.map_err(anyhow::Error::from).context("the runtime has no `check` to call")?;
    let (outcome,) = check.call(&mut store, ()).map_err(|error| in_words(*explain(&error)))?;
    outcome.map_err(anyhow::Error::msg)
}

/// Words a failure for the job's author. A limit's usual message names a flag, which has no effect on `check`.
fn in_words(failure: Failure) -> anyhow::Error {
    match (failure.kind, failure.stack) {
        (FailureKind::Limit { limit: Limit::Memory }, _) => {
            anyhow!("loading the job's code took over {GUEST_MEMORY} of memory")
        }
        (FailureKind::Limit { limit: Limit::StallTime }, _) => {
            anyhow!("loading the job's code took over {} of CPU time", Limits::default().stall_time)
        }
        (_, Some(stack)) => anyhow!("{}\nstack:\n{stack}", failure.message),
        (_, None) => anyhow!(failure.message),
    }
}
