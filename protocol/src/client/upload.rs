//! The client's side of a [chunked upload](crate::api::UPLOAD_HEADER).

use std::future::ready;
use std::time::Duration;

use axum::body::BodyDataStream;
use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Method, Request, RequestBuilder, Response, StatusCode};
use tokio::runtime::Handle;

use super::{Client, ClientError};
use crate::api::{Problem, StartedUpload, UNKNOWN_LENGTH, UPLOAD_HEADER, UPLOAD_IDLE_TIMEOUT};

/// How many chunks of one upload travel at a time, so that a round trip does not stall it.
pub const CHUNKS_IN_FLIGHT: usize = 4;
/// Short enough that several keep-alives can be lost before the coordinator abandons the upload.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(UPLOAD_IDLE_TIMEOUT.as_secs() / 6);
/// For the requests that the coordinator answers at once.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);

impl Client {
    /// Sends a body of any length: as one request if it ends within the first chunk, or else as a chunked upload.
    pub(super) async fn send_stream(&self, mut request: Request) -> Result<Response, ClientError> {
        let mut chunks = Chunker::take_body(&mut request, self.chunk_bytes);
        let first = chunks.next().await?;
        if first.len() < self.chunk_bytes {
            *request.body_mut() = Some(first.into());
            return self.send_whole(request).await;
        }
        self.upload(request, first, chunks).await
    }

    /// Sends a request that the coordinator may work on for longer than a proxy waits, as a chunked upload.
    pub(super) fn send_slow(&self, request: RequestBuilder) -> BoxFuture<'_, Result<Response, ClientError>> {
        async move {
            let mut request = request.build().map_err(|error| self.unreachable(&error))?;
            let mut chunks = Chunker::take_body(&mut request, self.chunk_bytes);
            self.upload(request, chunks.next().await?, chunks).await
        }
        .boxed()
    }

    async fn upload(
        &self,
        mut request: Request,
        first: Bytes,
        rest: Chunker,
    ) -> Result<Response, ClientError> {
        let length = rest.length.map_or(UNKNOWN_LENGTH.try_into().expect("it is ASCII"), Into::into);
        request.headers_mut().insert(UPLOAD_HEADER, length);
        let timeout = request.timeout().copied();
        let StartedUpload { id } = self.decode(self.send_whole(request).await?).await?;
        let mut upload = Upload { client: self.retrying(), id, timeout, is_finished: false };
        let response = tokio::select! {
            biased;
            response = upload.send_all(first, rest) => response,
            error = upload.keep_alive() => Err(error),
        };
        upload.is_finished = response.is_ok();
        response
    }
}

/// A chunked upload that has started. Dropping it unfinished cancels it.
struct Upload {
    client: Client,
    id: String,
    /// The original request's timeout, applied to each chunk and to the final request.
    timeout: Option<Duration>,
    is_finished: bool,
}

impl Upload {
    async fn send_all(&self, first: Bytes, rest: Chunker) -> Result<Response, ClientError> {
        let rest = stream::try_unfold(rest, |mut rest| async { Ok(Some((rest.next().await?, rest))) });
        let mut length = 0;
        stream::once(ready(Ok(first)))
            .chain(rest)
            .try_take_while(|chunk| ready(Ok(!chunk.is_empty())))
            .try_for_each_concurrent(CHUNKS_IN_FLIGHT, |chunk| {
                let offset = length;
                length += chunk.len() as u64;
                self.send(self.chunk(offset, chunk), self.timeout).map(|sent| sent.map(drop))
            })
            .await?;
        self.send(self.request(Method::POST).query(&[("length", length)]), self.timeout).await
    }

    /// Keeps the upload open while its body or its link is slow. Returns only if the upload has failed.
    async fn keep_alive(&self) -> ClientError {
        loop {
            tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
            if let Err(error) = self.send(self.chunk(0, Bytes::new()), Some(SHORT_TIMEOUT)).await {
                return error;
            }
        }
    }

    /// Repeats a request for as long as the coordinator answers "not yet".
    async fn send(
        &self,
        request: RequestBuilder,
        timeout: Option<Duration>,
    ) -> Result<Response, ClientError> {
        let mut request = request.build().map_err(|error| self.client.unreachable(&error))?;
        *request.timeout_mut() = timeout;
        loop {
            match self.client.send_whole(request.try_clone().expect("a chunk is in memory")).await {
                Ok(response) if response.status() == StatusCode::ACCEPTED => {}
                // The coordinator no longer has the upload. Treat that as a broken connection, not as a refusal.
                Err(ClientError::Refused(Problem { status: 410, detail, .. })) => {
                    return Err(ClientError::Unreachable { url: self.client.current_url(), cause: detail });
                }
                result => return result,
            }
        }
    }

