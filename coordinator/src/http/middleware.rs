//! The middleware around every route. It turns any error into a problem document, adds the headers that every
//! response has, and drains a request's body that its handler left unread.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, future};
use shufflebox_protocol::api::{COORDINATOR_HEADER, Problem};
use shufflebox_protocol::message::Message;
use shufflebox_protocol::units::Size;

use super::reply::Reply;
use crate::error::ApiError;

/// The largest body for the routes that do not stream theirs.
pub const MAX_JSON_BODY: Size = Size::mib(1);
/// The content security policy: pages load nothing from elsewhere, and run no script but ours.
const CONTENT_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// How long a refused upload is still read.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub async fn around_every_route(request: Request, next: Next) -> Response {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let mut response = next.run(request.map(drain_on_drop)).await;
    let status = response.status();
    if status.as_u16() >= 400
        && response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != Problem::CONTENT_TYPE)
    {
        response = as_problem(response).await;
    }
    tracing::debug!(%method, path, status = status.as_u16(), "request");
    with_common_headers(response)
}

/// Adds the headers that every response has.
pub fn with_common_headers(response: Response) -> Response {
    let always = [
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static(COORDINATOR_HEADER), env!("CARGO_PKG_VERSION")),
    ];
    (always, response).into_response()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, detail } = self;
        if status.is_server_error() {
            tracing::warn!(status = status.as_u16(), detail, "a request failed");
        }
        let title = status.canonical_reason().unwrap_or_default().into();
        let problem = Problem { title, status: status.as_u16(), detail };
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, HeaderValue::from(1))]),
            _ => None,
        };
        (status, hint, Reply(problem)).into_response()
    }
}

/// Rewrites an error of the router or of axum's extractors, which is plain text, as a problem document.
async fn as_problem(response: Response) -> Response {
    let (parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let detail = match parts.status {
        StatusCode::NOT_FOUND => "there is no such route; /v1/openapi.json lists them".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this route does not take that method".into(),
        StatusCode::PAYLOAD_TOO_LARGE => format!("a JSON body may have {MAX_JSON_BODY}"),
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    let allowed = parts.headers.get(ALLOW).map(|methods| [(ALLOW, methods.clone())]);
    (allowed, ApiError::new(parts.status, detail)).into_response()
}

/// Closing a connection on a client that is still sending resets it, and the client would report that in
/// place of our refusal. So the rest of a body that its handler dropped is read for a moment.
pub fn drain_on_drop(body: Body) -> Body {
    if body.is_end_stream() { body } else { Body::from_stream(DrainOnDrop(Some(body.into_data_stream()))) }
}

/// A request's body that reads its rest in the background when it is dropped. It holds None once the body has ended.
struct DrainOnDrop(Option<BodyDataStream>);

impl Stream for DrainOnDrop {
    type Item = <BodyDataStream as Stream>::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.0.as_mut().map_or(Poll::Ready(None), |body| body.poll_next_unpin(context));
        if matches!(next, Poll::Ready(None | Some(Err(_)))) {
            self.0 = None;
        }
        next
    }
}

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if let Some(rest) = self.0.take() {
            tokio::spawn(tokio::time::timeout(DRAIN_TIME, rest.all(|chunk| future::ready(chunk.is_ok()))));
        }
    }
}
