//! Where tasks spend their time: in which functions of the guest, and on which work of the host.
//!
//! Time is counted in wasmtime's epochs, which are timer ticks. Only running guest code notices a tick, so the host's
//! time would be charged to whichever guest function ran next. To prevent that, the host *settles* whenever it starts
//! or ends some work, and before it calls the guest: it charges the elapsed epochs to its own current work.
//!
//! A task has a thread to itself, so the profiler's state is thread-local, and any code can label its work with
//! [`HostWork`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::{AsContext, WasmBacktrace};

use super::engine::{EPOCH, current_epoch};
use super::trap::function_name;

/// The frame under which all of the host's time lies.
const HOST: &str = "[host]";
/// The export that the host calls to allocate in the guest's memory. Time in it counts as copying data to the guest.
const ALLOCATOR: &str = "cabi_realloc";

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Counts of epochs, by stack. Clones share them, so one profile can cover many tasks.
#[derive(Clone, Default)]
pub struct Profile {
    samples: Arc<Mutex<BTreeMap<String, u64>>>,
}

impl Profile {
    /// Runs a task on this thread, and adds its time to the profile, if there is one.
    pub(crate) fn record<T>(profile: Option<&Self>, task: impl FnOnce() -> T) -> T {
        let start = |profile: &Self| Recorder {
            profile: profile.clone(),
            settled_at: current_epoch(),
            work: Vec::new(),
        };
        RECORDER.set(profile.map(start));
        let outcome = task();
        charge_host_time();
        RECORDER.set(None);
        outcome
    }

    /// Takes out the counts, for the worker to add to its own.
    pub(crate) fn take(&self) -> BTreeMap<String, u64> {
        std::mem::take(&mut self.samples.lock())
    }

    /// Adds the counts of a task.
    pub fn add(&self, counts: impl IntoIterator<Item = (String, u64)>) {
        let mut samples = self.samples.lock();
        for (stack, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            let total = samples.entry(stack).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Adds the time that the worker took to fetch a reducer's input.
    pub fn add_fetch(&self, time: Duration) {
        self.add([(format!("{HOST};fetch map output"), time.div_duration_f64(EPOCH).round() as u64)]);
    }

    /// Whether no task has run long enough to be sampled.
    pub fn is_empty(&self) -> bool {
        self.samples.lock().is_empty()
    }

    /// Writes the profile as folded stacks, which speedscope and the flame graph tools open.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let samples = self.samples.lock();
        std::fs::write(
            path,
            samples.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect::<String>(),
        )
    }
}

/// The state of one thread that is being profiled.
struct Recorder {
    profile: Profile,
    /// The epoch up to which the thread's time has been added to the profile.
    settled_at: u64,
    /// What the host is doing, outermost first.
    work: Vec<HostWork>,
}

impl Recorder {
    /// Charges the epochs since the last call to `stack`.
    fn settle(&mut self, stack: impl FnOnce(&Self) -> String) {
        let now = current_epoch();
        if let epochs @ 1.. = now - std::mem::replace(&mut self.settled_at, now) {
            let stack = stack(self);
            *self.profile.samples.lock().entry(stack).or_default() += epochs;
        }
    }

    fn host_stack(&self) -> String {
        let names: Vec<_> = self.work.iter().map(|work| work.name()).collect();
        format!("{HOST};{}", if names.is_empty() { "other".into() } else { names.join(";") })
    }
}

fn with_recorder(change: impl FnOnce(&mut Recorder)) {
    RECORDER.with_borrow_mut(|recorder| recorder.as_mut().map(change));
}

/// Charges the elapsed time to the host's current work. Call it before each call into a guest.
pub fn charge_host_time() {
    with_recorder(|recorder| recorder.settle(Recorder::host_stack));
}

/// Charges the elapsed time to the guest's current stack.
pub(super) fn charge_guest_time(store: impl AsContext) {
    let stack = |recorder: &Recorder| {
        let backtrace = WasmBacktrace::capture(store);
        let outermost_first = backtrace.frames().iter().rev();
        let names: Vec<_> = outermost_first.map(|frame| function_name(frame).replace(';', ",")).collect();
        match names.last() {
            None => recorder.host_stack(),
            Some(innermost) if innermost.starts_with(ALLOCATOR) => format!("{HOST};copy data to the job"),
            Some(_) => names.join(";"),
        }
    };
    with_recorder(|recorder| recorder.settle(stack));
}

/// The kinds of the host's work that a profile tells apart. Each includes any wait for a disk or a store.
#[derive(Clone, Copy)]
pub enum HostWork {
    ReadInput,
    ReadSideFile,
    /// Partitioning, sorting and spilling a map's output.
    Sort,
    /// Merging the maps' runs, and cutting them into groups.
    Merge,
    WriteOutput,
    Log,
}

impl HostWork {
    fn name(self) -> &'static str {
        match self {
            Self::ReadInput => "read and decode input",
            Self::ReadSideFile => "read side files",
            Self::Sort => "sort map output",
            Self::Merge => "merge map output",
            Self::WriteOutput => "encode and write output",
            Self::Log => "write the log",
        }
    }

    /// Counts the host's time as this work, until the result is dropped.
    pub fn start(self) -> HostFrame {
        charge_host_time();
        with_recorder(|recorder| recorder.work.push(self));
        HostFrame(())
    }
}

/// Some [`HostWork`] that is under way.
#[must_use = "the work ends when this is dropped"]
pub struct HostFrame(());

impl Drop for HostFrame {
    fn drop(&mut self) {
        charge_host_time();
        with_recorder(|recorder| recorder.work.truncate(recorder.work.len().saturating_sub(1)));
    }
}
