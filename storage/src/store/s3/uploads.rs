//! Writing objects: small ones with one PUT, and large or staged ones as multipart uploads.

use async_trait::async_trait;
use object_store::multipart::MultipartStore;
use object_store::{ObjectStoreExt, PutPayload};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::Result;

use super::S3;
use super::client::object_key;
use super::error::S3Error;
use crate::store::backend::{Multipart, OpenUpload, concurrently};
use crate::store::parts::Parts;
use crate::store::retry::retry;
use crate::store::{ByteStream, Guard};

/// The size of a part that the server copies. 10,000 of them hold more than any file that we write.
const COPIED_PART_BYTES: u64 = 256 << 20;
/// The error for an upload that has been completed or aborted.
const NO_SUCH_UPLOAD: &str = "NoSuchUpload";

impl S3 {
    /// Writes a whole object, and returns its size.
    pub(super) async fn put(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64> {
        let (key, mut parts) = (object_key(path)?, Parts::new(content));
        if parts.is_single().await? {
            let whole = PutPayload::from_iter(parts.next().await?.unwrap_or_default());
            self.change("write", path, guard, || self.client.objects.put(&key, whole.clone())).await?;
        } else {
            self.upload_and_complete(path, &mut parts, guard).await?;
        }
        Ok(parts.total_bytes)
    }

    /// Opens an upload, and returns its id.
    async fn open_upload(&self, path: &str, guard: &Guard) -> Result<String> {
        let key = object_key(path)?;
        self.change("write", path, guard, || self.client.objects.create_multipart(&key)).await
    }

    /// Sends the parts one after another, and returns their ETags.
    async fn send_parts(
        &self,
        path: &str,
        id: &String,
        parts: &mut Parts,
        guard: &Guard,
    ) -> Result<Vec<String>> {
        let (key, mut etags) = (object_key(path)?, Vec::new());
        while let Some(part) = parts.next().await? {
            let (index, part) = (etags.len(), PutPayload::from_iter(part));
            let request = || self.client.objects.put_part(&key, id, index, part.clone());
            etags.push(parts.read_ahead_during(self.change("write", path, guard, request)).await?.content_id);
        }
        Ok(etags)
    }

    /// Has the server copy a file as the upload's parts, and returns their ETags.
    async fn copy_parts(&self, path: &str, id: &str, from: &str, size: u64) -> Result<Vec<String>> {
        let (key, source) = (&object_key(path)?, &format!("{}/{from}", self.bucket));
        let copies = (0..size.div_ceil(COPIED_PART_BYTES)).map(|index| async move {
            let range = index * COPIED_PART_BYTES..size.min((index + 1) * COPIED_PART_BYTES);
            let number = (index + 1).to_string();
            let query = [("partNumber", &*number), ("uploadId", id)];
            let request = || self.client.copy_part::<Stored>(key, &query, source, range.clone());
            self.send("write", path, request).await.map(|part| part.etag)
        });
        concurrently(copies.collect()).await
    }

    /// Aborts the upload if `outcome` is a failure.
    async fn abort_unless_ok<T>(&self, path: &str, id: &str, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.abort(path, id, Guard::NONE).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        }
        outcome
    }
}

#[async_trait]
impl Multipart for S3 {
    async fn upload(&self, path: &str, parts: &mut Parts, guard: &Guard) -> Result<OpenUpload> {
        let id = self.open_upload(path, guard).await?;
        let etags = self.send_parts(path, &id, parts, guard).await;
        Ok(OpenUpload { etags: self.abort_unless_ok(path, &id, etags).await?, id })
    }

    async fn upload_and_complete(&self, path: &str, parts: &mut Parts, guard: &Guard) -> Result<()> {
        let OpenUpload { id, etags } = self.upload(path, parts, guard).await?;
        let completed = match self.complete(path, &id, &etags, guard).await {
            Ok(false) => Err(S3Error::in_body(NO_SUCH_UPLOAD.into()).failure("write", &self.bucket, path)),
            outcome => outcome.map(drop),
        };
        self.abort_unless_ok(path, &id, completed).await
    }

