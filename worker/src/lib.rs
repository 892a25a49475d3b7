//! The worker: it runs tasks in a sandbox, sorts what mappers emit, and serves it to reducers.
//!
//! - `agent` talks to the coordinator, and starts an `attempt` for each container that it is granted.
//! - `task` feeds a guest (a running instance of a job's code) and takes its output, through `sandbox` and `sort`.
//! - `shuffle` keeps, serves and fetches map output.
//! - `disk` shares the worker's disk between jobs, and `watchdog` keeps each attempt within its time.
//! - `replay` runs one of a cluster's tasks again, with no cluster.

mod agent;
mod attempt;
mod broadcast;
mod cache;
mod disk;
mod inspect;
mod job_cache;
mod replay;
mod reuse;
mod sandbox;
mod scratch;
mod server;
mod shuffle;
mod side_file_cache;
mod sort;
mod task;
mod watchdog;
mod worker;

pub use replay::{Replayed, replay};
pub use sandbox::{COMPILE_ARGUMENT, Compiler, Profile, bundle, compile_in_child, into_component};
pub use task::{Checked, check};
pub use worker::{
    DEFAULT_CACHE_BYTES, DEFAULT_COMPILE_MEMORY, DEFAULT_COMPILE_TIME, Worker, WorkerSettings,
    machine_resources,
};
