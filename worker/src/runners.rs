//! Starts and keeps the runners: the confined processes that do all the work on tenants' code and data.
//!
//! A tenant's attempts share one runner, which saves starting a process and linking the job's code for each. Work that
//! must be measured or blamed by itself gets a runner of its own.

mod connection;
mod process;
mod usage;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::units::Size;
use shufflebox_runner::message::Hello;

pub use self::connection::{Connection, TICK};
pub use self::process::{Death, Lease, Purpose};
use self::process::{Process, Starting};

/// The runners that this process has started. Each is this same program, whose `main` must then call
/// `shufflebox_runner::serve`.
pub struct Runners {
    is_confined: bool,
    hello: OnceLock<Hello>,
    pool: Mutex<Pool>,
}

/// The runners that are alive, or were when they were last used.
#[derive(Default)]
struct Pool {
    shared: HashMap<TenantName, Arc<Process>>,
    /// A runner from `start_ahead` that nobody has waited for yet.
    starting: Option<Starting>,
    /// A ready runner that no tenant has used yet.
    spare: Option<Arc<Process>>,
    /// Each runner with its monitor thread, which ends after the runner does.
    monitors: Vec<(Arc<Process>, JoinHandle<()>)>,
}

impl Runners {
    /// An empty pool. Runners are started when they are needed.
    pub fn new(is_confined: bool) -> Arc<Self> {
        Arc::new(Self { is_confined, hello: OnceLock::new(), pool: Mutex::default() })
    }

    /// Starts a runner without waiting for it, so that it may be ready when one is needed.
    pub fn start_ahead(&self) {
        // If this fails, so will the next start, which says why.
        self.pool.lock().starting = Starting::new(Purpose::Shared, self.is_confined).ok();
    }

    /// The runners' greeting, which is the same for all. The first call blocks to start a runner, and fails if that
    /// runner cannot confine itself.
    pub fn hello(&self) -> Result<Hello> {
        let mut pool = self.pool.lock();
        if self.hello.get().is_none() {
            pool.spare = Some(self.start(&mut pool, Purpose::Shared)?);
        }
        Ok(*self.hello.get().expect("a runner has started"))
    }

    /// Leases a place for one session in a runner of the tenant's, and raises that runner's memory limit by `memory`.
    pub(crate) fn lease(&self, tenant: &TenantName, purpose: Purpose, memory: Size) -> Result<Lease> {
        let mut pool = self.pool.lock();
        loop {
            let known = match purpose {
                Purpose::Shared => pool.shared.remove(tenant).or_else(|| pool.spare.take()),
                Purpose::Alone | Purpose::Compiling(_) => None,
            };
            let process = known.map_or_else(|| self.start(&mut pool, purpose), Ok)?;
            if let Some(lease) = Lease::take(&process, memory) {
                if purpose == Purpose::Shared {
                    pool.shared.insert(tenant.clone(), process);
                }
                return Ok(lease);
            }
        }
    }

    fn start(&self, pool: &mut Pool, purpose: Purpose) -> Result<Arc<Process>> {
        pool.monitors.retain(|(_, monitor)| !monitor.is_finished());
        pool.shared.retain(|_, process| process.is_alive());
        let ahead = pool.starting.take_if(|_| purpose == Purpose::Shared);
        let starting = ahead.map_or_else(|| Starting::new(purpose, self.is_confined), Ok);
        let (process, hello, monitor) =
            starting.map_err(Into::into).and_then(Starting::finish).map_err(|error| {
                let advice = "--unconfined runs jobs without that second wall";
                FailureKind::Internal.because(match self.is_confined {
                    true => format!("cannot start a confined process to run jobs in: {error:#}. {advice}"),
                    false => format!("cannot start a process to run jobs in: {error:#}"),
                })
            })?;
        self.hello.get_or_init(|| hello);
        pool.monitors.push((process.clone(), monitor));
        Ok(process)
    }

    /// Ends every runner, and waits for them, so that their time and memory count as those of this process's children.
    pub fn end_all(&self) {
        let Pool { starting, mut monitors, .. } = std::mem::take(&mut *self.pool.lock());
        let ahead = starting.and_then(|starting| starting.finish().ok());
        monitors.extend(ahead.map(|(process, _, monitor)| (process, monitor)));
        monitors.iter().for_each(|(process, _)| process.kill(Death::Retired));
        monitors.into_iter().for_each(|(_, monitor)| drop(monitor.join()));
    }
}

impl Drop for Runners {
    fn drop(&mut self) {
        self.end_all();
    }
}
