//! The imports of the interfaces in `wit/`. Outside WebAssembly, the test helper stands in for the host.

#[cfg(target_family = "wasm")]
pub use self::bindings::shufflebox::graphs::{
    planning::sizes,
    spill::{clear_blocks, read_block, write_block},
};
pub use self::bindings::shufflebox::job::host::{Column, Groups, Problem, Records};
#[cfg(target_family = "wasm")]
pub use self::bindings::shufflebox::job::host::{
    combined, count, emit, emit_to, log, open_side_records, read_groups, read_side_file, side_file_size, skip,
};
#[cfg(target_family = "wasm")]
pub use self::bindings::shufflebox::tables::columns::read_batch;
pub use self::bindings::shufflebox::tables::columns::{Array, Batch, Layout};
#[cfg(target_family = "wasm")]
pub use self::bindings::shufflebox::task::info::{index, start_time};
#[cfg(not(target_family = "wasm"))]
pub use crate::testing::host::*;

#[doc(hidden)]
#[allow(clippy::too_many_arguments, reason = "the canonical ABI flattens records")]
pub mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit", "../../wit/tables", "../../wit/graphs", "../../wit/task"],
        inline: "
            package shufflebox:sdk;

            world job {
                include shufflebox:tables/table-job@1.0.0;
                import shufflebox:graphs/planning@1.0.0;
                import shufflebox:graphs/spill@1.0.0;
                import shufflebox:task/info@1.0.0;
            }",
        world: "shufflebox:sdk/job",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_job",
        default_bindings_module: "::shufflebox::internal::bindings",
    });
}

#[cfg(target_family = "wasm")]
pub fn fail(problem: &Problem) -> ! {
    bindings::shufflebox::job::host::fail(problem);
    std::process::abort()
}

/// The bytes of memory that the guest has taken. It never gives any back.
#[cfg(target_family = "wasm")]
pub fn memory_used() -> u64 {
    std::arch::wasm32::memory_size(0) as u64 * 0x1_0000
}
