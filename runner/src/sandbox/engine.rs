//! The process's one wasmtime engine.

use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use twox_hash::XxHash3_64;
use wasmtime::{Config, Engine, WasmBacktraceDetails, WasmFeatures};

pub const WASM_STACK_BYTES: usize = 2 << 20;

/// How often a running guest is checked against its limits, and sampled for a profile.
pub(super) const EPOCH: Duration = Duration::from_millis(10);

/// A copy of the engine's epoch counter, which wasmtime does not expose.
static EPOCHS: AtomicU64 = AtomicU64::new(0);

/// How many epochs have passed.
pub fn current_epoch() -> u64 {
    EPOCHS.load(Ordering::Relaxed)
}

/// A hash of everything that compiled code must match to be loaded.
pub fn engine_fingerprint() -> u64 {
    let mut hasher = XxHash3_64::new();
    ENGINE.precompile_compatibility_hash().hash(&mut hasher);
    hasher.finish()
}

/// The engine, set up for deterministic results. Its first use starts the thread that counts epochs.
pub static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let disabled = WasmFeatures::GC
        | WasmFeatures::EXCEPTIONS
        | WasmFeatures::THREADS
        | WasmFeatures::MEMORY64
        | WasmFeatures::CM_ASYNC;
    let mut config = Config::new();
    config
        .wasm_features(disabled, false)
        // Exact decimals are 128-bit integers.
        .wasm_wide_arithmetic(true)
        .epoch_interruption(true)
        // These two make guests faster: no check at each indirect call, and no reloading of the memory's address.
        .table_lazy_init(false)
        .memory_may_move(false)
        .max_wasm_stack(WASM_STACK_BYTES)
        .async_stack_size(2 * WASM_STACK_BYTES)
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .wasm_backtrace_max_frames(NonZeroUsize::new(100));
    let engine = Engine::new(&config).expect("these settings suit every platform that we build for");
    let ticking = engine.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(EPOCH);
            EPOCHS.fetch_add(1, Ordering::Relaxed);
            ticking.increment_epoch();
        }
    });
    engine
});
