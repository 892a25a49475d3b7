//! The way to one of a runner's threads, and the connections that wait for their next session.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use shufflebox_runner::channel;
use shufflebox_runner::shared::SharedMemory;

/// The socket's timeout for reading and for writing.
pub const TICK: Duration = Duration::from_millis(20);
/// How long a connection waits for another session.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// A socket and a shared memory, which one thread of a runner serves until the socket is closed. A connection carries one
/// session after another, which spares a short task the cost of setting up a thread, a socket and the memory.
pub struct Connection {
    pub stream: UnixStream,
    pub memory: SharedMemory,
}

impl Connection {
    /// A new connection, and the runner's end of its socket, in which the memory's descriptor waits.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let ((stream, far_end), (memory, memory_file)) = (UnixStream::pair()?, SharedMemory::create()?);
        stream.set_read_timeout(Some(TICK))?;
        stream.set_write_timeout(Some(TICK))?;
        channel::send_some(&stream, &[0], Some(memory_file.as_fd()))?;
        Ok((Self { stream, memory }, far_end))
    }
}

/// One runner's connections that have no session, each with when its last one ended.
#[derive(Default)]
pub struct IdleConnections(Vec<(Connection, Instant)>);

impl IdleConnections {
    /// Takes the one that was used last, so that the others expire if there are more than the load needs.
    pub fn take(&mut self) -> Option<Connection> {
        self.0.pop().map(|(connection, _)| connection)
    }

    pub fn put(&mut self, connection: Connection) {
        self.0.push((connection, Instant::now()));
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn close_expired(&mut self) {
        self.0.retain(|(_, since)| since.elapsed() < IDLE_TIME);
    }
}
