//! One runner's process, and the thread that watches it.
//!
//! That thread starts the process, and is the only one that kills or reaps it. So no signal can reach another process
//! that has reused its id. The kernel also kills the runner when that thread ends, as it does when the worker is
//! killed.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use parking_lot::{Condvar, Mutex};
use rustix::process::{Pid, setpriority_process};
use shufflebox_protocol::units::{Size, Span};
use shufflebox_runner::message::Hello;
use shufflebox_runner::{RUNNER_ARGUMENT, UNCONFINED_ARGUMENT, channel};

use super::connection::{Connection, IdleConnections};
use super::usage::Usage;

const CHECK_EVERY: Duration = Duration::from_millis(20);
const CHECK_IDLE_EVERY: Duration = Duration::from_millis(200);
/// What a runner may hold besides its containers: its own code and data, and the jobs that it has linked.
const OVERHEAD: Size = Size::mib(256);
/// How long an ended session's memory still counts towards the runner's limit, since it is reused or freed lazily.
const MEMORY_GRACE: Duration = Duration::from_secs(5);
/// How long a runner waits for its tenant's next task.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// An idle runner that still holds more than this after [`MEMORY_GRACE`] ends early.
const IDLE_MEMORY: Size = Size(20_000_000);
/// A session starts at most 4 threads besides its own, and compiling starts one for each core.
const THREADS_PER_SESSION: u64 = 8;
const SPARE_THREADS: u64 = 16;
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How much of the end of a runner's stderr is kept, to say why it crashed.
const STDERR_BYTES: usize = 2000;

/// What a runner is started for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Any number of one tenant's sessions.
    Shared,
    /// One session, so that whatever happens to the runner is that session's doing.
    Alone,
    /// One session that compiles, within this much CPU time.
    Compiling(Span),
}

/// Why a runner has ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Death {
    /// It was no longer needed.
    Retired,
    OutOfMemory,
    OutOfTime,
    /// It crashed, hung or broke the protocol. The text completes a sentence that starts with "the runner".
    Faulty(String),
}

/// The worker's handle on a runner.
pub struct Process {
    purpose: Purpose,
    pid: u32,
    control: UnixStream,
    state: Mutex<State>,
    changed: Condvar,
}

/// What the runner is being used for, and what is to become of it.
struct State {
    load: Load,
    /// The load just before each session ended, for those that ended within [`MEMORY_GRACE`].
    recent: VecDeque<(Instant, Load)>,
    idle_since: Instant,
    connections: IdleConnections,
    /// Why the runner is to be killed, once that is decided.
    kill_reason: Option<Death>,
    /// Why the runner ended, once it has been killed.
    death: Option<Death>,
}

/// A number of sessions, and the total memory of their containers.
#[derive(Clone, Copy, Default)]
struct Load {
    sessions: u64,
    memory: u64,
}

impl State {
    /// The most sessions and the most memory that it has had lately.
    fn peak_load(&mut self) -> Load {
        self.recent.retain(|(at, _)| at.elapsed() < MEMORY_GRACE);
        self.recent.iter().fold(self.load, |peak, (_, load)| Load {
            sessions: peak.sessions.max(load.sessions),
            memory: peak.memory.max(load.memory),
        })
    }
}

/// A runner that may not have confined itself yet.
pub struct Starting {
    outcome: mpsc::Receiver<anyhow::Result<(Arc<Process>, Hello)>>,
    monitor: JoinHandle<()>,
}

impl Starting {
    pub fn new(purpose: Purpose, is_confined: bool) -> io::Result<Self> {
        let (sender, outcome) = mpsc::channel();
        let start_and_watch = move || match Monitor::spawn(purpose, is_confined) {
            Ok((monitor, hello)) => {
                let _ = sender.send(Ok((monitor.process.clone(), hello)));
                monitor.watch();
            }
            Err(error) => drop(sender.send(Err(error))),
        };
        let monitor = std::thread::Builder::new().name("runner monitor".into()).spawn(start_and_watch)?;
        Ok(Self { outcome, monitor })
    }

