//! The worker's end of a session's socket. Whenever it waits, it also looks after the session: it passes on progress and
//! the order to stop, and gives up on a runner that has gone silent.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_runner::channel;
use shufflebox_runner::message::{Ending, Order, Request};

use super::{Broker, fault};
use crate::runners::{Connection, Lease, Purpose, TICK};
use crate::watchdog::Watchdog;

/// How long a session in a shared runner may take to end once it is told to. One that is alone is simply killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The cap on the deferred output that a runner reports: above any real size, and too low to overflow a sum.
const MAX_DEFERRED_BYTES: u64 = 1 << 48;

/// A session's connection, before its order is sent.
pub struct Wire<'a> {
    socket: Socket<'a>,
    /// The runner's end of the socket, if the connection is new.
    far_end: Option<UnixStream>,
    max_message_bytes: usize,
}

/// A socket that never waits for longer than a [`TICK`] at a time. Timeouts are counted in place of elapsed time, so that a
/// frozen worker does not blame its runners on waking.
struct Socket<'a> {
    connection: Connection,
    watchdog: &'a Watchdog,
    lease: &'a Lease,
    /// The bytes that the broker has stored for the output.
    stored_bytes: u64,
    pulse: u32,
    silent_ticks: u32,
    stopped_at: Option<Instant>,
}

impl<'a> Wire<'a> {
    pub fn new(watchdog: &'a Watchdog, lease: &'a Lease, container: Size) -> io::Result<Self> {
        let (connection, far_end) = match lease.take_idle_connection() {
            Some(connection) => (connection, None),
            None => Connection::new().map(|(connection, far_end)| (connection, Some(far_end)))?,
        };
        connection.memory.vitals().reset();
        let socket = Socket {
            connection,
            watchdog,
            lease,
            stored_bytes: 0,
            pulse: 0,
            silent_ticks: 0,
            stopped_at: None,
        };
        // The largest message is a result that holds some of the job's keys, or a sample of them.
        Ok(Self { socket, far_end, max_message_bytes: (container.bytes() / 4).max(16 << 20) })
    }

    /// Sends the order, and has the broker answer each request until the last. An error is a fault of the runner's.
    pub fn converse(self, order: &Order, broker: &mut Broker) -> Result<Ending> {
        let Self { mut socket, far_end, max_message_bytes } = self;
        let broken = |error: io::Error| match error.kind() {
            ErrorKind::InvalidData => fault(format_args!("sent a malformed message: {error}")),
            ErrorKind::TimedOut => fault(error),
            _ => fault(format_args!("stopped answering: {error}")),
        };
        far_end.map_or(Ok(()), |far_end| socket.lease.connect(far_end)).map_err(broken)?;
        socket.send(&channel::encode(order), None).map_err(broken)?;
        let mut reader = BufReader::new(socket);
        loop {
            let request = match channel::decode(&mut reader, max_message_bytes).map_err(broken)? {
                Request::End(ending) => {
                    let Socket { connection, lease, .. } = reader.into_inner();
                    lease.keep(connection);
                    return Ok(*ending);
                }
                request => request,
            };
            let socket = reader.get_mut();
            let (reply, file) = match broker.answer(request, &socket.connection.memory) {
                Ok((reply, file)) => (Ok(reply), file),
                Err(failure) if failure.kind == FailureKind::Runner => return Err(failure),
                Err(failure) => (Err(failure), None),
            };
            (socket.stored_bytes, socket.silent_ticks) = (broker.stored_bytes(), 0);
            socket.send(&channel::encode(&reply), file.as_deref()).map_err(broken)?;
        }
    }
}

impl Socket<'_> {
    fn send(&mut self, mut bytes: &[u8], mut file: Option<&File>) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.patiently(|stream| channel::send_some(stream, bytes, file.map(File::as_fd)))?;
            (bytes, file) = (&bytes[sent..], None);
        }
        Ok(())
    }

    /// Repeats a read or a write until it does not time out, or the runner is given up on.
    fn patiently(&mut self, mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            self.look_after_session()?;
            match transfer(&self.connection.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.silent_ticks += 1,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    fn look_after_session(&mut self) -> io::Result<()> {
        let give_up = |what: String| Err(io::Error::new(ErrorKind::TimedOut, what));
        let vitals = self.connection.memory.vitals();
        let (handle, purpose) = (&self.watchdog.handle, self.lease.purpose());
        handle.set_progress(f32::from_bits(vitals.progress.load(Relaxed)));
        let deferred_bytes = vitals.deferred_bytes.load(Relaxed).min(MAX_DEFERRED_BYTES);
        handle.written_bytes.store(self.stored_bytes.max(deferred_bytes), Relaxed);

        if self.watchdog.note_progress().is_err() {
            vitals.stop.store(true, Relaxed);
            if purpose != Purpose::Shared
                || self.stopped_at.get_or_insert_with(Instant::now).elapsed() > STOP_TIMEOUT
            {
                return give_up("did not stop when it was told to".into());
            }
        }
        let pulse = match purpose {
            // The compiler cannot update the pulse, so its CPU time serves as the heartbeat.
            Purpose::Compiling(_) => self.lease.cpu_time().as_millis() as u32,
            Purpose::Shared | Purpose::Alone => vitals.pulse.load(Relaxed),
        };
        if std::mem::replace(&mut self.pulse, pulse) != pulse {
            self.silent_ticks = 0;
        }
        let patience = self.watchdog.patience();
        if TICK * self.silent_ticks > patience {
            let (seconds, setting) = (patience.as_secs(), Limit::StallTime.setting());
            return give_up(format!("hung or waited for a disk for {seconds}s; raise that with {setting}"));
        }
        Ok(())
    }
}

/// Any descriptor that the runner sends is closed by the kernel.
impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.read(buffer))
    }
}
