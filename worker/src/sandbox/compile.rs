//! Compiles WebAssembly to native code, and caches the result.
//!
//! A crafted file can make a compiler take any time and memory. So the worker starts its own program as a child
//! process, which watches its own limits.

use std::cell::LazyCell;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Signal;
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::{Size, Span};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use wasmtime::component::Component;
use wasmtime::{Engine, Module, Precompiled};
use xxhash_rust::xxh3::Xxh3;

use super::bundle::{Archive, Bundle};
use super::engine::ENGINE;
use super::files::FileTree;
use super::wrap::{into_component, not_runnable};
use crate::cache::{Cache, PinnedFile};
use crate::scratch::disk_failure;
use crate::watchdog::{Watchdog, cpu_time};

/// The first argument with which a worker starts its own program to compile.
pub const COMPILE_ARGUMENT: &str = "--compile-for-worker";

/// What a file is compiled as: a job for the guest contract, or a command for streaming mode.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Role {
    Job,
    Command,
}

/// Native code that is loaded, and not yet linked.
pub enum Compiled {
    Component(Component),
    /// A preview 1 command. Go's runtime does not survive being wrapped.
    Module(Module),
}

/// Compiles jobs' code within limits, and keeps the native code in a cache on disk.
pub struct Compiler {
    cache: Cache,
    cpu_time: Span,
    memory: Size,
}

/// What the worker asks of the child process, as its second argument.
#[derive(Serialize, Deserialize)]
struct Request {
    /// The child reads the WebAssembly from this file, and overwrites it with the native code.
    file: PathBuf,
    role: Role,
    cpu_time: Span,
    memory: Size,
    parent: u32,
}

/// What the child prints: how compiling went, and the CPU time that it took.
type Answer = (Result<()>, Duration);

impl Compiler {
    /// A compiler whose limits on time and memory are for each component. Processes of one user may share `cache_dir`.
    pub fn new(cache_dir: PathBuf, cache_bytes: Size, cpu_time: Span, memory: Size) -> Self {
        Self { cache: Cache::new(cache_dir, cache_bytes), cpu_time, memory }
    }

    /// Loads the native code and the bundled files of the upload with this digest. `fetch` gives the upload, and is
    /// called only if the cache lacks something.
    ///
    /// Under an upload's digest the cache has its native code, or for a bundle an archive of its files. The archive has
    /// the digest of the runtime, which is cached as if it had been uploaded alone.
    pub(crate) fn load(
        &self,
        tenant: &TenantName,
        digest: Digest,
        role: Role,
        watchdog: &Watchdog,
        fetch: impl Fn() -> Result<Bytes>,
    ) -> Result<(Compiled, FileTree)> {
        let upload = LazyCell::new(|| match fetch()? {
            wasm if Digest::of(&wasm) == digest => Ok(wasm),
            _ => Err(FailureKind::StoreUnavailable.because("the component arrived damaged")),
        });
        let bundle = || Bundle::parse(upload.as_ref().map_err(Clone::clone)?).map_err(not_runnable);
        let cached = self.cache.get(tenant, cache_key(digest, role), watchdog, |file| match bundle()? {
            bundle if bundle.has_files() => bundle.write_archive(file, role).map_err(disk_failure),
            bundle => self.compile_to(file, &bundle.runtime(), role, watchdog),
        })?;
        let (code, files) = match Archive::open(&cached.file).map_err(|error| discard(&cached, error))? {
            None => (cached, FileTree::default()),
            Some(Archive { runtime, role, files }) => {
                let compile = |file: &_| self.compile_to(file, &bundle()?.runtime(), role, watchdog);
                (self.cache.get(tenant, cache_key(runtime, role), watchdog, compile)?, files)
            }
        };
        Ok((deserialize(&code.path).map_err(|error| discard(&code, error))?, files))
    }

    fn compile_to(&self, file: &Path, wasm: &[u8], role: Role, watchdog: &Watchdog) -> Result<()> {
        std::fs::write(file, wasm).map_err(disk_failure)?;
        let Self { cpu_time, memory, .. } = *self;
        let request = Request { file: file.into(), role, cpu_time, memory, parent: std::process::id() };
        let (outcome, cpu) = watchdog.block_on_long_work(ask_child(&request))?;
        watchdog.charge_child(cpu);
        outcome
    }
}

fn cache_key(digest: Digest, role: Role) -> Digest {
    let mut engine = Xxh3::new();
    ENGINE.precompile_compatibility_hash().hash(&mut engine);
    Digest::of(format!("{digest} {role:?} {}", engine.finish()))
}

