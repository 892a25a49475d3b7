//! Runs an attempt on its own thread, stops it when asked, and keeps it within its time.
//!
//! Two checks share the work. While guest code runs, [`Watchdog::check`] is called every few milliseconds, and ends a
//! guest that uses too much CPU time or computes without reading or writing. While the thread is blocked, a timer
//! outside it notices that nothing happens at all, as with a hung disk, and abandons the thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::spec::{Limit, Limits};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::sandbox::THREAD_STACK_BYTES;

/// The agent's handle on a running attempt, to stop it and to read its progress.
#[derive(Default)]
pub struct AttemptHandle {
    pub stop: CancellationToken,
    /// Whether it is a reducer that still needs other workers.
    pub fetching: AtomicBool,
    /// What the attempt has written for the output folder so far.
    pub written_bytes: AtomicU64,
    progress: AtomicU32,
}

impl AttemptHandle {
    pub fn progress(&self) -> f32 {
        f32::from_bits(self.progress.load(Relaxed))
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        self.progress.store((done as f32 / total.max(1) as f32).min(1.0).to_bits(), Relaxed);
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(stopped()))
    }
}

fn stopped() -> Box<Failure> {
    FailureKind::Stopped.because("the attempt was stopped")
}

pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The attempt's own side of those checks. The attempt has a thread to itself, so that thread's CPU time is the
/// attempt's.
pub struct Watchdog {
    pub handle: Arc<AttemptHandle>,
    limits: Limits,
    /// Whether data has moved since the last epoch check.
    progressed: AtomicBool,
    /// Whether data has moved or guest code has run since the timer's last tick.
    alive: AtomicBool,
    /// Whether the timer should take silence for work.
    in_long_work: AtomicBool,
    progressed_at_cpu_nanos: AtomicU64,
    /// The CPU time of compiler processes that ran for this attempt.
    child_cpu_nanos: AtomicU64,
}

impl Watchdog {
    pub fn new(handle: Arc<AttemptHandle>, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            handle,
            limits,
            progressed: true.into(),
            alive: true.into(),
            in_long_work: false.into(),
            progressed_at_cpu_nanos: 0.into(),
            child_cpu_nanos: 0.into(),
        })
    }

    /// Notes that data moved, and fails if the attempt was stopped. It is cheap enough for every batch and block.
    pub fn note_progress(&self) -> Result<()> {
        self.progressed.store(true, Relaxed);
        self.keep_alive()
    }

    fn keep_alive(&self) -> Result<()> {
        self.alive.store(true, Relaxed);
        if self.handle.stop.is_cancelled() { Err(stopped()) } else { Ok(()) }
    }

    /// Called on the attempt's thread at every epoch that finds the guest running.
    pub fn check(&self) -> Result<()> {
        self.keep_alive()?;
        let Limits { cpu_time: cpu_limit, stall_time, .. } = self.limits;
        let used = cpu_time(ClockId::ThreadCPUTime);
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

    /// Blocks the attempt's thread on `work`, unless the attempt is stopped first.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        Handle::current().block_on(self.handle.unless_stopped(work))
    }

    /// Runs work that has time limits of its own, and must not be taken for a hang.
    pub fn during_long_work<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_long_work.store(true, Relaxed);
        let outcome = work();
        self.in_long_work.store(false, Relaxed);
        outcome
    }

    /// As [`Self::block_on`], for work that has time limits of its own.
    pub fn block_on_long_work<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.during_long_work(|| self.block_on(work))
    }

    /// Adds a child process's CPU time to the attempt's.
    pub fn charge_child(&self, cpu: Duration) {
        self.child_cpu_nanos.fetch_add(cpu.as_nanos() as u64, Relaxed);
    }

    /// Runs the attempt on a new thread, and returns the CPU time that it took. A thread that hangs is left behind.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> (Result<T>, Duration) {
        let (runtime, (sender, ended)) = (Handle::current(), oneshot::channel());
        let thread = std::thread::Builder::new().name("attempt".into()).stack_size(THREAD_STACK_BYTES);
        // If it cannot start, or panics, the sender is dropped.
        let _ = thread.spawn(move || {
            let _entered = runtime.enter();
            let _ = sender.send((work(), cpu_time(ClockId::ThreadCPUTime)));
        });
        let crashed = || FailureKind::Internal.because("the task's thread crashed: see the worker's log");
        let (outcome, cpu) = tokio::select! {
            ended = ended => ended.unwrap_or_else(|_| (Err(crashed()), Duration::ZERO)),
            failure = self.hung() => (Err(failure), Duration::ZERO),
        };
        self.handle.stop.cancel();
        (outcome, cpu + Duration::from_nanos(self.child_cpu_nanos.load(Relaxed)))
    }

    /// Ends once the attempt has neither computed nor moved data for its stall time.
    async fn hung(&self) -> Box<Failure> {
        // A busy disk or store can hold a healthy attempt up for some seconds.
        let timeout_seconds = self.limits.stall_time.0.as_secs().max(30);
        // Ticks are counted, not time, so that a frozen process does not blame its attempts on waking.
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_seconds = 0;
        while silent_seconds < timeout_seconds {
            seconds.tick().await;
            let alive = self.alive.swap(false, Relaxed) || self.in_long_work.load(Relaxed);
            silent_seconds = if alive { 0 } else { silent_seconds + 1 };
        }
        FailureKind::Stalled.because(format_args!(
            "the task waited {timeout_seconds}s for a disk or a store; raise that with {}",
            Limit::StallTime.setting()
        ))
    }
}
