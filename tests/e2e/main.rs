//! The end-to-end tests. They are one binary, so that they are linked once.

mod cases;
mod replay;
mod sandbox;
mod streaming;
