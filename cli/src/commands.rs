//! The subcommands: each has its arguments, and a `run` that acts on them.

pub mod author;
pub mod cluster;
pub mod component;
pub mod coordinator;
pub mod fs;
pub mod jobs;
pub mod look;
pub mod replay;
pub mod run;
pub mod store;
pub mod submit;
pub mod tenant;
pub mod worker;