    /// Waits until the runner has confined itself, and gives it with the thread that watches it.
    pub fn finish(self) -> anyhow::Result<(Arc<Process>, Hello, JoinHandle<()>)> {
        let (process, hello) = self.outcome.recv()??;
        Ok((process, hello, self.monitor))
    }
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.state.lock().kill_reason.is_none()
    }

    /// Asks the monitor thread to kill the runner, and does not wait. Only the first cause is kept.
    pub fn kill(&self, cause: Death) {
        self.state.lock().kill_reason.get_or_insert(cause);
        self.changed.notify_all();
    }
}

/// One session's place in a runner.
pub struct Lease {
    process: Arc<Process>,
    memory: Size,
}

impl Lease {
    /// None if the runner has ended, or is about to.
    pub(super) fn take(process: &Arc<Process>, memory: Size) -> Option<Self> {
        let mut state = process.state.lock();
        state.kill_reason.is_none().then(|| {
            state.load = Load { sessions: state.load.sessions + 1, memory: state.load.memory + memory.0 };
            Self { process: process.clone(), memory }
        })
    }

    pub fn purpose(&self) -> Purpose {
        self.process.purpose
    }

    /// A connection that an earlier session has left, if there is one.
    pub fn take_idle_connection(&self) -> Option<Connection> {
        self.process.state.lock().connections.take()
    }

    /// Leaves the connection of a session that has ended in good order, for a later one.
    pub fn keep(&self, connection: Connection) {
        self.process.state.lock().connections.put(connection);
    }

    /// Gives the runner its end of a new connection's socket.
    pub fn connect(&self, socket: UnixStream) -> io::Result<()> {
        channel::send_some(&self.process.control, &[0], Some(socket.as_fd())).map(drop)
    }

    /// The CPU time of the whole runner so far.
    pub fn cpu_time(&self) -> Duration {
        Usage::of(self.process.pid).map_or(Duration::ZERO, |usage| usage.cpu_time)
    }

    /// Has the runner killed, waits for that, and returns the cause, which may be an earlier one than `cause`.
    pub fn kill(&self, cause: Death) -> Death {
        self.process.kill(cause);
        let mut state = self.process.state.lock();
        self.process.changed.wait_while(&mut state, |state| state.death.is_none());
        state.death.clone().expect("it was waited for")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.process.state.lock();
        let (now, load) = (Instant::now(), state.load);
        state.recent.push_back((now, load));
        state.load = Load { sessions: load.sessions - 1, memory: load.memory - self.memory.0 };
        state.idle_since = now;
        drop(state);
        if self.process.purpose != Purpose::Shared {
            self.process.kill(Death::Retired);
        }
    }
}

/// The state of a runner that only its monitor thread touches.
struct Monitor {
    process: Arc<Process>,
    child: Child,
    stderr: UnixStream,
    stderr_tail: Vec<u8>,
}

