//! The end-to-end tests. They are one binary, so that they are linked once.

mod api;
mod bounds;
mod browser;
mod c_jobs;
mod cases;
mod combiner;
mod commands;
mod compatibility;
mod datasets;
mod formats;
mod hadoop;
mod install;
mod languages;
mod model;
mod outputs;
mod recovery;
mod replay;
mod sandbox;
mod sizes;
mod stores;
mod streaming;
mod tenants;
mod tls;
mod variants;
