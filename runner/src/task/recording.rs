//! Records a mapper's input as the batches that it was read in, and plays them back. So replay needs no store and no
//! format.

use std::io::BufReader;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_storage::input::{BadRecord, Read, Records};

use super::records::{Origin, RecordSource};
use shufflebox_storage::scratch::{FileReader, ReadAt, ScratchWriter};

/// One thing that happened while the input was read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    File(Origin),
    Records { records: Records, bytes_read: u64 },
    Bad { offset: u64, message: String, text: String },
    Failed(Box<Failure>),
    End,
}

/// Reads `source` to its end, and writes each event to `out`.
pub fn record(source: &mut dyn RecordSource, out: &mut dyn ScratchWriter) -> Result<()> {
    let mut write =
        |event: &Event| out.write(&rmp_serde::to_vec_named(event).expect("an event is plain data"));
    let mut piece = None;
    loop {
        let mut records = Records::default();
        let event = match source.next(&mut records) {
            Ok(Read::End) => return write(&Event::End),
            // A malformed input should fail the replay as it failed the task. Other failures, such as a store that is
            // down, fail the recording.
            Err(failure) if matches!(failure.kind, FailureKind::Input | FailureKind::Limit { .. }) => {
                return write(&Event::Failed(failure));
            }
            Err(failure) => return Err(failure),
            Ok(Read::Bad(BadRecord { offset, message, text })) => Event::Bad { offset, message, text },
            Ok(Read::Records) => Event::Records { records, bytes_read: source.bytes_read() },
        };
        if piece.replace(source.origin().piece) != Some(source.origin().piece) {
            write(&Event::File(source.origin().clone()))?;
        }
        write(&event)?;
    }
}

/// A source of records that repeats the events in a pack.
pub struct Playback {
    /// The reader of the recorded events, or None once the `End` event has been read.
    events: Option<BufReader<FileReader<Arc<dyn ReadAt>>>>,
    origin: Option<Origin>,
    bytes_read: u64,
}

impl Playback {
    pub fn new(file: Arc<dyn ReadAt>) -> Self {
        Self { events: Some(BufReader::new(FileReader { file, offset: 0 })), origin: None, bytes_read: 0 }
    }
}

impl RecordSource for Playback {
    fn next(&mut self, into: &mut Records) -> Result<Read> {
        let damaged = |error| FailureKind::Input.because(format_args!("the pack is damaged: {error}"));
        while let Some(events) = &mut self.events {
            match rmp_serde::from_read(events).map_err(damaged)? {
                Event::File(origin) => self.origin = Some(origin),
                Event::Records { records, bytes_read } => {
                    (*into, self.bytes_read) = (records, bytes_read);
                    return Ok(Read::Records);
                }
                Event::Bad { offset, message, text } => {
                    return Ok(Read::Bad(BadRecord { offset, message, text }));
                }
                Event::Failed(failure) => return Err(failure),
                Event::End => self.events = None,
            }
        }
        Ok(Read::End)
    }

    fn origin(&self) -> &Origin {
        self.origin.as_ref().expect("a file is announced before its records")
    }

    fn bytes_read(&self) -> u64 {
        self.bytes_read
    }
}
