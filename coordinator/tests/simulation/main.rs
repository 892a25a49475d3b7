//! Drives the real scheduler, and its recovery from records, in a simulated cluster with a simulated clock.
//!
//! `chaos` draws faults from a seed. `scenarios` and `sharing` script one situation each. The
//! checks in `world` and `worker` hold in all of them.

mod chaos;
mod coordinator;
mod model;
mod scenarios;
mod sharing;
mod worker;
mod world;
