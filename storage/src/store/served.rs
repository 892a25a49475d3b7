//! A served home: a tenant's folder on the coordinator's disk, as a worker reaches it over HTTP.

mod backlog;
mod small_files;
mod upload;

use std::ops::Range;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use reqwest::Body;
use shufflebox_protocol::api::MAX_CHUNK;
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::draft::Draft;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::InputFile;

pub use self::small_files::SmallFiles;
use super::backend::Backend;
use super::{ByteStream, Entry, Guard, changed, vanished};

/// A served home, with the client of the attempt that uses it. The client is None at first, since a job's stores are
/// opened before any attempt.
#[derive(Clone, Debug)]
pub struct Served(pub Option<Client>);

impl Served {
    /// Requests a range of a file. The client checks that the response has that range of that version.
    pub async fn read(&self, file: &InputFile, range: Range<u64>) -> Result<ByteStream> {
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

    /// Writes a whole file, which the coordinator syncs before it answers.
    pub async fn write(&self, path: &str, content: ByteStream) -> Result<()> {
        let draft = Draft { id: fastrand::u64(..), ..Draft::default() };
        let written =
            self.client()?.write_home(path, draft, Body::wrap_stream(content), MAX_CHUNK.bytes()).await;
        written.map_err(|error| failure("write output", error))
    }

    fn client(&self) -> Result<&Client> {
        self.0.as_ref().ok_or_else(|| FailureKind::Internal.because("a served home needs an attempt's token"))
    }
}

/// A worker only reads a home and stages files in it. The coordinator does the rest, on its own disk.
#[async_trait]
impl Backend for Served {
    async fn stat(&self, _path: &str) -> Result<Option<Entry>> {
        Err(unsupported())
    }

    async fn children(&self, _folder: &str) -> Result<Vec<Entry>> {
        Err(unsupported())
    }

    async fn read(&self, file: &InputFile, range: Range<u64>) -> Result<ByteStream> {
        Served::read(self, file, range).await
    }

    async fn write(&self, _path: &str, _content: ByteStream, _: &Guard) -> Result<u64> {
        Err(unsupported())
    }

    async fn rename(&self, _from: &str, _to: &str, _: &Guard) -> Result<bool> {
        Err(unsupported())
    }

    async fn remove(&self, _path: &str, _: &Guard) -> Result<()> {
        Err(unsupported())
    }

    async fn remove_all(&self, _folder: &str, _: &Guard) -> Result<()> {
        Err(unsupported())
    }

    async fn remove_if_empty(&self, _folder: &str, _: &Guard) -> Result<()> {
        Err(unsupported())
    }

    fn as_served(&self) -> Option<&Served> {
        Some(self)
    }
}

fn unsupported() -> Box<Failure> {
    FailureKind::Internal.because("a worker can only read and stage the files of a served home")
}

/// Classifies a client's error by whether another attempt could succeed.
fn failure(doing: &str, error: ClientError) -> Box<Failure> {
    let kind = match &error {
        // A rejected token or a lost draft affects only this attempt, so the next one may succeed.
        ClientError::Refused(problem) if matches!(problem.status, 401 | 410 | 500) => {
            FailureKind::StoreUnavailable
        }
        ClientError::Refused(problem) if problem.status == 413 => {
            FailureKind::Limit { limit: Limit::OutputBytes }
        }
        ClientError::Body(_) => FailureKind::Disk,
        error if error.is_transient() => FailureKind::StoreUnavailable,
        _ => FailureKind::StoreRefused,
    };
    kind.because(format_args!("cannot {doing}: {error}"))
}
