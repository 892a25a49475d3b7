//! The project's own tasks. The tests and the benchmarks call the same installers.

pub mod demo;
pub mod dist;
pub mod examples;
pub mod go;
pub mod host;
pub mod languages;
pub mod lint;
pub mod nginx;
pub mod peers;
pub mod servers;
pub mod shell;
pub mod suites;
pub mod tools;

// Shared with the CLI, which must find the tools that xtask installs. It is included by path, since a dependency on
// the CLI would make every task build it.
#[path = "../../cli/src/user_cache.rs"]
mod user_cache;
