//! Writing a file to a served home as it is made, with no copy on the worker's disk.
//!
//! Each slice is a request of its own. So it can be sent again, and no request waits for a slow guest.

use std::collections::VecDeque;
use std::io::{self, Write};

use bytes::Bytes;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::Served;
use crate::store::transfer::Backoff;

const MAX_SLICE_BYTES: usize = 4 << 20;
/// One travels while the coordinator syncs the other.
const SLICES_IN_FLIGHT: usize = 2;

/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub struct SlicedFile {
    home: Served,
    path: String,
    slice_bytes: usize,
    unsent: Vec<u8>,
    sent_bytes: u64,
    in_flight: VecDeque<AbortOnDropHandle<Fallible<()>>>,
}

impl SlicedFile {
    /// It holds at most `buffer_bytes`.
    pub fn new(home: Served, path: String, buffer_bytes: usize) -> Self {
        let slice_bytes = (buffer_bytes / (SLICES_IN_FLIGHT + 1)).clamp(1, MAX_SLICE_BYTES);
        Self { home, path, slice_bytes, unsent: Vec::new(), sent_bytes: 0, in_flight: VecDeque::new() }
    }

    fn send(&mut self) -> io::Result<()> {
        // Only the first slice makes the file, so the second has to wait for it.
        let is_second = self.sent_bytes == self.slice_bytes as u64;
        self.await_all_but(if is_second { 0 } else { SLICES_IN_FLIGHT - 1 })?;
        let (home, path, offset) = (self.home.clone(), self.path.clone(), self.sent_bytes);
        let slice = Bytes::from(std::mem::take(&mut self.unsent));
        self.sent_bytes += slice.len() as u64;
        self.in_flight.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut patience = Backoff::default();
            while let Err(failure) =
                home.write(&path, Some(offset), slice.len() as u64, slice.clone().into()).await
            {
                patience.wait_after(failure).await?;
            }
            Ok(())
        })));
        Ok(())
    }

    fn await_all_but(&mut self, latest: usize) -> io::Result<()> {
        let earlier = self.in_flight.len().saturating_sub(latest);
        self.in_flight.drain(..earlier).try_for_each(|slice| {
            let stopped = |_| Err(FailureKind::Stopped.because("the worker is shutting down"));
            Handle::current().block_on(slice).unwrap_or_else(stopped).map_err(|it| io::Error::other(*it))
        })
    }
}

impl Write for SlicedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == self.slice_bytes {
            self.send()?;
        }
        let room = self.slice_bytes - self.unsent.len();
        self.unsent.reserve_exact(room);
        self.unsent.write(&bytes[..bytes.len().min(room)])
    }

    /// Ends the file, and returns when all of it is on the coordinator's disk.
    fn flush(&mut self) -> io::Result<()> {
        self.send().and_then(|()| self.await_all_but(0))
    }
}
