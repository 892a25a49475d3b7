//! Has a runner carry out one order, and believes nothing that it says.
//!
//! A [`Session`] lists all that the order may use. Its [`Broker`] answers the runner's requests from that list, and from
//! nothing else. When a check of the worker's fails, it does so with `FailureKind::Runner`, and the runner is killed.
//!
//! A tenant's sessions share a runner, so when it dies nobody knows which of them was at fault:
//!
//! 1. Each of them runs again, in a runner of its own. Most then succeed, and their jobs never hear of it.
//! 2. One whose own runner dies too fails. Its job becomes a suspect, whose later sessions here skip the shared runner.

mod broker;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use shufflebox_protocol::failure::{Failure, FailureKind, Place, Result};
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::{InputFile, Location};
use shufflebox_protocol::units::Size;
use shufflebox_runner::Profile;
use shufflebox_runner::message::{Ending, FileId, HandedFile, Order, Outcome, TaskInput};
use shufflebox_storage::Stores;
use shufflebox_storage::input::SmallFiles;
use shufflebox_storage::output::AttemptStaging;
use shufflebox_storage::scratch::ScratchFolder;

pub use self::broker::Broker;
use self::wire::Wire;
use crate::compiler::Uploads;
use crate::runners::{Death, Lease, Purpose, Runners};
use crate::watchdog::Watchdog;

/// Each text in a runner's failure is cut to this length, which no honest failure reaches.
const MAX_FAILURE_TEXT_BYTES: usize = 256 << 10;

/// A file that stays on the worker's disk for as long as this is held.
pub type HeldFile = Arc<dyn AsRef<Path> + Send + Sync>;

/// All that one order may use. At first that is nothing but its memory.
pub struct Session<'a> {
    pub runners: &'a Runners,
    pub tenant: &'a TenantName,
    pub watchdog: &'a Watchdog,
    /// The memory of its container.
    pub memory: Size,
    pub purpose: Purpose,
    /// Whether its job has killed a runner before.
    pub is_suspect: Option<&'a AtomicBool>,
    pub uploads: Option<Uploads<'a>>,
    pub scratch: Option<ScratchFolder>,
    pub map_output: Option<ScratchFolder>,
    /// Makes the staging area for the session's files in the output's store.
    pub output: Option<&'a dyn Fn() -> Result<AttemptStaging>>,
    pub profile: Option<&'a Profile>,
    stores: Stores,
    /// The input files that it may read, by their locations and versions.
    inputs: BTreeMap<(Location, String), InputFile>,
    small_files: SmallFiles,
    /// The files on the worker's disk that it may read, in the order of their ids.
    handed: Vec<HeldFile>,
}

impl<'a> Session<'a> {
    pub fn new(runners: &'a Runners, tenant: &'a TenantName, watchdog: &'a Watchdog, memory: Size) -> Self {
        Self {
            runners,
            tenant,
            watchdog,
            memory,
            purpose: Purpose::Shared,
            is_suspect: None,
            uploads: None,
            scratch: None,
            map_output: None,
            output: None,
            profile: None,
            stores: Stores::default(),
            inputs: BTreeMap::new(),
            small_files: SmallFiles::default(),
            handed: Vec::new(),
        }
    }

