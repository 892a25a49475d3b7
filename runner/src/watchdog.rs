//! Keeps a guest within its time, stops it when the worker asks, and shows the worker that the session is alive.
//!
//! While guest code runs, [`Watchdog::check`] is called every few milliseconds, and ends a guest that uses too much CPU
//! time or computes without reading or writing. The worker, not this check, detects a session that hangs altogether.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::spec::{Limit, Limits};

use crate::shared::SharedMemory;

thread_local! {
    /// The CPU time that this thread spent on earlier tasks.
    static EARLIER_CPU_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The CPU time that this thread has used since it began, or since it called [`restart_cpu_time`].
pub fn cpu_time() -> Duration {
    thread_clock().saturating_sub(EARLIER_CPU_TIME.get())
}

/// Sets [`cpu_time`] to zero, for a thread that starts another task.
pub fn restart_cpu_time() {
    EARLIER_CPU_TIME.set(thread_clock());
}

fn thread_clock() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// One session's checks. The session has a thread to itself, so that thread's CPU time is the task's.
pub struct Watchdog {
    memory: Arc<SharedMemory>,
    limits: Limits,
    /// Whether data has moved since the last check.
    progressed: AtomicBool,
    progressed_at_cpu_nanos: AtomicU64,
}

impl Watchdog {
    pub fn new(memory: Arc<SharedMemory>, limits: Limits) -> Self {
        Self { memory, limits, progressed: true.into(), progressed_at_cpu_nanos: 0.into() }
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        self.memory.vitals().progress.store((done as f32 / total.max(1) as f32).to_bits(), Relaxed);
    }

    pub fn set_deferred_bytes(&self, bytes: u64) {
        self.memory.vitals().deferred_bytes.store(bytes, Relaxed);
    }

    /// Notes that data moved, and fails if the attempt was stopped. It is cheap enough for every batch and block.
    pub fn note_progress(&self) -> Result<()> {
        self.progressed.store(true, Relaxed);
        self.keep_alive()
    }

    fn keep_alive(&self) -> Result<()> {
        let vitals = self.memory.vitals();
        vitals.pulse.store(vitals.pulse.load(Relaxed).wrapping_add(1), Relaxed);
        match vitals.stop.load(Relaxed) {
            true => Err(FailureKind::Stopped.because("the attempt was stopped")),
            false => Ok(()),
        }
    }

    /// Called on the session's thread at each wasmtime epoch tick while the guest is running.
    pub fn check(&self) -> Result<()> {
        self.keep_alive()?;
        let Limits { cpu_time: cpu_limit, stall_time, .. } = self.limits;
        let used = cpu_time();
        if used > cpu_limit.0 {
            return Err(Limit::CpuTime.exceeded(format_args!("the task used over {cpu_limit} of CPU time")));
        }
        if self.progressed.swap(false, Relaxed) {
            self.progressed_at_cpu_nanos.store(used.as_nanos() as u64, Relaxed);
        }
        if used - Duration::from_nanos(self.progressed_at_cpu_nanos.load(Relaxed)) > stall_time.0 {
            return Err(Limit::StallTime.exceeded(format_args!(
                "the job made no progress: it ran for {stall_time} without reading or writing a record"
            )));
        }
        Ok(())
    }
}
