//! The process's one wasmtime engine.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;

use wasmtime::{Config, Engine, WasmBacktraceDetails, WasmFeatures};

pub const WASM_STACK_BYTES: usize = 2 << 20;

/// How often a running guest is checked against its limits, and sampled for a profile.
const EPOCH: Duration = Duration::from_millis(10);

pub static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let left_out = WasmFeatures::GC
        | WasmFeatures::EXCEPTIONS
        | WasmFeatures::THREADS
        | WasmFeatures::MEMORY64
        | WasmFeatures::CM_ASYNC;
    let mut config = Config::new();
    config
        .wasm_features(left_out, false)
        .epoch_interruption(true)
        // Each spares running code a check: at every indirect call, and for where its memory is.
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
            ticking.increment_epoch();
        }
    });
    engine
});