    async fn upload_copy(&self, path: &str, from: &str, size: u64) -> Result<OpenUpload> {
        let id = self.open_upload(path, Guard::NONE).await?;
        let etags = self.copy_parts(path, &id, from, size).await;
        Ok(OpenUpload { etags: self.abort_unless_ok(path, &id, etags).await?, id })
    }

    async fn open_uploads(&self, path: &str) -> Result<Vec<String>> {
        let (mut ids, mut last_page) = (Vec::new(), None::<UploadsPage>);
        loop {
            let mut query = vec![("uploads", ""), ("prefix", path)];
            if let Some(page) = &last_page {
                query.push(("key-marker", &page.next_key_marker));
                query.push(("upload-id-marker", &page.next_upload_id_marker));
            }
            let request = || self.client.call(Method::GET, None, &query, String::new());
            let page: UploadsPage = self.send("list the uploads to", path, request).await?;
            ids.extend(page.upload.iter().filter(|it| it.key == path).map(|it| it.upload_id.clone()));
            if !page.is_truncated {
                return Ok(ids);
            }
            last_page = Some(page);
        }
    }

    async fn complete(&self, path: &str, id: &str, etags: &[String], guard: &Guard) -> Result<bool> {
        let part = etags.iter().zip(1..).map(|(etag, part_number)| Part { part_number, etag }).collect();
        let body = quick_xml::se::to_string(&CompleteMultipartUpload { part })
            .expect("a request has only plain data");
        let (key, query) = (object_key(path)?, [("uploadId", id)]);
        let request = || async {
            let reply = self.client.call::<Stored>(Method::POST, Some(&key), &query, body.clone()).await;
            was_open(reply.map(drop))
        };
        self.change("write", path, guard, request).await
    }

    async fn remove_unless_late(&self, path: &str, guard: &Guard) -> Result<()> {
        let key = object_key(path)?;
        retry(|| async {
            // Read the clock before checking the lease. Otherwise a process that froze just after the check would sign
            // with a fresh time when it wakes.
            let date = self.client.clock.now();
            guard.check()?;
            let deleted = self.with_credentials(|| self.client.delete_as_of(&key, date)).await?;
            deleted.map_err(|error| error.failure("remove", &self.bucket, path))
        })
        .await
    }

    async fn abort(&self, path: &str, id: &str, guard: &Guard) -> Result<()> {
        let (key, id) = (object_key(path)?, id.to_owned());
        let request =
            || async { was_open(self.client.objects.abort_multipart(&key, &id).await.map_err(Into::into)) };
        self.change("remove", path, guard, request).await.map(drop)
    }
}

/// Whether the request that closes an upload found it open.
fn was_open(outcome: Result<(), S3Error>) -> Result<bool, S3Error> {
    match outcome {
        Err(error) if error.code() == Some(NO_SUCH_UPLOAD) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// A reply to ListMultipartUploads.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct UploadsPage {
    #[serde(default)]
    upload: Vec<Upload>,
    is_truncated: bool,
    #[serde(default)]
    next_key_marker: String,
    #[serde(default)]
    next_upload_id_marker: String,
}

/// One open upload in such a reply.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Upload {
    key: String,
    upload_id: String,
}

/// The body of a CompleteMultipartUpload request.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct CompleteMultipartUpload<'a> {
    part: Vec<Part<'a>>,
}

/// One uploaded part in such a request.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Part<'a> {
    part_number: u32,
    #[serde(rename = "ETag")]
    etag: &'a str,
}

/// A successful reply to CompleteMultipartUpload or UploadPartCopy. S3 sends the status 200 before it does the work, so
/// only the ETag tells this from an error document.
#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "ETag")]
    etag: String,
}