impl Monitor {
    fn spawn(purpose: Purpose, is_confined: bool) -> anyhow::Result<(Self, Hello)> {
        let ((control, its_control), (stderr, its_stderr)) = (UnixStream::pair()?, UnixStream::pair()?);
        stderr.set_nonblocking(true)?;
        control.set_read_timeout(Some(START_TIMEOUT))?;
        // This name stays good when an upgrade replaces the program's file.
        let child = Command::new("/proc/self/exe")
            .arg0("shufflebox")
            .arg(RUNNER_ARGUMENT)
            .args((!is_confined).then_some(UNCONFINED_ARGUMENT))
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(its_control))
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(its_stderr))
            .spawn()
            .context("cannot start /proc/self/exe")?;
        if let Purpose::Compiling(_) = purpose {
            // It uses every idle core, but yields to running tasks.
            let _ = setpriority_process(Some(Pid::from_child(&child)), 5);
        }
        let (load, recent, connections, kill_reason, death) = Default::default();
        let state = State { load, recent, idle_since: Instant::now(), connections, kill_reason, death };
        let process =
            Process { purpose, pid: child.id(), control, state: state.into(), changed: Condvar::new() };
        let mut monitor = Self { process: process.into(), child, stderr, stderr_tail: Vec::new() };
        let control = &monitor.process.control;
        // After the greeting the socket is non-blocking, so that a runner that stops reading it cannot block the
        // worker.
        match channel::decode(&mut &*control, 1000)
            .and_then(|hello| control.set_nonblocking(true).map(|()| hello))
        {
            Ok(hello) => Ok((monitor, hello)),
            Err(error) => {
                let words = monitor.how_it_ended().unwrap_or_else(|| format!("did not answer: {error}"));
                let _ = monitor.child.kill().and_then(|()| monitor.child.wait());
                Err(anyhow!("it {words}"))
            }
        }
    }

    /// Checks the runner periodically until it is marked to be killed, and then kills it.
    fn watch(mut self) {
        let process = self.process.clone();
        let kill_reason = loop {
            let mut state = process.state.lock();
            let pause = if state.load.sessions > 0 { CHECK_EVERY } else { CHECK_IDLE_EVERY };
            process.changed.wait_while_for(&mut state, |state| state.kill_reason.is_none(), pause);
            if let Some(kill_reason) = state.kill_reason.clone() {
                break kill_reason;
            }
            drop(state);
            self.read_stderr();
            self.check();
            // This follows the check, so that their threads have until the next one to end.
            process.state.lock().connections.close_expired();
        };
        let death = match kill_reason {
            // A session sees a crash only as a closed socket, so the exit status and stderr are a better explanation.
            Death::Faulty(seen) => Death::Faulty(self.how_it_ended().unwrap_or(seen)),
            other => other,
        };
        let _ = self.child.kill();
        match &death {
            Death::Retired => {}
            Death::OutOfMemory => tracing::warn!("killed a runner that took too much memory"),
            Death::OutOfTime => tracing::warn!("killed a runner that compiled for too long"),
            // The message may hold a tenant's data, so it goes in the job's status and not in the log.
            Death::Faulty(_) => tracing::warn!("a runner has crashed, hung or broken its protocol"),
        }
        let mut state = process.state.lock();
        (state.death, state.connections) = (Some(death), IdleConnections::default());
        drop(state);
        process.changed.notify_all();
        let _ = self.child.wait();
    }

    /// Marks the runner to be killed if it has ended, has gone past a limit, or has been idle for long.
    fn check(&mut self) {
        let usage = Usage::of(self.child.id()).filter(|_| matches!(self.child.try_wait(), Ok(None)));
        let mut state = self.process.state.lock();
        let Load { sessions, memory: containers } = state.peak_load();
        let idle_for = if state.load.sessions == 0 { state.idle_since.elapsed() } else { Duration::ZERO };
        let (overhead, cpu_limit, cores) = match self.process.purpose {
            Purpose::Compiling(limit) if sessions > 0 => (0, limit.0, cores()),
            _ => (OVERHEAD.0, Duration::MAX, 0),
        };
        let max_threads = sessions * THREADS_PER_SESSION + state.connections.count() + SPARE_THREADS + cores;
        let kill_reason = match usage {
            None => Death::Faulty("has ended".into()),
            Some(usage) if usage.memory > containers + overhead => Death::OutOfMemory,
            Some(usage) if usage.cpu_time > cpu_limit => Death::OutOfTime,
            Some(usage) if usage.threads > max_threads => Death::Faulty("started too many threads".into()),
            Some(usage) if idle_for > MEMORY_GRACE && usage.memory > IDLE_MEMORY.0 => Death::Retired,
            Some(_) if idle_for > IDLE_TIME => Death::Retired,
            Some(_) => return,
        };
        state.kill_reason.get_or_insert(kill_reason);
    }

    /// The runner's exit status and the end of its stderr, if it exits by itself within about 100 ms.
    fn how_it_ended(&mut self) -> Option<String> {
        // Its sockets close a moment before it can be waited for.
        let status = (0..100).find_map(|_| {
            std::thread::sleep(Duration::from_millis(1));
            self.child.try_wait().ok()?
        })?;
        self.read_stderr();
        Some(match String::from_utf8_lossy(&self.stderr_tail).trim() {
            "" => format!("ended with {status}"),
            words => format!("ended with {status}, saying: {words}"),
        })
    }

    fn read_stderr(&mut self) {
        let _ = (&self.stderr).take(256 << 10).read_to_end(&mut self.stderr_tail);
        self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_BYTES));
    }
}

/// The number of cores that a runner sees. That is the affinity mask's, since it cannot read its cgroup's quota.
fn cores() -> u64 {
    rustix::thread::sched_getaffinity(None).map_or(1024, |cores| cores.count().into())
}
