//! A worker runs tasks in a sandbox, sorts what mappers emit, and serves it to reducers.
//!
//! - `agent` talks to the coordinator, and starts an `attempt` for each container that it is granted.
//! - `task` feeds a guest and takes its output, through `sandbox` and `sort`.
//! - `shuffle` keeps, serves and fetches map output.

mod agent;
mod attempt;
mod cache;
mod jobs;
mod replay;
mod sandbox;
mod scratch;
mod server;
mod shuffle;
mod sort;
mod task;
mod watch;
mod worker;

pub use replay::{Replayed, replay};
pub use sandbox::{COMPILE_ARGUMENT, Compiler, Profile, compile_in_child, into_component};
pub use worker::{
    DEFAULT_CACHE_BYTES, DEFAULT_COMPILE_MEMORY, DEFAULT_COMPILE_TIME, Settings, Worker, machine_resources,
};
