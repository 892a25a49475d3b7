//! Runs a runtime's `check` export while a job is built. It finds mistakes in the source at once, and which of the
//! project's files the job needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use shufflebox_protocol::failure::{Failure, FailureKind};
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::spec::{JobSpec, Limit, Limits};
use shufflebox_protocol::units::Size;
use wasmtime_wasi::WasiCtxBuilder;

use super::bindings::{self, Host};
use crate::sandbox::{
    Compiled, Compiler, Content, FileTree, GuestConfig, Log, OfferedFile, Role, Sandbox, THREAD_STACK_BYTES,
    check_path, explain,
};
use crate::watchdog::Watchdog;

const GUEST_MEMORY: Size = Size::gib(1);

/// Files that a runtime makes, each with its path.
type MadeFiles = Vec<(String, Vec<u8>)>;

/// What a job needs besides its source.
pub struct Checked {
    /// The names of the offered files that the runtime opened, or asked the status of.
    pub used: BTreeSet<String>,
    /// What the runtime made to spare tasks the work, such as bytecode.
    pub made: MadeFiles,
}

/// Calls a component's `check` export. If that returns an error, the error has its text.
///
/// `offered` maps the guest's paths to files of this machine. Those whose paths could not be bundled are left out.
/// It blocks, and may be called inside or outside of a tokio runtime.
pub fn check(
    compiler: &Compiler,
    tenant: &TenantName,
    runtime: &[u8],
    offered: &BTreeMap<String, PathBuf>,
) -> anyhow::Result<Checked> {
    let offered: Vec<_> = (offered.iter().filter(|(name, _)| check_path(name).is_ok()))
        .map(|(name, path)| (name.as_str(), Arc::new(OfferedFile { path: path.clone(), used: false.into() })))
        .collect();
    let files =
        FileTree::new(offered.iter().map(|(name, file)| ((*name).into(), Content::Offered(file.clone()))))?;
    let made = std::thread::scope(|threads| {
        // As an attempt, it has a thread of its own, with a large stack and a runtime to block on.
        let thread =
            std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn_scoped(threads, || {
                let tokio =
                    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
                let _entered = tokio.enter();
                run(compiler, tenant, runtime, &files)
            })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let used = offered.into_iter().filter(|(_, file)| file.used.load(Relaxed));
    Ok(Checked { used: used.map(|(name, _)| name.into()).collect(), made })
}

fn run(
    compiler: &Compiler,
    tenant: &TenantName,
    runtime: &[u8],
    offered: &FileTree,
) -> anyhow::Result<MadeFiles> {
    let watchdog = Watchdog::new(Arc::default(), Limits::default());
    let fetch = || Ok(Bytes::copy_from_slice(runtime));
    let (compiled, bundled) = compiler.load(tenant, Digest::of(runtime), Role::Job, &watchdog, fetch)?;
    let Compiled::Component(component) = compiled else { unreachable!("a job compiles to a component") };
    let program = bindings::linker()?.instantiate_pre(&component)?;

    let config = GuestConfig {
        watchdog,
        memory: JobSpec { memory: Size(2 * GUEST_MEMORY.0), ..JobSpec::default() }.memory_shares(),
        seed: 0,
        start_time: Default::default(),
        clock_is_read: Default::default(),
    };
    let host = Host::new(Log::new(Size(0)), None);
    let files = bundled.overlaid_with(offered);
    let mut store = Sandbox::store(config, files, &mut WasiCtxBuilder::new(), Box::new(host));
    let instance = program.instantiate(&mut store).map_err(|error| in_words(*explain(&error)))?;
    let check = instance.get_typed_func::<(), (Result<MadeFiles, String>,)>(&mut store, "check");
    let check = check.map_err(anyhow::Error::from).context("the runtime has no `check` to call")?;
    let (outcome,) = check.call(&mut store, ()).map_err(|error| in_words(*explain(&error)))?;
    outcome.map_err(anyhow::Error::msg)
}

/// A limit's own message names a flag, which would not raise it here.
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
