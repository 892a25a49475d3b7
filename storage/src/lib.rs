//! Where a job's data lives, and how it is laid out. Nothing here knows of scheduling or WebAssembly.
//!
//! The coordinator [lists](listing) a job's inputs and cuts them into [splits]. A task [reads](input) its split as
//! [batches](batch), and [writes](output) files that nobody sees until the coordinator publishes them.

pub mod address;
pub mod batch;
pub mod buffer_pool;
pub mod data_folder;
pub mod disk_reserve;
pub mod encoding;
pub mod fs;
pub mod input;
pub mod listing;
pub mod local_version;
pub mod output;
pub mod path;
pub mod scratch;
pub mod small_bytes;
pub mod splits;

mod byte_mask;
mod page_cache;
mod pairs;
mod store;
#[cfg(test)]
mod tests;

pub use pairs::concatenate_pairs;
pub use store::{ByteStream, Entry, EntryKind, Fence, PinnedFile, Store, Stores};
