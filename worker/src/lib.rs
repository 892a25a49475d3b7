//! The worker: it has tenants' runners carry out tasks, keeps what mappers emit, and serves it to reducers.
//!
//! It holds every token, key and socket, and so never compiles or runs a job's code, and never parses a tenant's file.
//!
//! - `agent` talks to the coordinator, and starts an `attempt` for each container that it is granted.
//! - `runners` keeps the confined processes. A `session` gives one an order, and answers its requests for files, and
//!   `results` checks what it reports.
//! - `shuffle` keeps, serves and fetches map output.
//! - `disk` shares the worker's disk between jobs, and `watchdog` notices an attempt that hangs on a disk or a store.
//! - `replay` runs one of a cluster's tasks again, with no cluster.

mod agent;
mod attempt;
mod broadcast;
mod cache;
mod compiler;
mod disk;
mod job_cache;
mod replay;
mod results;
mod reuse;
mod runners;
mod server;
mod session;
mod shuffle;
mod side_file_cache;
mod standalone;
mod watchdog;
mod worker;

pub use compiler::Compiler;
pub use replay::{Replayed, replay};
pub use runners::Runners;
pub use worker::{
    DEFAULT_CACHE_BYTES, DEFAULT_COMPILE_MEMORY, DEFAULT_COMPILE_TIME, Worker, WorkerSettings,
    machine_resources,
};
