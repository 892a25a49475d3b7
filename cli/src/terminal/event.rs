//! Progress and errors as JSON on stderr, for a program that runs this command. The Python client is one.
//!
//! They are printed only if `SHUFFLEBOX_EVENTS` is `1`. Each is one line that starts with the record separator, as in
//! RFC 7464. [`harmless`] escapes that character in all other text, so a job cannot forge an event.

use std::io::{self, Write};

use serde::Serialize;
use shufflebox_protocol::api::JobStatus;

use super::harmless;

const RECORD_SEPARATOR: char = '\x1e';

/// Something that a calling program acts on.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    /// The status of an unfinished job, when the wait starts and whenever it has changed.
    Progress { job: &'a JobStatus },
    /// The command is failing because the coordinator refused a request, with this HTTP status.
    Refused { status: u16 },
    /// The command is failing because the coordinator did not answer.
    Unreachable,
    /// The text that follows `error:`.
    Error { message: &'a str },
}

impl Event<'_> {
    /// Whether the caller has asked for events.
    pub fn are_wanted() -> bool {
        std::env::var_os("SHUFFLEBOX_EVENTS").is_some_and(|value| value == "1")
    }

    pub fn emit(&self) {
        if Self::are_wanted() {
            let json = harmless(serde_json::to_string(self).expect("an event has only plain data"));
            let _ = io::stderr().write_all(format!("{RECORD_SEPARATOR}{json}\n").as_bytes());
        }
    }
}