/// Deletes a file of the cache that cannot be loaded, so that the next attempt makes it again.
fn discard(cached: &PinnedFile, error: impl Display) -> Box<Failure> {
    let _ = std::fs::remove_file(&cached.path);
    FailureKind::Disk.because(format_args!("cannot load compiled code from the cache: {error:#}"))
}

fn deserialize(path: &Path) -> wasmtime::Result<Compiled> {
    let kind = Engine::detect_precompiled_file(path)?;
    // SAFETY: the cache is private to this user. Only our own child writes to it, and only to drafts, so a
    // file never changes once it has its final name.
    unsafe {
        match kind {
            Some(Precompiled::Module) => Module::deserialize_file(&ENGINE, path).map(Compiled::Module),
            _ => Component::deserialize_file(&ENGINE, path).map(Compiled::Component),
        }
    }
}

async fn ask_child(request: &Request) -> Result<Answer> {
    let failed = |error: &dyn std::error::Error| {
        FailureKind::Internal.because(format_args!("cannot start the compiler: {error}"))
    };
    // This name stays good when an upgrade replaces the program's file.
    let program =
        if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
    let output = tokio::process::Command::new(program.map_err(|error| failed(&error))?)
        .arg(COMPILE_ARGUMENT)
        .arg(serde_json::to_string(request).map_err(|error| failed(&error))?)
        .env_clear()
        .stdin(Stdio::null())
        .process_group(0)
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| failed(&error))?;
    serde_json::from_slice(&output.stdout).map_err(|_| {
        match output.status.signal().and_then(Signal::from_named_raw) {
            Some(Signal::KILL | Signal::TERM) => FailureKind::Internal.because("the compiler was killed"),
            _ => not_runnable(format_args!(
                "the compiler crashed: {}",
                String::from_utf8_lossy(&output.stderr)
            )),
        }
    })
}

/// The `main` of the child process, for a program whose first argument is [`COMPILE_ARGUMENT`].
pub fn compile_in_child() -> ExitCode {
    let Some(request) = std::env::args().nth(2).and_then(|text| serde_json::from_str::<Request>(&text).ok())
    else {
        return ExitCode::from(2);
    };
    std::thread::scope(|threads| {
        let compiling = std::thread::Builder::new().stack_size(super::THREAD_STACK_BYTES);
        let compiling = compiling.spawn_scoped(threads, || {
            // It uses every idle core, but yields to running tasks.
            let _ = rustix::process::nice(5);
            answer(compile(&request))
        });
        compiling.map_or(ExitCode::FAILURE, |compiling| watch_limits(&request, || compiling.is_finished()))
    })
}

fn compile(request: &Request) -> Result<()> {
    let wasm = std::fs::read(&request.file).map_err(disk_failure)?;
    let code = match request.role {
        Role::Command if wasmparser::Parser::is_core_wasm(&wasm) => ENGINE.precompile_module(&wasm),
        _ => ENGINE.precompile_component(&into_component(&wasm).map_err(not_runnable)?),
    };
    let code = code.map_err(|error| not_runnable(error.context("the file is not valid WebAssembly")))?;
    std::fs::write(&request.file, code).map_err(disk_failure)
}

/// Ends the child when it passes a limit, when its parent has gone, or when the compiler has panicked.
fn watch_limits(request: &Request, panicked: impl Fn() -> bool) -> ! {
    let Request { cpu_time: time, memory, .. } = *request;
    let (mut system, me) = (System::new(), Pid::from_u32(std::process::id()));
    while !panicked() && parent_id() == request.parent {
        std::thread::sleep(Duration::from_millis(10));
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[me]), false, wanted);
        if system.process(me).is_some_and(|process| process.memory() > memory.0) {
            answer(Err(Limit::CompileMemory.exceeded(format_args!("compiling the job took over {memory}"))));
        }
        if cpu_time(ClockId::ProcessCPUTime) > time.0 {
            answer(Err(
                Limit::CompileTime.exceeded(format_args!("compiling the job took over {time} of CPU time"))
            ));
        }
    }
    std::process::exit(1)
}

/// Prints the answer and exits. Stdout stays locked, so if two threads answer, only the first is heard.
fn answer(outcome: Result<()>) -> ! {
    let answer: Answer = (outcome, cpu_time(ClockId::ProcessCPUTime));
    let mut stdout = std::io::stdout().lock();
    let sent = serde_json::to_writer(&mut stdout, &answer).is_ok() && stdout.flush().is_ok();
    std::process::exit(i32::from(!sent))
}
