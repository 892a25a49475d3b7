//! Runs an attempt on its own thread, stops it when asked, and notices when it hangs.
//!
//! A guest's limits on time are kept in its runner, and a runner that hangs is noticed by its session. What is left is the
//! attempt's own thread, which can hang on a disk or a store. A timer outside it notices that, and abandons the thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::spec::{Limit, Limits};
use shufflebox_runner::{THREAD_STACK_BYTES, cpu_time, restart_cpu_time};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

/// A runtime that serves only as a pool of threads for attempts. They cannot use the main runtime's blocking pool: they wait
/// for work in it, so enough of them would deadlock it, and its shutdown would wait for an attempt that hangs.
static ATTEMPT_THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.thread_name("attempt").thread_stack_size(THREAD_STACK_BYTES).max_blocking_threads(1 << 20);
    pool.thread_keep_alive(Duration::from_secs(1)).build().expect("it opens nothing that could fail")
});

/// The agent's handle on a running attempt, to stop it and to read its progress.
#[derive(Default)]
pub struct AttemptHandle {
    pub stop: CancellationToken,
    /// Whether it is a reducer that still needs other workers.
    pub fetching: AtomicBool,
    /// What the attempt has written for the output folder so far.
    pub written_bytes: AtomicU64,
    /// What its guests have logged.
    pub log: Mutex<String>,
    progress: AtomicU32,
}

impl AttemptHandle {
    pub fn progress(&self) -> f32 {
        f32::from_bits(self.progress.load(Relaxed))
    }

    /// Stores the progress, clamped to the range from 0 to 1. NaN becomes 0.
    pub fn set_progress(&self, done: f32) {
        self.progress.store(if done > 0.0 { done.min(1.0) } else { 0.0 }.to_bits(), Relaxed);
    }

    pub fn take_log(&self) -> String {
        std::mem::take(&mut self.log.lock())
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(stopped()))
    }
}

fn stopped() -> Box<Failure> {
    FailureKind::Stopped.because("the attempt was stopped")
}

/// Detects a hang of an attempt's thread. The thread notes its progress here, and a timer checks for that.
pub struct Watchdog {
    pub handle: Arc<AttemptHandle>,
    limits: Limits,
    /// Whether the thread has done anything since the timer's last tick.
    alive: AtomicBool,
    /// Whether the thread is in `during_long_work`, where a lack of progress is not a hang.
    in_long_work: AtomicBool,
    /// The CPU time that runners have used for this attempt.
    runners_cpu_nanos: AtomicU64,
}

impl Watchdog {
    pub fn new(handle: Arc<AttemptHandle>, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            handle,
            limits,
            alive: true.into(),
            in_long_work: false.into(),
            runners_cpu_nanos: 0.into(),
        })
    }

    /// Notes that the thread is not hung, and fails if the attempt was stopped. It is cheap enough for every block.
    pub fn note_progress(&self) -> Result<()> {
        self.alive.store(true, Relaxed);
        if self.is_stopped() { Err(stopped()) } else { Ok(()) }
    }

    pub fn is_stopped(&self) -> bool {
        self.handle.stop.is_cancelled()
    }

    /// How long a lack of progress may last before it counts as a hang. That is at least 30 s, since a busy disk or
    /// store can hold up a healthy attempt.
    pub fn patience(&self) -> Duration {
        self.limits.stall_time.0.max(Duration::from_secs(30))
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

    /// Adds a runner's CPU time to the attempt's.
    pub fn charge(&self, cpu: Duration) {
        self.runners_cpu_nanos.fetch_add(cpu.as_nanos() as u64, Relaxed);
    }

    /// Runs the attempt on a thread of its own, and returns the CPU time that it took. A thread that hangs is left behind.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> (Result<T>, Duration) {
        let (runtime, (sender, ended)) = (Handle::current(), oneshot::channel());
        let attempt = move || {
            let _entered = runtime.enter();
            restart_cpu_time();
            let _ = sender.send((work(), cpu_time()));
        };
        // If the attempt panics, the sender is dropped. If the system refuses a new thread, the attempt waits for another's,
        // or until it counts as hung. An empty pool also panics then.
        let _ = catch_unwind(AssertUnwindSafe(|| ATTEMPT_THREADS.spawn_blocking(attempt)));
        let crashed = || FailureKind::Internal.because("the task's thread crashed: see the worker's log");
        let (outcome, cpu) = tokio::select! {
            ended = ended => ended.unwrap_or_else(|_| (Err(crashed()), Duration::ZERO)),
            failure = self.hung() => (Err(failure), Duration::ZERO),
        };
        self.handle.stop.cancel();
        (outcome, cpu + Duration::from_nanos(self.runners_cpu_nanos.load(Relaxed)))
    }

    /// Ends once the attempt's thread has done nothing for its stall time.
    async fn hung(&self) -> Box<Failure> {
        let timeout_seconds = self.patience().as_secs();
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
