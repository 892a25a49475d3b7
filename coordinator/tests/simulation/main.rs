//! Drives the real scheduler, and its recovery from records, in a simulated cluster with a simulated clock.
//!
//! `world`, `coordinator`, `worker` and `model` are the cluster. Their checks, and the scheduler's own invariants, hold
//! in every test. `chaos` draws faults from a seed, and each other module scripts single situations,
//! some with the helpers of `manual`.

mod coordinator;
mod manual;
mod model;
mod worker;
mod world;

mod admission;
mod adoption;
mod advice;
mod chaos;
mod failover;
mod fetching;
mod graphs;
mod inspection;
mod lifecycle;
mod limits;
mod liveness;
mod locality;
mod placement;
mod polls;
mod preemption;
mod quotas;
mod replay_packs;
mod retries;
mod reuse;
mod scenarios;
mod sharing;
mod speculation;
mod stages;
mod status;
mod stores;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
