//! A runner's life: it confines itself, and then starts a thread for each connection that the worker opens.
//!
//! The worker starts its own program with [`RUNNER_ARGUMENT`], an empty environment, and a socket as stdin.

use std::convert::Infallible;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};
use shufflebox_protocol::work::Confinement;
use tokio::runtime::Handle;

use crate::link::{Link, set_descriptor_limit};
use crate::message::{Ending, Hello, Order};
use crate::sandbox::{THREAD_STACK_BYTES, engine_fingerprint};
use crate::shared::SharedMemory;
use crate::task::LINKER;
use crate::watchdog::restart_cpu_time;
use crate::{channel, confine, job_cache};

/// The first argument with which a worker starts its own program as a runner.
pub const RUNNER_ARGUMENT: &str = "--runner";
/// The second argument, if the runner is not to confine itself.
pub const UNCONFINED_ARGUMENT: &str = "--unconfined";

/// How often the caches of idle jobs are looked at, while no session ends and no connection opens.
const TIDY_EVERY: Duration = Duration::from_secs(1);

/// A function that carries out an order.
type CarryOut = fn(&Link, Order) -> Ending;

/// The `main` of a program whose first argument is [`RUNNER_ARGUMENT`]. It must be called before any thread is started.
///
/// `carry_out` is [`crate::carry_out`], except in tests that simulate a compromised runner.
pub fn serve(carry_out: CarryOut) -> ExitCode {
    match take_connections(carry_out) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn take_connections(carry_out: CarryOut) -> anyhow::Result<()> {
    confine::detach()?;
    let mut control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    control.set_read_timeout(Some(TIDY_EVERY)).context("only a worker can start a runner")?;
    set_descriptor_limit(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
    let is_unconfined = std::env::args_os().nth(2).is_some_and(|argument| argument == UNCONFINED_ARGUMENT);
    let confinement = if is_unconfined { Confinement::None } else { confine::confine()? };
    control.write_all(&channel::encode(&Hello { confinement, engine: engine_fingerprint() }))?;

    // WASI's blocking calls need a runtime to block on. Without this one they would start their own, which opens files.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build()?;
    // Build the linker now, while the worker is still preparing its first order.
    LazyLock::force(&LINKER);
    let mut next_connection = start_thread(runtime.handle(), carry_out)?;
    loop {
        match channel::receive_some(&control, &mut [0]) {
            Ok((_, Some(socket))) => {
                next_connection.send(socket)?;
                next_connection = start_thread(runtime.handle(), carry_out)?;
            }
            Ok((_, None)) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        job_cache::forget_idle();
    }
}

/// Starts a thread that waits for one connection's socket, so that its first session need not wait for a thread.
fn start_thread(runtime: &Handle, carry_out: CarryOut) -> io::Result<SyncSender<OwnedFd>> {
    let (runtime, (sender, socket)) = (runtime.clone(), mpsc::sync_channel::<OwnedFd>(1));
    std::thread::Builder::new().name("session".into()).stack_size(THREAD_STACK_BYTES).spawn(move || {
        let _entered = runtime.enter();
        let Ok(socket) = socket.recv() else { return };
        let serve = || match run_sessions(socket.into(), carry_out) {
            Err(error) if is_closed(&error) => {}
            Err(error) => panic!("cannot serve the worker: {error}"),
        };
        // After a panic nothing in the process can be trusted. The worker reads its message from stderr.
        if catch_unwind(AssertUnwindSafe(serve)).is_err() {
            std::process::abort();
        }
    })?;
    Ok(sender)
}

/// Carries out a connection's orders, one after another.
fn run_sessions(mut socket: UnixStream, carry_out: CarryOut) -> io::Result<Infallible> {
    let memory = channel::receive_some(&socket, &mut [0])?.1.ok_or(ErrorKind::UnexpectedEof)?;
    let memory = Arc::new(SharedMemory::map(&memory.into())?);
    loop {
        let (order, _): (Order, _) = channel::receive(&socket)?;
        restart_cpu_time();
        let link = Link::new(socket, memory.clone(), order.limits());
        let ending = carry_out(&link, order);
        socket = link.end(ending)?;
        job_cache::forget_idle();
    }
}

/// Whether the worker has closed the connection, because it was idle or its attempt was given up.
fn is_closed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}
