//! Multipart uploads, which one process can fill and another complete.

use futures::TryStreamExt;
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::multipart::{MultipartStore, PartId};
use object_store::signer::{SignedUrlOptions, Signer};
use object_store::{Error, ObjectStoreExt, PutPayload};
use reqwest::Method;
use serde::Deserialize;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::store::Staging;

use super::{S3, SILENCE, error_code, key};
use crate::store::ByteStream;

/// S3 wants at least 5 MiB a part, and at most 10,000 parts.
const PART_BYTES: usize = 8 << 20;
const PARTS_PER_DOUBLING: usize = 2000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Upload {
    pub key: String,
    pub upload_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct UploadsPage {
    upload: Vec<Upload>,
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
}

/// Cuts a stream into parts.
struct Parts {
    content: ByteStream,
    left_over: bytes::Bytes,
    count: usize,
    size: u64,
}

impl Parts {
    fn new(content: ByteStream) -> Self {
        Self {
            content: Box::pin(futures::StreamExt::fuse(content)),
            left_over: bytes::Bytes::new(),
            count: 0,
            size: 0,
        }
    }

    /// Empty at the end.
    async fn next(&mut self) -> Fallible<PutPayload> {
        let (mut chunks, mut room) = (Vec::new(), PART_BYTES << (self.count / PARTS_PER_DOUBLING));
        while room > 0 {
            if self.left_over.is_empty() {
                let Some(chunk) = self.content.try_next().await? else { break };
                self.left_over = chunk;
            }
            let chunk = self.left_over.split_to(room.min(self.left_over.len()));
            room -= chunk.len();
            self.size += chunk.len() as u64;
            chunks.push(chunk);
        }
        self.count += 1;
        Ok(chunks.into_iter().collect())
    }
}

impl S3 {
    pub async fn write(&self, path: &str, content: ByteStream) -> Fallible<u64> {
        let mut parts = Parts::new(content);
        let first = parts.next().await?;
        if first.content_length() < PART_BYTES {
            self.client.put(&key(path)?, first).await.map_err(|error| self.failure("write", path, &error))?;
        } else {
            let (id, tags) = self.upload(path, first, &mut parts).await?;
            if !self.complete(path, &id, &tags).await? {
                return Err(
                    FailureKind::StoreUnavailable.because(format_args!("the upload of {path} was aborted"))
                );
            }
        }
        Ok(parts.size)
    }

    pub async fn stage(&self, path: &str, content: ByteStream) -> Fallible<Staging> {
        let mut parts = Parts::new(content);
        let (id, parts) = self.upload(path, parts.next().await?, &mut parts).await?;
        Ok(Staging::Upload { id, parts })
    }

    async fn upload(
        &self,
        path: &str,
        mut part: PutPayload,
        rest: &mut Parts,
    ) -> Fallible<(String, Vec<String>)> {
        let (key, failure) = (key(path)?, |error| self.failure("write", path, &error));
        let id = self.client.create_multipart(&key).await.map_err(failure)?;
        let send = async {
            let mut tags = Vec::new();
            while tags.is_empty() || part.content_length() > 0 {
                tags.push(
                    self.client.put_part(&key, &id, tags.len(), part).await.map_err(failure)?.content_id,
                );
                part = rest.next().await?;
            }
            Ok(tags)
        };
        let tags: Fallible<_> = send.await;
        if tags.is_err() {
            self.abort(path, &id).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        }
        Ok((id, tags?))
    }

    /// Returns whether the upload was still open.
    pub async fn complete(&self, path: &str, id: &String, tags: &[String]) -> Fallible<bool> {
        let parts = tags.iter().map(|tag| PartId { content_id: tag.clone() }).collect();
        match self.client.complete_multipart(&key(path)?, id, parts).await {
            Ok(_) => Ok(true),
            Err(error) if is_closed(&error) => Ok(false),
            Err(error) => Err(self.failure("write", path, &error)),
        }
    }

    pub async fn abort(&self, path: &str, id: &String) -> Fallible<()> {
        match self.client.abort_multipart(&key(path)?, id).await {
            Err(error) if !is_closed(&error) => Err(self.failure("remove", path, &error)),
            _ => Ok(()),
        }
    }

    /// The open uploads. Nobody else knows of those whose worker died.
    pub async fn uploads_under(&self, folder: &str) -> Fallible<Vec<Upload>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let (mut uploads, mut markers) = (Vec::new(), Vec::new());
        loop {
            let query = [("uploads", String::new()), ("prefix", prefix.clone())].into_iter().chain(markers);
            let page = self.uploads_page(query.collect()).await;
            let page = page.map_err(|source| {
                self.failure("list uploads in", folder, &Error::Generic { store: "S3", source })
            })?;
            uploads.extend(page.upload.into_iter().filter(|upload| upload.key.starts_with(&prefix)));
            if !page.is_truncated {
                return Ok(uploads);
            }
            markers =
                vec![("key-marker", page.next_key_marker), ("upload-id-marker", page.next_upload_id_marker)];
        }
    }

    async fn uploads_page(
        &self,
        query: Vec<(&str, String)>,
    ) -> Result<UploadsPage, Box<dyn std::error::Error + Send + Sync>> {
        let options = SignedUrlOptions::new().with_query(query.clone());
        let mut url =
            self.client.signed_url_opts(Method::GET, &Default::default(), SILENCE, &options).await?;
        if self.anonymous {
            url.query_pairs_mut().clear().extend_pairs(query);
        }
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse()?;
        let answer = self.http.execute(request).await?;
        let status = answer.status();
        let body = String::from_utf8(answer.into_body().bytes().await?.into())?;
        if !status.is_success() {
            return Err(format!("{status} {body}").into());
        }
        Ok(quick_xml::de::from_str(&body)?)
    }
}

fn is_closed(error: &Error) -> bool {
    error_code(&error.to_string()) == Some("NoSuchUpload")
}
