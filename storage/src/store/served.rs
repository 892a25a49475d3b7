//! A home on the coordinator's disk, as a worker reaches it.

mod slices;

use std::ops::Range;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reqwest::Body;
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::InputFile;

pub use self::slices::SlicedFile;
use super::transfer::PATIENCE;
use super::{ByteStream, changed, vanished};

/// An upload that is slower than this has stalled.
const MIN_BYTES_PER_SECOND: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct Served(pub Option<Client>);

impl Served {
    pub async fn read(&self, file: &InputFile, range: Range<u64>) -> Fallible<ByteStream> {
        let client = self.client()?.clone();
        let doing = format!("read {}", file.shown);
        match client.read_home(&file.location.path, range, &file.version).await {
            Ok(answer) => {
                Ok(answer.bytes_stream().map_err(move |it| failure(&doing, client.unreachable(&it))).boxed())
            }
            Err(ClientError::Refused(problem)) if problem.status == 404 => Err(vanished(&file.shown)),
            Err(ClientError::Refused(problem)) if problem.status == 412 => Err(changed(&file.shown)),
            Err(error) => Err(failure(&doing, error)),
        }
    }

    /// The whole file, or the slice of it at `offset`.
    pub async fn write(&self, path: &str, offset: Option<u64>, size: u64, content: Body) -> Fallible<()> {
        let upload = self.client()?.write_home(path, offset, content);
        match tokio::time::timeout(PATIENCE + Duration::from_secs(size / MIN_BYTES_PER_SECOND), upload).await
        {
            Ok(result) => result.map_err(|error| failure("write output", error)),
            Err(_) => {
                Err(FailureKind::StoreUnavailable.because("cannot write output: the coordinator is too slow"))
            }
        }
    }

    fn client(&self) -> Fallible<&Client> {
        self.0.as_ref().ok_or_else(|| FailureKind::Internal.because("a served home needs an attempt's token"))
    }
}

pub fn unsupported() -> Box<Failure> {
    FailureKind::Internal.because("a worker can only read and stage the files of a served home")
}

fn failure(doing: &str, error: ClientError) -> Box<Failure> {
    let kind = match &error {
        // The token died with its attempt, which says nothing about the next attempt.
        ClientError::Refused(problem) if matches!(problem.status, 401 | 500) => FailureKind::StoreUnavailable,
        error if error.is_passing() => FailureKind::StoreUnavailable,
        _ => FailureKind::StoreRefused,
    };
    kind.because(format_args!("cannot {doing}: {error}"))
}