    /// Lets the runner read these input files. They should be in reading order, since small ones may be batched.
    pub fn allow_inputs<'f>(&mut self, stores: &Stores, files: impl IntoIterator<Item = &'f InputFile>) {
        let files = Vec::from_iter(files);
        self.small_files = SmallFiles::new(stores, files.iter().copied(), self.memory.bytes() / 32);
        self.stores = stores.clone();
        self.inputs
            .extend(files.into_iter().map(|it| ((it.location.clone(), it.version.clone()), it.clone())));
    }

    /// Lets the runner read a file on the worker's disk.
    pub fn hand(&mut self, file: HeldFile, size: u64) -> HandedFile {
        self.handed.push(file);
        HandedFile { id: FileId(self.handed.len() as u32 - 1), size }
    }

    /// Has the order carried out, and gives the outcome to `accept`, which must check it. It blocks.
    pub fn run<T>(&self, order: &Order, accept: impl Fn(Outcome, &mut Broker) -> Result<T>) -> Result<T> {
        let is_suspect = self.is_suspect.is_some_and(|it| it.load(Relaxed));
        let mut purpose = if is_suspect { Purpose::Alone } else { self.purpose };
        loop {
            let lease = self.runners.lease(self.tenant, purpose, self.memory)?;
            let mut broker = Broker::new(self)?;
            let fault = match self.converse(&lease, order, &mut broker) {
                Ok(Ok(outcome)) => match accept(outcome, &mut broker) {
                    Err(failure) if failure.kind == FailureKind::Runner => failure,
                    accepted => return accepted,
                },
                Ok(Err(failure)) => return Err(failure),
                Err(fault) => fault,
            };
            let death = lease.kill(Death::Faulty(fault.message));
            self.watchdog.note_progress()?;
            if std::mem::replace(&mut purpose, Purpose::Alone) != Purpose::Shared {
                self.is_suspect.inspect(|it| it.store(true, Relaxed));
                return Err(self.failure(lease.purpose(), death));
            }
        }
    }

    /// Answers requests until the session ends. The outer error is a fault of the runner's.
    fn converse(&self, lease: &Lease, order: &Order, broker: &mut Broker) -> Result<Result<Outcome>> {
        let started = Instant::now();
        let wire = match Wire::new(self.watchdog, lease, self.memory) {
            Ok(wire) => wire,
            Err(error) => {
                return Ok(
                    Err(FailureKind::Internal.because(format_args!("cannot reach a runner: {error}"))),
                );
            }
        };
        let Ending { outcome, cpu_time, log, profile } = wire.converse(order, broker)?;
        // The log may exceed its limit: each invalid byte becomes a 3-byte U+FFFD, and a truncation note is added.
        check(log.len() as u64 <= order.limits().log_bytes.0.saturating_mul(3) + 200, "sent too long a log")?;
        *self.watchdog.handle.log.lock() += &log;
        self.profile.inspect(|it| it.add(profile));
        match lease.purpose() {
            Purpose::Compiling(limit) if lease.cpu_time() > limit.0 => {
                return Ok(Err(self.failure(lease.purpose(), Death::OutOfTime)));
            }
            Purpose::Compiling(_) => self.watchdog.charge(lease.cpu_time()),
            Purpose::Shared | Purpose::Alone => self.watchdog.charge(cpu_time.min(started.elapsed())),
        }
        Ok(outcome.map_err(|failure| sanitize_failure(failure, order, broker)))
    }

    /// The failure of a session whose own runner has died.
    fn failure(&self, purpose: Purpose, death: Death) -> Box<Failure> {
        let memory = self.memory;
        match (death, purpose) {
            (Death::OutOfMemory, Purpose::Compiling(_)) => {
                Limit::CompileMemory.exceeded(format_args!("compiling the job took over {memory}"))
            }
            (Death::OutOfTime, Purpose::Compiling(time)) => {
                Limit::CompileTime.exceeded(format_args!("compiling the job took over {time} of CPU time"))
            }
            (Death::OutOfMemory, _) => Limit::Memory
                .exceeded(format_args!("the task took more than its container's {memory} of memory")),
            (Death::Faulty(what), _) => FailureKind::Runner.because(format_args!("the task's runner {what}")),
            (Death::Retired | Death::OutOfTime, _) => {
                FailureKind::Stopped.because("the worker is shutting down")
            }
        }
    }
}

/// Fails with a runner fault unless `holds`. `what` completes a sentence that starts with "the runner".
pub fn check(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(fault(what)) }
}

/// A runner fault. `what` completes a sentence that starts with "the runner".
pub fn fault(what: impl std::fmt::Display) -> Box<Failure> {
    FailureKind::Runner.because(what)
}

/// The fault of a runner whose outcome does not fit its order.
pub fn wrong_outcome() -> Box<Failure> {
    fault("answered another order than it was given")
}

/// Sanitizes a failure that a runner reports. It may blame its own job, the disk, or a map whose run it was given. Any
/// other kind must be one that the worker gave it, or else it becomes a runner fault.
fn sanitize_failure(mut failure: Box<Failure>, order: &Order, broker: &Broker) -> Box<Failure> {
    use FailureKind::*;
    let names_its_run = match order {
        Order::Run(task) | Order::Record(task) if let TaskInput::Runs(runs) = &task.input => runs
            .iter()
            .any(|run| matches!(run.if_damaged, MapCorrupt { .. }) && run.if_damaged == failure.kind),
        _ => false,
    };
    let is_its_to_tell =
        matches!(failure.kind, Guest | Component | Spec | Limit { .. } | Input | Output | Disk);
    if !(is_its_to_tell || names_its_run || broker.has_failed_with(&failure.kind)) {
        failure.kind = Runner;
    }
    failure.task = None;
    let Failure { message, record, stack, place, .. } = &mut *failure;
    let place = place.as_mut().map(|(Place::Record { file: text, .. } | Place::Key { key: text })| text);
    for text in [Some(message), record.as_mut(), stack.as_mut(), place].into_iter().flatten() {
        text.truncate(text.floor_char_boundary(MAX_FAILURE_TEXT_BYTES));
    }
    failure
}