    fn chunk(&self, offset: u64, chunk: Bytes) -> RequestBuilder {
        self.request(Method::PUT).query(&[("offset", offset)]).body(chunk)
    }

    fn request(&self, method: Method) -> RequestBuilder {
        self.client.v1(method, &["uploads", &self.id])
    }
}

impl Drop for Upload {
    /// Frees the coordinator's disk sooner than its idle timeout would. The result does not matter.
    fn drop(&mut self) {
        if !self.is_finished
            && let Ok(runtime) = Handle::try_current()
        {
            let (client, request) = (self.client.clone(), self.request(Method::DELETE));
            runtime.spawn(tokio::time::timeout(SHORT_TIMEOUT, async move { client.execute(request).await }));
        }
    }
}

/// Cuts a request's body into chunks of one size.
struct Chunker {
    body: stream::Fuse<BodyDataStream>,
    /// What has been read from `body`, but is in no chunk yet.
    unused: Bytes,
    chunk_bytes: usize,
    /// The length that the request declared. As in HTTP, the body is cut off there, and may not end earlier.
    length: Option<u64>,
    position: u64,
}

impl Chunker {
    /// Takes the body and its `Content-Length` out of a request.
    fn take_body(request: &mut Request, chunk_bytes: usize) -> Self {
        let length = request.headers_mut().remove(CONTENT_LENGTH);
        let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        let body = axum::body::Body::new(request.body_mut().take().unwrap_or_default());
        Self { body: body.into_data_stream().fuse(), unused: Bytes::new(), chunk_bytes, length, position: 0 }
    }

    /// The next chunk. The last one may be short, and those after it are empty.
    async fn next(&mut self) -> Result<Bytes, ClientError> {
        let left = self.length.map_or(u64::MAX, |length| length - self.position);
        let size = left.min(self.chunk_bytes as u64) as usize;
        let mut chunk = BytesMut::new();
        while chunk.len() < size && self.refill().await? {
            let part = self.unused.split_to(self.unused.len().min(size - chunk.len()));
            self.position += part.len() as u64;
            if part.len() == size {
                return Ok(part);
            }
            if !chunk.is_empty() {
                chunk.reserve(size - chunk.len());
            }
            chunk.extend_from_slice(&part);
        }
        match self.length {
            Some(length) if chunk.len() < size => {
                Err(ClientError::Body(format!("it ended after {} of {length} bytes", self.position)))
            }
            _ => Ok(chunk.freeze()),
        }
    }

    /// Reads more of the body if `unused` is empty. Returns false at the end of the body.
    async fn refill(&mut self) -> Result<bool, ClientError> {
        while self.unused.is_empty() {
            match self.body.try_next().await {
                Ok(Some(bytes)) => self.unused = bytes,
                Ok(None) => return Ok(false),
                Err(error) => return Err(ClientError::Body(super::error::innermost(&error))),
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use reqwest::Body;

    use super::*;

    async fn chunks(parts: &'static [&'static str], length: Option<u64>) -> Result<Vec<Bytes>, ClientError> {
        let mut request = Request::new(Method::PUT, "http://localhost".parse().unwrap());
        request.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
        let parts = stream::iter(parts).map(|part| Ok::<_, std::io::Error>(*part));
        *request.body_mut() = Some(Body::wrap_stream(parts));
        let mut chunker = Chunker::take_body(&mut request, 3);
        Ok(vec![chunker.next().await?, chunker.next().await?, chunker.next().await?, chunker.next().await?])
    }

    #[tokio::test]
    async fn a_body_is_cut_evenly_and_held_to_its_declared_length() {
        const PARTS: &[&str] = &["a", "", "bcdefg", "h"];
        assert_eq!(chunks(PARTS, None).await.unwrap(), ["abc", "def", "gh", ""]);
        assert_eq!(chunks(PARTS, Some(4)).await.unwrap(), ["abc", "d", "", ""]);
        assert!(chunks(PARTS, Some(9)).await.unwrap_err().to_string().contains("after 8 of 9 bytes"));
    }
}
