//! The coordinator's side of [chunked uploads](shufflebox_protocol::api::UPLOAD_HEADER).
//!
//! The request that starts an upload is handed to its route on a task of its own, with a [`Pipe`] for a body. So
//! no route knows of chunks, nothing is spooled to disk, and limits apply as they do to any streamed body. Uploads
//! live in memory only: after a restart, a client starts again, as it would after a broken connection.

mod pipe;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use shufflebox_protocol::api::{
    MAX_CHUNK, StartedUpload, UNKNOWN_LENGTH, UPLOAD_HEADER, UPLOAD_IDLE_TIMEOUT,
};
use shufflebox_protocol::client::CHUNKS_IN_FLIGHT;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::secret::Secret;
use shufflebox_storage::buffer_pool::BufferPool;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use utoipa::IntoParams;

use self::pipe::Pipe;
use super::auth::{self, Bearer, ChunkedUpload};
use super::openapi::Binary;
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::App;
use crate::error::{ApiError, Result};

/// How long a request waits for the route before it is answered "not yet". It is below the idle timeout, and
/// a chunk's two waits stay below the 60 s that proxies allow.
const MAX_HOLD: Duration = Duration::from_secs(20);
/// An upload holds buffers and a file without holding a connection, so no other limit bounds their number.
const MAX_UPLOADS_PER_TENANT: usize = 256;

pub fn group() -> Routes {
    routes![send_chunk, finish_upload, cancel_upload]
}

/// The uploads that are under way or have just been answered, by id.
#[derive(Default)]
pub struct Uploads(Mutex<UploadTable>);

/// The state behind the lock of [`Uploads`].
#[derive(Default)]
struct UploadTable {
    by_id: HashMap<String, Arc<Upload>>,
    /// A counter of each tenant's running routes. Each route holds a clone of the `Arc`, whose reference count is the
    /// counter.
    running: HashMap<TenantName, Arc<()>>,
}

/// One chunked upload.
struct Upload {
    /// The token that started it, and the only one that can go on with it.
    token: Secret,
    pipe: Pipe,
    /// One permit for each chunk that may be in memory while it waits for its turn.
    chunk_permits: Semaphore,
    /// Its route owns the pool, so an upload that has been answered holds no buffer.
    buffers: Weak<BufferPool>,
    /// Notified by each request, which restarts the idle timeout.
    activity: Notify,
    /// Cancelled when it is to be forgotten.
    ended: CancellationToken,
}

/// Middleware that starts a chunked upload for a request that asks for one, and passes any other request on.
pub async fn start_if_asked(
    State(app): Shared,
    Extension(uploads): Extension<Arc<Uploads>>,
    request: Request,
    route: Next,
) -> Result<Response> {
    let (mut request, body) = request.into_parts();
    let Some(length) = request.headers.remove(UPLOAD_HEADER) else {
        return Ok(route.run(Request::from_parts(request, body)).await);
    };
    let slot = match auth::identify(&request, &app)? {
        Bearer::Tenant(tenant) => Some(uploads.take_slot(tenant.name)?),
        Bearer::Admin | Bearer::Worker | Bearer::Attempt(_) => None,
    };
    if !matches!(request.method, Method::POST | Method::PUT) || to_bytes(body, 0).await.is_err() {
        return Err(ApiError::malformed("an upload starts with a POST or a PUT that has no body"));
    }
    let length = parse_length(&length)?;
    request.headers.remove(CONTENT_LENGTH);
    request.headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    request.extensions.insert(ChunkedUpload);

    let (token, pipe) = (auth::bearer_token(&request.headers)?, Pipe::new(length));
    let request = Request::from_parts(request, pipe.body());
    let buffers = Arc::default();
    let upload = Upload::new(token, pipe, Arc::downgrade(&buffers));
    let id = uploads.spawn(upload, async move {
        let _held = (slot, buffers);
        route.run(request).await
    });
    Ok((StatusCode::ACCEPTED, Reply(StartedUpload { id })).into_response())
}

