//! The line between encoding a task's output and storing it.
//!
//! A [`TaskOutput`](super::TaskOutput) encodes, in a runner. An [`AttemptStaging`](super::AttemptStaging) stores, in the
//! worker, which alone can reach the output's store. Only bytes, counts and [`OutputFile`]s pass between them.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{Failure, Result};

use crate::store::file_failure;

/// Takes a task's files, one after another.
pub trait OutputFiles: Send {
    /// Starts a file. If the previous file is still open, it is discarded.
    fn open(&mut self, file: OutputFile) -> Result<()>;

    /// Appends to the open file.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Ends the open file, which holds `records` records.
    fn close(&mut self, records: u64) -> Result<()>;
}

/// What a task says of a file that it is about to write. The file's name is not the task's to choose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    /// Its folder under the job's output folder, which may be empty. None if it is for later stages.
    pub folder: Option<String>,
    /// The end of its name, such as `.csv.gz`.
    pub extension: String,
}

/// The open file, as an encoder writes to it.
pub struct FileSink(Arc<Mutex<dyn OutputFiles>>);

impl FileSink {
    pub fn open(files: &Arc<Mutex<dyn OutputFiles>>, file: OutputFile) -> Result<Self> {
        files.lock().open(file).map(|()| Self(files.clone()))
    }

    pub fn close(self, records: u64) -> Result<()> {
        self.0.lock().close(records)
    }
}

impl Write for FileSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes).map(|()| bytes.len()).map_err(|failure| io::Error::other(*failure))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Converts an encoder's I/O error to a failure. A limit's or a store's failure inside it is returned unchanged.
pub fn failure(error: io::Error) -> Box<Failure> {
    error.downcast::<Failure>().map_or_else(|error| file_failure("write the task's output", error), Box::new)
}
