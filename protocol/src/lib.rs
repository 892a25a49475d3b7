//! The words that clients, the coordinator and workers have in common. No logic of any of them lives here.

pub mod api;
pub mod client;
pub mod column;
pub mod counters;
pub mod description;
pub mod failure;
pub mod format;
pub mod ids;
pub mod plan;
pub mod rfc3339;
pub mod secret;
pub mod spec;
pub mod store;
pub mod tls;
pub mod units;
pub mod work;

mod text_form;
