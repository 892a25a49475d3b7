//! Writing objects: small ones with one PUT, and large or staged ones as multipart uploads.

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};
use object_store::multipart::MultipartStore;
use object_store::{ObjectStoreExt, PutPayload};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::store::Staging;

use super::S3;
use super::client::object_key;
use super::error::S3Error;
use crate::store::backend::Multipart;
use crate::store::retry::retry;
use crate::store::{ByteStream, Guard};

/// The size of the first parts. S3 wants at least 5 MiB in each but the last.
const PART_BYTES: usize = 8 << 20;
/// S3 takes at most 10,000 parts, so they double in size after each run of this many.
const PARTS_PER_DOUBLING: usize = 2000;
/// The error for an upload that has been completed or aborted.
const NO_SUCH_UPLOAD: &str = "NoSuchUpload";

impl S3 {
    /// Writes a whole object, and returns its size.
    pub(super) async fn put(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64> {
        let (key, mut parts) = (object_key(path)?, PartSplitter::new(content));
        let first = parts.next().await?;
        if first.content_length() < PART_BYTES {
            self.change("write", path, guard, || self.client.objects.put(&key, first.clone())).await?;
        } else {
            let (id, etags) = self.upload_parts(path, first, &mut parts, guard).await?;
            if !self.complete(path, &id, &etags, guard).await? {
                return Err(S3Error::in_body(NO_SUCH_UPLOAD.into()).failure("write", &self.bucket, path));
            }
        }
        Ok(parts.total_bytes)
    }

    /// Opens an upload, and sends `part` and the rest. Returns the upload's id and the ETags of its parts.
    async fn upload_parts(
        &self,
        path: &str,
        mut part: PutPayload,
        rest: &mut PartSplitter,
        guard: &Guard,
    ) -> Result<(String, Vec<String>)> {
        let (key, objects) = (object_key(path)?, &self.client.objects);
        let id = self.change("write", path, guard, || objects.create_multipart(&key)).await?;
        let send_parts = async {
            let mut etags = Vec::new();
            // An empty file still needs one part.
            while etags.is_empty() || part.content_length() > 0 {
                let request = || objects.put_part(&key, &id, etags.len(), part.clone());
                let sent = self.change("write", path, guard, request).await?;
                etags.push(sent.content_id);
                // Freed before the next is read, so that only one part is in memory.
                drop(part);
                part = rest.next().await?;
            }
            Ok(etags)
        };
        let etags: Result<_> = send_parts.await;
        if etags.is_err() {
            self.abort(path, &id, Guard::NONE).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        }
        Ok((id, etags?))
    }
}

#[async_trait]
impl Multipart for S3 {
    async fn stage(&self, path: &str, content: ByteStream) -> Result<Staging> {
        let mut parts = PartSplitter::new(content);
        let (id, parts) = self.upload_parts(path, parts.next().await?, &mut parts, Guard::NONE).await?;
        Ok(Staging::Upload { id, parts })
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
            let reply = self.client.call::<Completed>(Method::POST, Some(&key), &query, body.clone()).await;
            was_open(reply.map(drop))
        };
        self.change("write", path, guard, request).await
    }

    async fn remove_unless_late(&self, path: &str, guard: &Guard) -> Result<()> {
        let key = object_key(path)?;
        retry(|| async {
            // The time is taken first. A process that froze just after the check would else sign when it wakes.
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

/// Cuts a stream into the parts of an upload, without copying.
struct PartSplitter {
    content: Fuse<ByteStream>,
    /// What the last part left of the last chunk.
    left_over: Bytes,
    part_count: usize,
    total_bytes: u64,
}

impl PartSplitter {
    fn new(content: ByteStream) -> Self {
        Self { content: content.fuse(), left_over: Bytes::new(), part_count: 0, total_bytes: 0 }
    }

    /// The next part, which is empty once the content has ended.
    async fn next(&mut self) -> Result<PutPayload> {
        let (mut chunks, mut missing) = (Vec::new(), PART_BYTES << (self.part_count / PARTS_PER_DOUBLING));
        while missing > 0 {
            if self.left_over.is_empty() {
                let Some(chunk) = self.content.try_next().await? else { break };
                self.left_over = chunk;
            }
            let chunk = self.left_over.split_to(missing.min(self.left_over.len()));
            missing -= chunk.len();
            self.total_bytes += chunk.len() as u64;
            chunks.push(chunk);
        }
        self.part_count += 1;
        Ok(chunks.into_iter().collect())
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

/// The body of the request of that name.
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

/// A successful reply to CompleteMultipartUpload. S3 sends the status 200 before it does the work, so only the ETag
/// tells this from an error document.
#[derive(Deserialize)]
struct Completed {
    #[serde(rename = "ETag")]
    _etag: String,
}
