//! S3, and the services that speak its protocol.

mod uploads;

use std::collections::HashSet;
use std::error::Error as _;
use std::ops::Range;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::path::Path;
use object_store::{ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::{InputFile, S3Credentials};

use super::{ByteStream, Entry, EntryKind, changed, vanished};
use crate::path;

/// Covers the whole of sending one part, which is all the client can observe.
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    /// For the one request that `client` does not offer.
    http: HttpClient,
    bucket: String,
    anonymous: bool,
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
    ) -> Fallible<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            FailureKind::Spec.because(format_args!("cannot use the bucket {bucket:?}: {cause}"))
        };
        check(bucket, endpoint, region, credentials).map_err(|cause| refuse(&cause))?;
        let plain = endpoint.is_some_and(|url| url.starts_with("http://"));
        let options = ClientOptions::new()
            .with_allow_http(plain)
            .with_no_system_certificates(plain)
            .with_timeout_disabled()
            .with_read_timeout(SILENCE);
        let http = ReqwestConnector::default().connect(&options).map_err(|error| refuse(&error))?;
        let mut builder = builder(credentials)
            .with_bucket_name(bucket)
            .with_client_options(options)
            .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() });
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        if let Some(region) = region {
            builder = builder.with_region(region);
        }
        let client = builder.build().map_err(|error| refuse(&error))?;
        Ok(Self { client, http, bucket: bucket.into(), anonymous: *credentials == S3Credentials::Anonymous })
    }

    /// A folder exists while there is a file under it.
    pub async fn stat(&self, path: &str) -> Fallible<Option<Entry>> {
        let key = key(path)?;
        // The listing goes first because its errors say what is wrong, and a HEAD's cannot.
        let first =
            self.client.list(Some(&key)).try_next().await.map_err(|it| self.failure("list", path, &it))?;
        if first.is_some() || path.is_empty() {
            return Ok(Some(Entry::without_content(path.into(), EntryKind::Folder)));
        }
        match self.client.head(&key).await {
            Ok(meta) => Ok(Some(entry(meta))),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failure("read", path, &error)),
        }
    }

    pub async fn children(&self, folder: &str) -> Fallible<Vec<Entry>> {
        let listing = self.client.list_with_delimiter(Some(&key(folder)?)).await;
        let listing = listing.map_err(|error| self.failure("list", folder, &error))?;
        let folders = listing
            .common_prefixes
            .into_iter()
            .map(|it| Entry::without_content(it.into(), EntryKind::Folder));
        Ok(listing
            .objects
            .into_iter()
            .map(entry)
            .chain(folders)
            .filter(|entry| entry.path != folder)
            .collect())
    }

    pub async fn files_under(&self, folder: &str) -> Fallible<Vec<Entry>> {
        let listing = self.client.list(Some(&key(folder)?)).map_ok(entry).try_collect::<Vec<_>>().await;
        let mut files = listing.map_err(|error| self.failure("list", folder, &error))?;
        // Consoles and Hadoop stand an empty object in for a folder.
        let folders: HashSet<_> =
            files.iter().flat_map(|file| path::ancestors(&file.path)).map(str::to_owned).collect();
        files.retain(|file| file.path != folder && (file.size > 0 || !folders.contains(&file.path)));
        Ok(files)
    }

    pub async fn read(&self, file: &InputFile, range: Range<u64>) -> Fallible<ByteStream> {
        let version = Some(&file.version).filter(|version| !version.is_empty());
        let options = GetOptions::new().with_range(Some(range)).with_if_match(version);
        let (s3, path) = (self.clone(), file.location.path.clone());
        match self.client.get_opts(&key(&path)?, options).await {
            Ok(answer) => {
                Ok(answer.into_stream().map_err(move |error| s3.failure("read", &path, &error)).boxed())
            }
            Err(Error::NotFound { .. }) => Err(vanished(&file.shown)),
            Err(Error::Precondition { .. }) => Err(changed(&file.shown)),
            Err(error) => Err(self.failure("read", &path, &error)),
        }
    }

    pub async fn remove(&self, paths: Vec<String>) -> Fallible<()> {
        let keys: Vec<_> = paths.iter().map(|path| key(path)).collect::<Fallible<_>>()?;
        let removed =
            self.client.delete_stream(stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>().await;
        removed.map(drop).map_err(|error| self.failure("remove", &paths[0], &error))
    }

    fn failure(&self, doing: &str, path: &str, error: &Error) -> Box<Failure> {
        let text = error.to_string();
        let (kind, cause) = explain(&text).unwrap_or_else(|| match error {
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
                (FailureKind::StoreRefused, "access is denied: check the credentials".into())
            }
            _ if text.contains("incorrectly configured region") => {
                (FailureKind::StoreRefused, "the bucket is in another region".into())
            }
            _ => {
                let causes = std::iter::successors(error.source(), |&cause| cause.source());
                let cause = causes.last().map_or(text.clone(), ToString::to_string);
                (FailureKind::StoreUnavailable, format!("the store does not answer: {cause:.200}"))
            }
        });
        kind.because(format_args!("cannot {doing} s3://{}/{path}: {cause}", self.bucket))
    }
}

