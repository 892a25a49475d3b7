//! How an attempt is observed, stopped and kept within its time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::spec::{Limit, Limits};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::sandbox::THREAD_STACK_BYTES;

/// The side of an attempt that the agent sees.
#[derive(Default)]
pub struct Status {
    pub stop: CancellationToken,
    pub fetching: AtomicBool,
    progress: AtomicU32,
}

impl Status {
    pub fn progress(&self) -> f32 {
        f32::from_bits(self.progress.load(Relaxed))
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        self.progress.store((done as f32 / total.max(1) as f32).min(1.0).to_bits(), Relaxed);
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Fallible<T>>) -> Fallible<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(stopped()))
    }
}

fn stopped() -> Box<Failure> {
    FailureKind::Stopped.because("the attempt was stopped")
}

pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The side that the attempt sees. It has a thread to itself, whose CPU time is therefore its own.
pub struct Watch {
    pub status: Arc<Status>,
    limits: Limits,
    advanced: AtomicBool,
    alive: AtomicBool,
    excused: AtomicBool,
    advanced_at_cpu_nanos: AtomicU64,
    child_cpu_nanos: AtomicU64,
}

impl Watch {
    pub fn new(status: Arc<Status>, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            status,
            limits,
            advanced: true.into(),
            alive: true.into(),
            excused: false.into(),
            advanced_at_cpu_nanos: 0.into(),
            child_cpu_nanos: 0.into(),
        })
    }

    /// Says that data moved. Cheap enough for every batch and block.
    pub fn advance(&self) -> Fallible<()> {
        self.advanced.store(true, Relaxed);
        self.keep_alive()
    }

    fn keep_alive(&self) -> Fallible<()> {
        self.alive.store(true, Relaxed);
        if self.status.stop.is_cancelled() { Err(stopped()) } else { Ok(()) }
    }

    /// Called on the attempt's thread at every epoch that finds the guest running.
    pub fn check(&self) -> Fallible<()> {
        self.keep_alive()?;
        let Limits { cpu_time: cpu_limit, stall_time, .. } = self.limits;
        let used = cpu_time(ClockId::ThreadCPUTime);
        if used > cpu_limit.0 {
            return Err(Limit::CpuTime.exceeded(format_args!("the task used over {cpu_limit} of CPU time")));
        }
        if self.advanced.swap(false, Relaxed) {
            self.advanced_at_cpu_nanos.store(used.as_nanos() as u64, Relaxed);
        }
        if used - Duration::from_nanos(self.advanced_at_cpu_nanos.load(Relaxed)) > stall_time.0 {
            return Err(Limit::StallTime.exceeded(format_args!(
                "the job made no progress: it ran for {stall_time} without reading or writing a record"
            )));
        }
        Ok(())
    }

    /// Blocks the attempt's thread on `work`, unless the attempt is stopped first.
    pub fn wait_for<T>(&self, work: impl Future<Output = Fallible<T>>) -> Fallible<T> {
        Handle::current().block_on(self.status.unless_stopped(work))
    }

    /// For work that has time limits of its own, and must not be taken for a hang.
    pub fn patiently<T>(&self, work: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
        self.excused.store(true, Relaxed);
        let outcome = work();
        self.excused.store(false, Relaxed);
        outcome
    }

    pub fn wait_patiently<T>(&self, work: impl Future<Output = Fallible<T>>) -> Fallible<T> {
        self.patiently(|| self.wait_for(work))
    }

    pub fn charge_child(&self, cpu: Duration) {
        self.child_cpu_nanos.fetch_add(cpu.as_nanos() as u64, Relaxed);
    }

    /// Runs the attempt on a new thread, and returns the CPU time that it took. A thread that hangs is left behind.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Fallible<T> + Send + 'static,
    ) -> (Fallible<T>, Duration) {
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
        self.status.stop.cancel();
        (outcome, cpu + Duration::from_nanos(self.child_cpu_nanos.load(Relaxed)))
    }

    /// Ends once the attempt has neither computed nor moved data for its stall time.
    async fn hung(&self) -> Box<Failure> {
        // A busy disk or store can hold a healthy attempt up for some seconds.
        let patience = self.limits.stall_time.0.as_secs().max(30);
        // Ticks are counted, not time, so that a frozen process does not blame its attempts on waking.
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent = 0;
        while silent < patience {
            seconds.tick().await;
            let alive = self.alive.swap(false, Relaxed) || self.excused.load(Relaxed);
            silent = if alive { 0 } else { silent + 1 };
        }
        FailureKind::Stalled.because(format_args!(
            "the task waited {patience}s for a disk or a store; raise that with {}",
            Limit::StallTime.setting()
        ))
    }
}
