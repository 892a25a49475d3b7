//! Runs untrusted WebAssembly, with bounded memory and time, and the same way every time.
//!
//! WASI is linked with nothing granted. What a guest may do besides is up to whoever links it.

mod clock;
mod command;
mod compile;
mod engine;
mod limiter;
mod log;
mod profile;
mod stdio;
mod trap;
mod wrap;

use std::sync::Arc;

use chrono::{DateTime, Utc};
pub use command::Command;
pub use compile::{COMPILE_ARGUMENT, Compiled, Compiler, Role, compile_in_child};
pub use log::Log;
pub use profile::Profile;
use rand::SeedableRng;
use rand::rngs::StdRng;
use shufflebox_protocol::spec::MemoryShares;
pub use stdio::{Stdin, Stdout};
pub use trap::{explain, is_trap};
use wasmtime::component::Linker;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{WasiCtxBuilder, WasiCtxView, WasiView};
pub use wrap::{check_imports, into_component, not_runnable};

use self::clock::Clock;
use self::engine::ENGINE;
use self::limiter::Limiter;
use crate::watch::Watch;

/// What a thread that runs guests needs, well above what the guests themselves may use.
pub const THREAD_STACK_BYTES: usize = 4 * engine::WASM_STACK_BYTES;

/// WASI resources that a guest may hold at once. Each takes the host's memory.
const MAX_HANDLES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// All that decides how a guest runs, besides its input.
pub struct Conditions {
    pub watch: Arc<Watch>,
    pub memory: MemoryShares,
    pub seed: u64,
    pub start_time: DateTime<Utc>,
    pub profile: Option<Profile>,
}

pub struct Sandbox<T> {
    /// It serves both WASI 0.2 and preview 1.
    wasi: WasiP1Ctx,
    clock: Clock,
    limiter: Limiter,
    pub host: T,
}

impl<T: Send + 'static> Sandbox<T> {
    /// `wasi` brings the streams, arguments and environment.
    pub fn store(conditions: Conditions, wasi: &mut WasiCtxBuilder, host: T) -> Store<Self> {
        let Conditions { watch, memory, seed, start_time, profile } = conditions;
        let clock = Clock::starting_at(start_time);
        let mut wasi = wasi
            .wall_clock(clock.clone())
            .monotonic_clock(clock.clone())
            .secure_random(StdRng::seed_from_u64(seed))
            .insecure_random(StdRng::seed_from_u64(!seed))
            .insecure_random_seed(seed.into())
            .max_random_size(MAX_RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build_p1();
        wasi.ctx().table.set_max_capacity(MAX_HANDLES);

        let mut store = Store::new(&ENGINE, Self { wasi, clock, limiter: Limiter::new(memory.guest), host });
        store.limiter(|sandbox| &mut sandbox.limiter);
        store.set_hostcall_fuel(memory.io.bytes());
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |store| {
            watch.check()?;
            if let Some(profile) = &profile {
                profile.sample(&store);
            }
            Ok(UpdateDeadline::Continue(1))
        });
        store
    }

    pub fn linker() -> wasmtime::Result<Linker<Self>> {
        let mut linker = Linker::new(&ENGINE);
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        clock::shadow_sleep(&mut linker)?;
        Ok(linker)
    }
}

impl<T: Send> WasiView for Sandbox<T> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}
