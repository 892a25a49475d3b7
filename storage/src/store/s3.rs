//! S3, and the servers that speak its protocol.

mod client;
mod error;
mod expiring;
mod listing;
mod profile_credentials;
mod uploads;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::{InputFile, S3Credentials};

use self::client::{Client, object_key};
use self::error::S3Error;
pub(super) use self::expiring::EXPIRED_AFTER;
use super::backend::{Backend, Multipart, NameFilter};
use super::retry::retry;
use super::{ByteStream, Entry, Guard, changed, vanished};

/// S3's limit for DeleteObjects.
const MAX_KEYS_PER_DELETE: usize = 1000;

/// One bucket as a store.
pub(super) struct S3 {
    client: Client,
    bucket: Arc<str>,
}

/// The client's own `Debug` would show the key's id.
impl std::fmt::Debug for S3 {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "s3://{}", self.bucket)
    }
}

impl S3 {
    pub fn open(
        bucket: &str,
        endpoint: Option<&str>,
        region: Option<&str>,
        credentials: &S3Credentials,
    ) -> Result<Self> {
        let client = Client::new(bucket, endpoint, region, credentials).map_err(|cause| {
            FailureKind::Spec.because(format_args!("cannot use the bucket {bucket:?}: {cause}"))
        })?;
        Ok(Self { client, bucket: bucket.into() })
    }

    /// Sends a request, and again after a transient error. A failure reads "cannot VERB s3://BUCKET/PATH".
    async fn send<T, E: Into<S3Error>, F: Future<Output = Result<T, E>>>(
        &self,
        verb: &str,
        path: &str,
        request: impl Fn() -> F,
    ) -> Result<T> {
        self.change(verb, path, Guard::NONE, request).await
    }

    /// As [`Self::send`], for a request that changes the bucket.
    async fn change<T, E: Into<S3Error>, F: Future<Output = Result<T, E>>>(
        &self,
        verb: &str,
        path: &str,
        guard: &Guard,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let guarded = || async {
            match guard.check() {
                Ok(()) => request().await.map(Ok),
                Err(fenced) => Ok(Err(fenced)),
            }
        };
        let failure = |error: S3Error| error.failure(verb, &self.bucket, path);
        retry(|| async { self.with_credentials(&guarded).await?.map_err(failure) }).await?
    }

    /// Sends a request once a profile's credentials are at hand, and fails if they cannot be had. If the store says
    /// that they have expired, as when its clock is ahead, the request is repeated with new ones.
    async fn with_credentials<T, E: Into<S3Error>, F: Future<Output = Result<T, E>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Result<T, S3Error>> {
        let Some(profile) = &self.client.profile else { return Ok(request().await.map_err(Into::into)) };
        let used = profile.current().await?;
        let error: S3Error = match request().await {
            Ok(reply) => return Ok(Ok(reply)),
            Err(error) => error.into(),
        };
        if error.is_expired_token() && profile.replace(used).await {
            return Ok(request().await.map_err(Into::into));
        }
        Ok(Err(error))
    }

    /// One DeleteObjects request. The keys need not be valid paths.
    async fn delete_objects(&self, keys: &[String]) -> Result<(), S3Error> {
        let request = Delete { quiet: true, object: keys.iter().map(|key| ObjectId { key }).collect() };
        let body = quick_xml::se::to_string(&request).expect("a request has only plain data");
        let reply: DeleteResult = self.client.call(Method::POST, None, &[("delete", "")], body).await?;
        let mut codes = reply.code.into_iter().chain(reply.error.into_iter().map(|error| error.code));
        codes.find(|code| code != "NoSuchKey").map_or(Ok(()), |code| Err(S3Error::in_body(code)))
    }
}

