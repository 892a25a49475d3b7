//! Runs untrusted WebAssembly, with bounded memory and time, and the same way every time.
//!
//! WASI is linked with no sockets or real clock, and with a virtual, read-only file system. Any further
//! host functions come from the module that links the guest: `task::bindings` for a job, and none for a streaming
//! command.

mod bundle;
mod clock;
mod command;
mod compile;
mod engine;
mod files;
mod limiter;
mod log;
mod profile;
mod random;
mod stdio;
mod trap;
mod wrap;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use bundle::{ArchiveHead, Bundle, bundle};
use chrono::{DateTime, Utc};
pub use command::WasiCommand;
pub use compile::{Compiled, Role, compile, load};
pub use engine::engine_fingerprint;
pub use files::{Content, FileTree, check_path, check_paths};
pub use log::Log;
pub use profile::{HostWork, Profile, charge_host_time};
use shufflebox_protocol::spec::MemoryShares;
pub use stdio::{Stdin, Stdout};
pub use trap::{InterpretedStack, explain, is_trap};
use wasmtime::component::Linker;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{WasiCtxBuilder, WasiCtxView, WasiView};
pub use wrap::{check_imports, into_component, not_runnable};

use self::clock::Clock;
use self::engine::ENGINE;
use self::files::preview1::Descriptors;
use self::limiter::MemoryLimiter;
use self::random::Random;
use crate::watchdog::Watchdog;

/// The stack size of a thread that runs guests, well above the stack that a guest itself may use.
pub const THREAD_STACK_BYTES: usize = 4 * engine::WASM_STACK_BYTES;

/// WASI resources that a guest may hold at once. Each takes the host's memory.
const MAX_HANDLES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// A guest's limits, clock and seed: all that decides how it runs, besides its input.
pub struct GuestConfig {
    pub watchdog: Arc<Watchdog>,
    pub memory: MemoryShares,
    pub seed: u64,
    pub start_time: DateTime<Utc>,
    /// Set if the guest reads the wall clock.
    pub clock_is_read: Arc<AtomicBool>,
}

/// The data of a guest's wasmtime store.
///
/// It is one concrete type for jobs and streaming commands alike. WASI's bindings are generic over it, so each further
/// type would compile all of them again.
pub struct Sandbox {
    /// The state of WASI, for both 0.2 and preview 1.
    wasi: WasiP1Ctx,
    clock: Clock,
    files: FileTree,
    /// The files that a preview 1 guest has open. WASI 0.2 keeps its handles in `wasi`.
    descriptors: Descriptors,
    limiter: MemoryLimiter,
    /// Set while an interpreter loads the job's modules. Random bytes are then the same in every task.
    pub is_loading: Arc<AtomicBool>,
    /// The state of the host functions that are linked besides WASI. Only the module that links them knows its type.
    pub host: Box<dyn Any + Send>,
}

impl Sandbox {
    /// Makes the store for one guest. `wasi` brings its streams, arguments and environment.
    pub fn store(
        config: GuestConfig,
        files: FileTree,
        wasi: &mut WasiCtxBuilder,
        host: Box<dyn Any + Send>,
    ) -> Store<Self> {
        let GuestConfig { watchdog, memory, seed, start_time, clock_is_read } = config;
        let (clock, is_loading) = (Clock::starting_at(start_time, clock_is_read), Arc::default());
        if !files.is_empty() {
            wasi.initial_cwd(files::ROOT);
        }
        let mut wasi = wasi
            .wall_clock(clock.clone())
            .monotonic_clock(clock.clone())
            .secure_random(Random::new(seed, &is_loading))
            .insecure_random(Random::new(!seed, &is_loading))
            .insecure_random_seed(seed.into())
            .max_random_size(MAX_RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build_p1();
        wasi.ctx().table.set_max_capacity(MAX_HANDLES);

        let (descriptors, limiter) = (Descriptors::preopen(&files), MemoryLimiter::new(memory.guest));
        let mut store =
            Store::new(&ENGINE, Self { wasi, clock, files, descriptors, limiter, is_loading, host });
        store.limiter(|sandbox| &mut sandbox.limiter);
        store.set_hostcall_fuel(memory.io.bytes());
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |store| {
            watchdog.check()?;
            profile::charge_guest_time(&store);
            Ok(UpdateDeadline::Continue(1))
        });
        store
    }

    /// A linker with WASI 0.2 in it.
    pub fn linker() -> wasmtime::Result<Linker<Self>> {
        let mut linker = Linker::new(&ENGINE);
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        clock::shadow_sleep(&mut linker)?;
        files::preview2::shadow(&mut linker)?;
        Ok(linker)
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}
