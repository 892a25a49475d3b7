//! A mapper's input as the batches that it was read in, so that replay needs no store and no format.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_storage::batch::Column;
use shufflebox_storage::input::{BadRecord, Read, Records};

use crate::scratch::ScratchWriter;
use crate::task::{Origin, RecordSource};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    File(Origin),
    Records { keys: (ByteBuf, Vec<u32>), values: (ByteBuf, Vec<u32>), offsets: Vec<u64>, bytes_read: u64 },
    Bad { offset: u64, message: String, text: String },
    Failed(Box<Failure>),
    End,
}

pub fn record(mut source: Box<dyn RecordSource>, out: &mut ScratchWriter) -> Fallible<()> {
    let mut write =
        |event: &Event| out.write(&rmp_serde::to_vec_named(event).expect("an event is plain data"));
    let mut piece = None;
    loop {
        let mut records = Records::default();
        let event = match source.next(&mut records) {
            Ok(Read::End) => return write(&Event::End),
            // A malformed input is part of what the task met. A store that is down is not.
            Err(failure) if matches!(failure.kind, FailureKind::Input | FailureKind::Limit { .. }) => {
                return write(&Event::Failed(failure));
            }
            Err(failure) => return Err(failure),
            Ok(Read::Bad(BadRecord { offset, message, text })) => Event::Bad { offset, message, text },
            Ok(Read::Records) => {
                let [keys, values] =
                    [records.keys, records.values].map(|column| (column.data.into(), column.ends));
                Event::Records { keys, values, offsets: records.offsets, bytes_read: source.bytes_read() }
            }
        };
        if piece.replace(source.origin().piece) != Some(source.origin().piece) {
            write(&Event::File(source.origin().clone()))?;
        }
        write(&event)?;
    }
}

pub struct Playback {
    /// None after the end.
    events: Option<BufReader<File>>,
    origin: Option<Origin>,
    bytes_read: u64,
}

impl Playback {
    pub fn open(pack: &Path, start: u64) -> io::Result<Self> {
        let mut file = File::open(pack)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(Self { events: Some(BufReader::new(file)), origin: None, bytes_read: 0 })
    }
}

impl RecordSource for Playback {
    fn next(&mut self, into: &mut Records) -> Fallible<Read> {
        let damaged = |error| FailureKind::Input.because(format_args!("the pack is damaged: {error}"));
        while let Some(events) = &mut self.events {
            match rmp_serde::from_read(events).map_err(damaged)? {
                Event::File(origin) => self.origin = Some(origin),
                Event::Records { keys, values, offsets, bytes_read } => {
                    let [keys, values] =
                        [keys, values].map(|(data, ends)| Column { data: data.into_vec(), ends });
                    (*into, self.bytes_read) = (Records { keys, values, offsets }, bytes_read);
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