#[async_trait]
impl Backend for S3 {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        self.find_entry(path).await
    }

    async fn children(&self, folder: &str) -> Result<Vec<Entry>> {
        self.list_children(folder).await
    }

    async fn walk(&self, folder: &str, wanted: NameFilter) -> Result<Vec<Entry>> {
        self.list_files(folder, wanted).await
    }

    /// A proxy may drop `Range` or `If-Match`, so the reply is checked for both. `object_store` checks its status and
    /// `Content-Range`, and we check its ETag and the object's size.
    async fn read(&self, file: &InputFile, range: Range<u64>) -> Result<ByteStream> {
        let (bucket, path) = (self.bucket.clone(), file.location.path.clone());
        let etag = Some(&file.version).filter(|version| !version.is_empty());
        let range = Some(range).filter(|range| *range != (0..file.size));
        let options = GetOptions::new().with_range(range).with_if_match(etag);
        let key = object_key(&path)?;
        let reply = self.with_credentials(|| self.client.objects.get_opts(&key, options.clone())).await?;
        let failure = move |error: S3Error| error.failure("read", &bucket, &path);
        let reply = reply.map_err(|error| match error {
            error if error.code() == Some("NoSuchKey") => vanished(&file.shown),
            S3Error::Status { status: 412 | 416, .. } => changed(&file.shown),
            error => failure(error),
        })?;
        match (etag, &reply.meta.e_tag) {
            (Some(_), None) => Err(failure(S3Error::NoEtag)),
            (Some(listed), Some(sent)) if bare_etag(listed) != bare_etag(sent) => Err(changed(&file.shown)),
            _ if reply.meta.size != file.size => Err(changed(&file.shown)),
            _ => Ok(reply.into_stream().map_err(move |error| failure(error.into())).boxed()),
        }
    }

    async fn write(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64> {
        self.put(path, content, guard).await
    }

    /// The server copies the object, so this takes time, and for a moment both names have it.
    async fn rename(&self, from: &str, to: &str, guard: &Guard) -> Result<bool> {
        let (source, target) = (object_key(from)?, object_key(to)?);
        let copy = || async {
            match self.client.objects.copy(&source, &target).await.map_err(S3Error::from) {
                Err(error) if error.code() == Some("NoSuchKey") => Ok(false),
                copied => copied.map(|()| true),
            }
        };
        // Check for the source first, since servers differ in the error that they give for a missing one.
        if self.stat(from).await?.is_none() || !self.change("write", to, guard, copy).await? {
            return Ok(false);
        }
        self.remove(from, guard).await.map(|()| true)
    }

    async fn remove(&self, path: &str, guard: &Guard) -> Result<()> {
        self.remove_many(&[path.into()], guard).await
    }

    async fn remove_many(&self, paths: &[String], guard: &Guard) -> Result<()> {
        for keys in paths.chunks(MAX_KEYS_PER_DELETE) {
            self.change("remove", &keys[0], guard, || self.delete_objects(keys)).await?;
        }
        Ok(())
    }

    async fn remove_all(&self, folder: &str, guard: &Guard) -> Result<()> {
        self.remove_many(&self.keys_of_folder(folder).await?, guard).await
    }

    /// A folder goes with its last file, unless another tool left a marker for it, which is not ours to remove.
    async fn remove_if_empty(&self, _folder: &str, _: &Guard) -> Result<()> {
        Ok(())
    }

    fn multipart(&self) -> Option<&dyn Multipart> {
        Some(self)
    }
}

/// An ETag without its quotes, which some servers omit, and without the `W/` that a proxy may add.
fn bare_etag(etag: &str) -> &str {
    etag.trim_start_matches("W/").trim_matches('"')
}

/// The body of a DeleteObjects request.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Delete<'a> {
    /// Asks for a reply that lists only the keys that failed.
    quiet: bool,
    object: Vec<ObjectId<'a>>,
}

/// One object to delete.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ObjectId<'a> {
    key: &'a str,
}

/// The body of a 200 reply to DeleteObjects.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeleteResult {
    /// Set if the body is an error document for the whole request.
    code: Option<String>,
    #[serde(default)]
    error: Vec<KeyError>,
}

/// Why one key was not deleted.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KeyError {
    code: String,
}
