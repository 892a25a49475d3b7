//! The runner: the process in which a worker does all that touches one tenant's code or data.
//!
//! It compiles, parses input, runs guests in wasmtime, sorts, and encodes output. A flaw in any of those must not reach
//! other tenants, so it is [confined](confine): it holds no secret, and can open no file or socket. What it needs, it asks
//! its worker for.
//!
//! - `process` takes sessions from the worker, and `orders` carries out the one [`Order`](message::Order) of each.
//! - `message`, `channel` and `shared` are the protocol, which the worker uses too. `link` is the runner's end of it.
//! - `task` feeds a guest (a running instance of a job's code) and takes its output, through `sandbox` and `sort`.
//! - `inspect` reads a table's columns and first rows, with no guest.

pub mod channel;
pub mod message;
pub mod shared;

mod confine;
mod inspect;
mod job_cache;
mod link;
mod orders;
mod process;
mod sandbox;
mod sort;
mod task;
mod watchdog;

pub use link::{Link, OpenFile};
pub use orders::carry_out;
pub use process::{RUNNER_ARGUMENT, UNCONFINED_ARGUMENT, serve};
pub use sandbox::{ArchiveHead, Profile, Role, THREAD_STACK_BYTES, bundle, into_component};
pub use sort::{PartitionedFile, Run, block};
pub use task::{Asked, largest_pair};
pub use watchdog::{cpu_time, restart_cpu_time};
