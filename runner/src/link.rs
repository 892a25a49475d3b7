//! The runner's end of a session: files, stores and scratch space, each as requests to the worker.

mod files;
mod input;
mod runs;
mod writers;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::{FairMutex, Mutex};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::spec::Limits;

pub use self::files::{OpenFile, WorkerFile, set_descriptor_limit};
pub use self::writers::{WorkerOutput, WorkerScratch};
use crate::channel;
use crate::message::{Ending, Reply, Request, Slot};
use crate::shared::{SLOTS, SharedMemory};
use crate::watchdog::Watchdog;

/// One session with the worker. Clones share it.
#[derive(Clone)]
pub struct Link {
    /// The lock is fair, so that threads which fetch side by side all start before one of them waits for its bytes.
    socket: Arc<FairMutex<UnixStream>>,
    memory: Arc<SharedMemory>,
    /// A stack: the slot that was freed last is reused first, since its pages are already mapped.
    free_slots: Arc<Mutex<Vec<Slot>>>,
    pub(crate) watchdog: Arc<Watchdog>,
}

impl Link {
    pub(crate) fn new(socket: UnixStream, memory: Arc<SharedMemory>, limits: Limits) -> Self {
        Self {
            socket: Arc::new(socket.into()),
            watchdog: Arc::new(Watchdog::new(memory.clone(), limits)),
            memory,
            free_slots: Arc::new(Mutex::new((0..SLOTS).rev().collect())),
        }
    }

    /// Sends a request, and waits for the reply and any descriptor that comes with it.
    pub fn call(&self, request: &Request) -> Result<(Reply, Option<File>)> {
        let socket = self.socket.lock();
        let answer = (&*socket).write_all(&channel::encode(request)).and_then(|()| channel::receive(&socket));
        let (reply, descriptor): (Result<Reply>, _) = answer
            .map_err(|error| FailureKind::Runner.because(format_args!("cannot reach the worker: {error}")))?;
        Ok((reply?, descriptor.map(File::from)))
    }

    /// Sends the last request, which has no reply, and gives the socket back for the next session.
    pub(crate) fn end(self, ending: Ending) -> io::Result<UnixStream> {
        // A clone that outlived its session could write into the next one's slots, or delete its files.
        let socket = Arc::into_inner(self.socket).expect("no file or guest outlives its session");
        let mut socket = socket.into_inner();
        socket.write_all(&channel::encode(&Request::End(ending.into()))).map(|()| socket)
    }

    fn take_slot(&self) -> Result<SlotBuffer> {
        let slot = self.free_slots.lock().pop();
        let slot = slot.ok_or_else(|| FailureKind::Runner.because("the task has too many files open"))?;
        Ok(SlotBuffer { link: self.clone(), slot })
    }
}

/// Exclusive use of one slot of the shared memory. Dropping it frees the slot.
struct SlotBuffer {
    link: Link,
    slot: Slot,
}

impl SlotBuffer {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: each slot is given to one buffer at a time, and this one is borrowed mutably.
        unsafe { self.link.memory.slot(self.slot) }.expect("only slots that exist are given out")
    }
}

impl Drop for SlotBuffer {
    fn drop(&mut self) {
        self.link.free_slots.lock().push(self.slot);
    }
}
