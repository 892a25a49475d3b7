//! The thread that writes the journal, and the queue that feeds it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::halt::HaltOnPanic;
use super::{Batch, JournalError};

/// How often the thread turns to [`Storage::upkeep`], busy or not.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);

/// How many batches are on disk, or why no more will be.
type Progress = Result<u64, JournalError>;

/// What a write does about the old values that linger in the database's files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum History {
    MayStay,
    Erase,
}

/// Where the thread stores batches. After an error, it calls nothing more.
pub trait Storage: Send + 'static {
    /// Stores a batch atomically and durably.
    fn store(&mut self, batch: Batch, history: History) -> Result<(), JournalError>;

    /// Does what is due between writes.
    fn upkeep(&mut self) -> Result<(), JournalError>;

    /// Does what is due after the last write.
    fn finish(&mut self) -> Result<(), JournalError> {
        Ok(())
    }
}

/// A handle to the writing thread. The thread ends when this is closed or dropped, or a write fails.
pub struct Writer {
    queue: Mutex<Queue>,
    progress: watch::Receiver<Progress>,
}

/// The sending end of the writer thread's queue.
struct Queue {
    /// None once the journal is closed.
    sender: Option<mpsc::Sender<(Batch, History)>>,
    /// The number of batches that were ever queued.
    batch_count: u64,
}

impl Writer {
    pub fn start(mut storage: impl Storage, halted: CancellationToken) -> Self {
        let (sender, batches) = mpsc::channel();
        let (report, progress) = watch::channel(Ok(0));
        std::thread::spawn(move || {
            let _guard = HaltOnPanic(&halted);
            if let Err(error) = write_batches(&mut storage, &batches, &report) {
                report.send_modify(|progress| *progress = Err(error));
            }
            // `close` returns when `report` is dropped, and the folder must be unlocked by then.
            drop(storage);
        });
        Self { queue: Mutex::new(Queue { sender: Some(sender), batch_count: 0 }), progress }
    }

    pub fn queue(&self, batch: Batch, history: History) {
        let mut queue = self.queue.lock();
        queue.batch_count += 1;
        // If the thread has ended, `synced` says so.
        let _ = queue.sender.as_ref().map(|sender| sender.send((batch, history)));
    }

    pub async fn synced(&self) -> Result<(), JournalError> {
        let queued = self.queue.lock().batch_count;
        let mut progress = self.progress.clone();
        let settled =
            progress.wait_for(|progress| !progress.as_ref().is_ok_and(|count| *count < queued)).await;
        settled.map_err(|_| JournalError::Closed)?.clone().map(drop)
    }

    pub async fn failed(&self) -> JournalError {
        if let Ok(Err(error)) = self.progress.clone().wait_for(Result::is_err).await.as_deref() {
            return error.clone();
        }
        std::future::pending().await
    }

    pub async fn close(&self) {
        self.queue.lock().sender = None;
        let _ = self.progress.clone().wait_for(|_| false).await;
    }
}

/// Group commit: all the batches that arrived during one write go into the next.
fn write_batches(
    storage: &mut dyn Storage,
    batches: &mpsc::Receiver<(Batch, History)>,
    report: &watch::Sender<Progress>,
) -> Result<(), JournalError> {
    let mut batch_count = 0;
    let mut next_upkeep = Instant::now() + UPKEEP_INTERVAL;
    loop {
        match batches.recv_timeout(next_upkeep.saturating_duration_since(Instant::now())) {
            Ok((mut group, mut history)) => {
                batch_count += 1;
                for (batch, its_history) in batches.try_iter() {
                    history = history.max(its_history);
                    group.0.extend(batch.0);
                    batch_count += 1;
                }
                storage.store(group, history)?;
                report.send_modify(|progress| *progress = Ok(batch_count));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return storage.finish(),
        }
        if Instant::now() >= next_upkeep {
            storage.upkeep()?;
            next_upkeep = Instant::now() + UPKEEP_INTERVAL;
        }
    }
}