fn parse_length(header: &HeaderValue) -> Result<Option<u64>> {
    match header.to_str().map(str::parse) {
        Ok(Ok(length)) => Ok(Some(length)),
        _ if header == UNKNOWN_LENGTH => Ok(None),
        _ => Err(ApiError::malformed(format_args!(
            "the header {UPLOAD_HEADER} holds the body's length in bytes, or {UNKNOWN_LENGTH}"
        ))),
    }
}

impl Uploads {
    /// Counts one more running route for a tenant, until the result is dropped.
    fn take_slot(&self, tenant: TenantName) -> Result<Arc<()>> {
        let running = &mut self.0.lock().running;
        running.retain(|_, slots| Arc::strong_count(slots) > 1);
        let slots = running.entry(tenant).or_default();
        if Arc::strong_count(slots) > MAX_UPLOADS_PER_TENANT {
            let detail = format!("the tenant has {MAX_UPLOADS_PER_TENANT} uploads under way already");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        Ok(slots.clone())
    }

    /// Runs an upload's route, and keeps its response for repeated requests until the upload is idle or cancelled.
    /// A route that is still running then is dropped, as it would be if its connection closed.
    fn spawn(
        self: Arc<Self>,
        upload: Upload,
        route: impl Future<Output = Response> + Send + 'static,
    ) -> String {
        let (id, upload) = (Secret::random().expose().to_owned(), Arc::new(upload));
        self.0.lock().by_id.insert(id.clone(), upload.clone());
        let running = tokio::spawn({
            let upload = upload.clone();
            async move {
                let cancel_on_panic = upload.ended.drop_guard_ref();
                upload.pipe.set_response(route.await).await;
                cancel_on_panic.disarm();
            }
        });
        let key = id.clone();
        tokio::spawn(async move {
            let idle =
                async { while timeout(UPLOAD_IDLE_TIMEOUT, upload.activity.notified()).await.is_ok() {} };
            upload.ended.run_until_cancelled(idle).await;
            upload.ended.cancel();
            running.abort();
            self.0.lock().by_id.remove(&key);
        });
        id
    }
}

/// The path parameter that names an upload.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct UploadPath {
    /// The `id` of a `StartedUpload`.
    upload: String,
}

/// Extracts the upload in the route's path, if the request's token started it.
///
/// Its requests do not count against a tenant's rate: together they are the one request that started it.
struct OwnUpload(Arc<Upload>);

impl FromRequestParts<Arc<App>> for OwnUpload {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let token = auth::bearer_token(&request.headers)?;
        let Path(UploadPath { upload: id }) =
            Path::from_request_parts(request, app).await.map_err(ApiError::malformed)?;
        let uploads = request.extensions.get::<Arc<Uploads>>().expect("the router adds it");
        let Some(upload) = uploads.0.lock().by_id.get(&id).filter(|it| it.token == token).cloned() else {
            return Err(auth::identify(request, app).err().unwrap_or_else(gone));
        };
        // An attempt that has ended must write no more, and neither must a token that was revoked.
        auth::identity_of(&token, app).inspect_err(|_| upload.ended.cancel())?;
        upload.activity.notify_one();
        Ok(Self(upload))
    }
}

impl Upload {
    fn new(token: Secret, pipe: Pipe, buffers: Weak<BufferPool>) -> Self {
        let chunk_permits = Semaphore::new(CHUNKS_IN_FLIGHT);
        Self { token, pipe, chunk_permits, buffers, activity: Notify::new(), ended: CancellationToken::new() }
    }

    /// Reads a chunk and hands it to the route. It is not read until there is a buffer for it, so that any number
    /// of waiting requests hold little memory.
    async fn receive_chunk(&self, offset: u64, body: Body) -> Result<Response> {
        // A keep-alive must pass even while every buffer is taken.
        let permits = if body.is_end_stream() { 0 } else { 1 };
        let Some(_permit) = self.hold(self.chunk_permits.acquire_many(permits)).await? else {
            return not_yet();
        };
        self.activity.notify_one();
        let chunk = self.read_chunk(body).await.map_err(|error| {
            ApiError::too_large(format_args!("cannot read a chunk of at most {MAX_CHUNK}: {error}"))
        })?;
        self.hold(self.pipe.write(offset, chunk)).await?.unwrap_or_else(not_yet)
    }

