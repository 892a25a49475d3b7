//! A virtual clock that moves only when the guest sleeps. Sleeping takes no real time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use chrono::{DateTime, Utc};
use wasmtime::component::{Linker, Resource};
use wasmtime::{Caller, Extern, Result, format_err};
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiView, async_trait};

use super::Sandbox;

/// The monotonic clock's first reading. It is not 0, because Go's runtime aborts on that.
const MONOTONIC_START: u64 = 1_000_000_000;

/// A guest's wall clock and monotonic clock: the job's start time, plus the time that the guest has slept.
#[derive(Clone)]
pub struct Clock {
    start: Duration,
    slept_nanos: Arc<AtomicU64>,
    /// Set once the guest has learned anything that depends on `start`.
    start_is_read: Arc<AtomicBool>,
}

impl Clock {
    pub fn starting_at(time: DateTime<Utc>, start_is_read: Arc<AtomicBool>) -> Self {
        Self {
            start: (time - DateTime::UNIX_EPOCH).to_std().unwrap_or_default(),
            slept_nanos: Arc::default(),
            start_is_read,
        }
    }

    fn start(&self) -> Duration {
        self.start_is_read.store(true, Relaxed);
        self.start
    }

    fn slept(&self) -> u64 {
        self.slept_nanos.load(Relaxed)
    }

    fn sleep_until(&self, slept: u64) {
        self.slept_nanos.fetch_max(slept, Relaxed);
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        self.start() + Duration::from_nanos(self.slept())
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.slept().saturating_add(MONOTONIC_START)
    }
}

/// A WASI timer. It is ready as soon as it is polled, and moves the clock to its time.
struct Alarm {
    clock: Clock,
    at: u64,
}

#[async_trait]
impl Pollable for Alarm {
    async fn ready(&mut self) {
        self.clock.sleep_until(self.at);
    }
}

impl Sandbox {
    fn alarm(&mut self, at: u64) -> Result<(Resource<DynPollable>,)> {
        let alarm = Alarm { clock: self.clock.clone(), at };
        let table = self.ctx().table;
        let alarm = table.push(alarm)?;
        Ok((subscribe(table, alarm)?,))
    }
}

/// Replaces WASI 0.2's timers with alarms. wasmtime's own would really sleep, and could not be interrupted.
pub fn shadow_sleep(linker: &mut Linker<Sandbox>) -> Result<()> {
    // It must be the exact version that wasmtime-wasi links.
    let mut clocks = linker.allow_shadowing(true).instance("wasi:clocks/monotonic-clock@0.2.12")?;
    clocks.func_wrap("subscribe-duration", |mut store, (nanos,): (u64,)| {
        let sandbox = store.data_mut();
        sandbox.alarm(sandbox.clock.slept().saturating_add(nanos))
    })?;
    clocks.func_wrap("subscribe-instant", |mut store, (instant,): (u64,)| {
        store.data_mut().alarm(instant.saturating_sub(MONOTONIC_START))
    })
}

/// Preview 1's `poll_oneoff`. Streams are always ready, so the clock moves only if nothing else is awaited.
pub fn poll_oneoff(
    mut caller: Caller<Sandbox>,
    input: u32,
    output: u32,
    count: u32,
    written: u32,
) -> Result<i32> {
    const SUBSCRIPTION_BYTES: usize = 48;
    const MAX_SUBSCRIPTIONS: u32 = 10_000;
    const INVALID_ARGUMENT: i32 = 28;
    if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
        return Ok(INVALID_ARGUMENT);
    }
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    let memory = memory.ok_or_else(|| format_err!("the command exports no memory"))?;
    let mut subscriptions = vec![[0; SUBSCRIPTION_BYTES]; count as usize];
    memory.read(&caller, input as usize, subscriptions.as_flattened_mut())?;

    let clock = caller.data().clock.clone();
    let due = |subscription: &[u8; SUBSCRIPTION_BYTES]| {
        let (is_clock, is_wall, is_absolute) =
            (subscription[8] == 0, subscription[16] == 0, subscription[40] & 1 == 1);
        let timeout = u64::from_le_bytes(subscription.as_chunks().0[3]);
        match (is_clock, is_absolute, is_wall) {
            (false, ..) => 0,
            (_, false, _) => clock.slept().saturating_add(timeout),
            (_, true, true) => timeout.saturating_sub(clock.start().as_nanos() as u64),
            (_, true, false) => timeout.saturating_sub(MONOTONIC_START),
        }
    };
    let wake = subscriptions.iter().map(due).fold(u64::MAX, u64::min).max(clock.slept());
    let events: Vec<[u8; 32]> = (subscriptions.iter().filter(|subscription| due(subscription) <= wake))
        .map(|subscription| {
            let mut event = [0; 32];
            event[..8].copy_from_slice(&subscription[..8]);
            // The kind of event, and one byte to read or write.
            (event[10], event[16]) = (subscription[8], 1);
            event
        })
        .collect();
    clock.sleep_until(wake);
    memory.write(&mut caller, output as usize, events.as_flattened())?;
    memory.write(&mut caller, written as usize, &(events.len() as u32).to_le_bytes())?;
    Ok(0)
}