/// Given no keys, the builder would call the cloud's metadata address. So it has some unless the operator chose that.
fn builder(credentials: &S3Credentials) -> AmazonS3Builder {
    let with_keys = |id, secret| AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret);
    match credentials {
        S3Credentials::Keys { access_key_id, secret_access_key, session_token } => {
            let builder = with_keys(access_key_id.expose(), secret_access_key.expose());
            session_token.iter().fold(builder, |builder, token| builder.with_token(token.expose()))
        }
        S3Credentials::Anonymous => with_keys("", "").with_skip_signature(true),
        S3Credentials::InstanceRole => AmazonS3Builder::from_env(),
    }
}

/// The client panics on what does not fit in a URL or a header.
fn check(
    bucket: &str,
    endpoint: Option<&str>,
    region: Option<&str>,
    credentials: &S3Credentials,
) -> Result<(), &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let is_printable = |text: &str| text.chars().all(|c| c.is_ascii_graphic());
    let is_endpoint = |text: &str| {
        is_printable(text)
            && (text.starts_with("http://") || text.starts_with("https://"))
            && url::Url::parse(text).is_ok_and(|url| url.username().is_empty() && url.query().is_none())
    };
    match credentials {
        _ if !is_name(bucket) || !region.is_none_or(is_name) => {
            Err("its name and region may hold only letters, digits, and - . _")
        }
        _ if !endpoint.is_none_or(is_endpoint) => Err("its endpoint must be an http:// or https:// URL"),
        S3Credentials::Keys { access_key_id, session_token, .. }
            if !session_token.iter().chain([access_key_id]).all(|secret| is_printable(secret.expose())) =>
        {
            Err("its key id or session token holds a space or an unprintable character")
        }
        _ => Ok(()),
    }
}

/// Only the code is taken from an error document, since the rest can repeat the request's credentials.
fn explain(answer: &str) -> Option<(FailureKind, String)> {
    let code = error_code(answer)?;
    let (kind, meaning) = match code {
        "NoSuchBucket" => (FailureKind::StoreRefused, "the bucket does not exist"),
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken" => {
            (FailureKind::StoreRefused, "the credentials are wrong or have expired")
        }
        "AccessDenied" => (FailureKind::StoreRefused, "access is denied: check the credentials"),
        "InternalError" | "ServiceUnavailable" | "SlowDown" | "RequestTimeout" | "OperationAborted" => {
            (FailureKind::StoreUnavailable, "the store is failing or overloaded")
        }
        _ => (FailureKind::StoreRefused, "the store refused"),
    };
    Some((kind, format!("{meaning} ({code:.60})")))
}

/// The client keeps its error types private, so their text is all there is to go by.
fn error_code(answer: &str) -> Option<&str> {
    Some(answer.split_once("<Code>")?.1.split_once("</Code>")?.0)
}

fn key(path: &str) -> Fallible<Path> {
    Path::parse(path).map_err(|error| FailureKind::Spec.because(error))
}

fn entry(meta: ObjectMeta) -> Entry {
    Entry {
        path: meta.location.into(),
        kind: EntryKind::File,
        size: meta.size,
        modified: meta.last_modified,
        version: meta.e_tag.unwrap_or_default(),
        block_size: None,
    }
}