    /// Reads a request's body into one buffer. Each piece is copied as it arrives, so that the connection can read the
    /// next one into the same memory.
    async fn read_chunk(&self, body: Body) -> Result<Bytes, axum::Error> {
        let mut chunk = self.buffers.upgrade().unwrap_or_default().take_empty(MAX_CHUNK.bytes());
        let mut pieces = body.into_data_stream();
        while let Some(piece) = pieces.try_next().await? {
            if chunk.len() + piece.len() > MAX_CHUNK.bytes() {
                return Err(axum::Error::new("it is longer"));
            }
            chunk.extend_from_slice(&piece);
        }
        Ok(chunk.into())
    }

    /// Waits for one step of the upload. None means that it is taking so long that a proxy might give up.
    async fn hold<T>(&self, step: impl Future<Output = T>) -> Result<Option<T>> {
        Ok(self.ended.run_until_cancelled(timeout(MAX_HOLD, step)).await.ok_or_else(gone)?.ok())
    }
}

fn not_yet() -> Result<Response> {
    Ok(StatusCode::ACCEPTED.into_response())
}

fn gone() -> ApiError {
    let detail = "the upload is gone: it was cancelled or left idle, or the coordinator has restarted";
    ApiError::new(StatusCode::GONE, detail)
}

/// The query parameter that places a chunk.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ChunkOffset {
    /// Where in the body the chunk starts.
    offset: u64,
}

/// Send a chunk of an upload
///
/// A chunk has at most 1 MiB. Up to four may be sent at once, and any may be sent again. An empty one only keeps the
/// upload alive. If the upload's request has been refused, this gets that error.
#[utoipa::path(put, path = "/v1/uploads/{upload}", tag = "uploads", params(UploadPath, ChunkOffset),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses(
        (status = 204, description = "The chunk is taken"),
        (status = 202, description = "Not yet: send it again")))]
async fn send_chunk(
    OwnUpload(upload): OwnUpload,
    Query(ChunkOffset { offset }): Query<ChunkOffset>,
    body: Body,
) -> Result<Response> {
    upload.receive_chunk(offset, body).await
}

/// The query parameter that ends an upload's body.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BodyLength {
    /// The length of the whole body. Every chunk must have been taken.
    length: u64,
}

/// End an upload's body, and get the response to its request
#[utoipa::path(post, path = "/v1/uploads/{upload}", tag = "uploads", params(UploadPath, BodyLength),
    responses(
        (status = "2XX", description = "The response to the request that started the upload"),
        (status = 202, description = "Not yet: ask again")))]
async fn finish_upload(
    OwnUpload(upload): OwnUpload,
    Query(BodyLength { length }): Query<BodyLength>,
) -> Result<Response> {
    upload.hold(upload.pipe.finish(length)).await?.unwrap_or_else(not_yet)
}

/// Cancel an upload
///
/// Its request ends as if its connection had closed.
#[utoipa::path(delete, path = "/v1/uploads/{upload}", tag = "uploads", params(UploadPath),
    responses((status = 204, description = "It is gone")))]
async fn cancel_upload(OwnUpload(upload): OwnUpload) -> StatusCode {
    upload.ended.cancel();
    StatusCode::NO_CONTENT
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use futures::{FutureExt, stream};

    use super::*;

    #[tokio::test]
    async fn only_a_few_of_the_chunks_that_wait_for_their_turn_are_read() {
        static READ: AtomicUsize = AtomicUsize::new(0);
        let read = || async { Ok::<_, ApiError>(READ.fetch_add(1, Relaxed).to_string()) };
        let upload = Upload::new(Secret::random(), Pipe::new(None), Weak::new());
        let chunk = |offset| upload.receive_chunk(offset, Body::from_stream(stream::once(read()))).boxed();
        let mut waiting: Vec<_> = (100..120).map(chunk).collect();
        assert!(waiting.iter_mut().all(|chunk| chunk.now_or_never().is_none()));
        assert_eq!(READ.load(Relaxed), CHUNKS_IN_FLIGHT);
        let keep_alive = upload.receive_chunk(0, Body::empty()).await;
        assert_eq!(keep_alive.unwrap().status(), StatusCode::NO_CONTENT);
    }
}
