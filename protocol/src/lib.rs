//! What clients, the coordinator and workers have in common: ids, the job spec, messages, typed failures, and the
//! HTTP client and server that carry them.
//!
//! It holds no scheduling, storage or sandbox logic, and depends on no other Shufflebox crate.

pub mod api;
pub mod client;
pub mod column;
pub mod counters;
pub mod description;
pub mod draft;
pub mod failure;
pub mod file_batch;
pub mod filter;
pub mod format;
pub mod graph;
pub mod ids;
pub mod message;
pub mod plan;
pub mod rfc3339;
pub mod secret;
pub mod server;
pub mod sources;
pub mod spec;
pub mod store;
pub mod tls;
pub mod units;
pub mod work;

mod text_form;
