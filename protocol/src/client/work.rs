//! The routes under `/v1/work`. A poll takes the join token, and the others an attempt's.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderMap};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use serde_bytes::ByteBuf;

use super::{Client, ClientError, WithMessage};
use crate::api::entity_tag;
use crate::draft::Draft;
use crate::file_batch::{BatchRequest, BatchResponse};
use crate::ids::Digest;
use crate::message::Message;
use crate::plan::{Boundaries, TaskContext};
use crate::work::{self, Orders, Poll};

/// How long one chunk of a file may take to reach a home.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);

impl Client {
    /// Reports a worker's state, and waits until the coordinator has orders or a heartbeat is due.
    pub async fn poll(&self, poll: &Poll) -> Result<Orders, ClientError> {
        self.fetch(self.work(Method::POST, &["poll"]).message(poll)).await
    }

    /// The plan of the attempt's job.
    pub async fn plan(&self) -> Result<TaskContext, ClientError> {
        self.fetch(self.work(Method::GET, &["plan"])).await
    }

    /// The boundaries of the attempt's stage.
    pub async fn boundaries(&self) -> Result<Boundaries, ClientError> {
        self.fetch(self.work(Method::GET, &["boundaries"])).await
    }

    /// One of the components of the attempt's job.
    pub async fn job_component(&self, digest: Digest) -> Result<Bytes, ClientError> {
        self.read_body(self.send(self.work(Method::GET, &["components", &digest.to_string()])).await?).await
    }

    /// Reads a non-empty range of a file in the home of the attempt's tenant. The response's body is the range. The
    /// request is refused with 412 if the file is no longer at `version`.
    ///
    /// The range and version go in the query, because a caching proxy drops the headers `Range` and `If-Match`.
    pub async fn read_home(
        &self,
        path: &str,
        range: Range<u64>,
        version: &str,
    ) -> Result<Response, ClientError> {
        let request = (self.work(Method::GET, &["home"]))
            .query(&[("path", path), ("version", version)])
            .query(&[("start", range.start), ("end", range.end)]);
        let response = self.retrying().send(request).await?;
        check_range(response.status(), response.headers(), range, version)
            .map_err(|cause| self.intercepted(cause))?;
        Ok(response)
    }

    /// Reads small files whole, from the home of the attempt's tenant. See [`BatchResponse::contents`].
    pub async fn read_home_batch(
        &self,
        batch: &BatchRequest,
        timeout: Duration,
    ) -> Result<Vec<Option<ByteBuf>>, ClientError> {
        let request = self.work(Method::POST, &["home", "batch"]).timeout(timeout).message(batch);
        let response = self.retrying().fetch(request).await?;
        check_batch(batch, &response).map_err(|cause| self.intercepted(cause.into()))?;
        Ok(response.contents)
    }

    /// Writes and syncs a file in the attempt's own staging folder. No request carries more than `chunk_bytes`.
    pub async fn write_home(
        &self,
        path: &str,
        draft: Draft,
        content: Body,
        chunk_bytes: usize,
    ) -> Result<(), ClientError> {
        let request =
            self.work(Method::PUT, &["home"]).query(&[("path", path)]).query(&draft).timeout(CHUNK_TIMEOUT);
        let client = Self { chunk_bytes: chunk_bytes.min(self.chunk_bytes), ..self.retrying() };
        client.execute(request.body(content)).await
    }

    pub(super) fn work(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        self.v1(method, &[&["work"], segments].concat()).header(work::VERSION_HEADER, work::VERSION)
    }
}

/// Checks that a response holds exactly the range and version that were asked for. Any other bytes would be
/// parsed as records, and give a wrong result with no error.
fn check_range(
    status: StatusCode,
    headers: &HeaderMap,
    range: Range<u64>,
    version: &str,
) -> Result<(), String> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("none");
    let (wanted_range, got_range) =
        (format!("bytes {}-{}", range.start, range.end.saturating_sub(1)), header(CONTENT_RANGE));
    let (wanted_tag, got_tag) = (entity_tag(version), header(ETAG));
    if status != StatusCode::PARTIAL_CONTENT {
        Err(format!("a request for {wanted_range} was answered {status}"))
    } else if got_range.split('/').next() != Some(&wanted_range) {
        Err(format!("a request for {wanted_range} was answered with the range {got_range}"))
    } else if got_tag.trim_start_matches("W/") != wanted_tag {
        Err(format!("a request for the version {wanted_tag} was answered with the version {got_tag}"))
    } else {
        Ok(())
    }
}

/// Checks that a response answers this very request, and holds each file whole or not at all.
fn check_batch(request: &BatchRequest, response: &BatchResponse) -> Result<(), &'static str> {
    let (BatchRequest(files), BatchResponse { request_digest, contents }) = (request, response);
    let mut sizes = files.iter().zip(contents).filter_map(|(file, it)| Some((file.size, it.as_ref()?.len())));
    if Digest(*request_digest) != Digest::of(request.encode()) {
        Err("a request for some files was answered with other files")
    } else if files.len() != contents.len() || sizes.any(|(wanted, got)| wanted != got as u64) {
        Err("a request for some files was answered with a part of them")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file_batch::WantedFile;

    #[test]
    fn a_batch_must_have_the_files_versions_and_sizes_that_were_asked_for() {
        let request = |version: &str| {
            BatchRequest(
                ["a", "b"].map(|it| WantedFile { path: it.into(), version: version.into(), size: 2 }).into(),
            )
        };
        let check = |version, contents: &[Option<&str>]| {
            let contents = contents.iter().map(|content| content.map(ByteBuf::from)).collect();
            let request_digest = Digest::of(request(version).encode()).0;
            check_batch(&request("v1"), &BatchResponse { request_digest, contents }).is_ok()
        };
        assert!(check("v1", &[Some("aa"), Some("bb")]) && check("v1", &[None, Some("bb")]));
        assert!(!check("v2", &[Some("aa"), Some("bb")]));
        assert!(!check("v1", &[Some("aa")]) && !check("v1", &[Some("aa"), Some("b")]));
    }

    #[test]
    fn a_ranged_response_must_have_the_status_range_and_version_that_were_asked_for() {
        let check = |status: u16, range: &str, tag: &str| {
            let headers = [(CONTENT_RANGE, range), (ETAG, tag)].into_iter().filter(|(_, it)| !it.is_empty());
            let headers = headers.map(|(name, value)| (name, value.parse().unwrap())).collect();
            check_range(status.try_into().unwrap(), &headers, 10..20, "v1").is_ok()
        };
        assert!(check(206, "bytes 10-19/50", "\"v1\"") && check(206, "bytes 10-19/*", "W/\"v1\""));
        assert!(!check(200, "bytes 10-19/50", "\"v1\""));
        for range in ["", "bytes 0-19/50", "bytes 10-190/500", "bytes 10-18/50"] {
            assert!(!check(206, range, "\"v1\""), "{range}");
        }
        assert!(!check(206, "bytes 10-19/50", "\"v2\"") && !check(206, "bytes 10-19/50", ""));
    }
}
