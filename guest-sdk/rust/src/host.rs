//! The imports of `wit/job.wit`. Outside WebAssembly, the test helper stands in for the host.

pub use self::bindings::shufflebox::job::host::{Column, Groups, Problem, Records};
#[cfg(target_family = "wasm")]
pub use self::bindings::shufflebox::job::host::{
    combined, count, emit, emit_to, log, open_side_records, read_groups, read_records, read_side_file,
    read_side_records, side_file_size, skip,
};
#[cfg(not(target_family = "wasm"))]
pub use crate::testing::host::*;

#[doc(hidden)]
#[allow(clippy::too_many_arguments, reason = "the canonical ABI flattens records")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "job",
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
