//! Chunked uploads: any `POST` or `PUT`, carried by several small and short requests.
//!
//! Proxies limit the size of a body and the wait for a response: nginx by default to 1 MiB and 60 s. A chunked
//! upload stays within both, however large the body or slow the route.
//!
//! ```text
//! PUT /v1/files/content?path=a    Shufflebox-Upload: 1500000, no body  ->  202 {"id": ID}
//! PUT /v1/uploads/ID?offset=0          the first 1,048,576 bytes       ->  204
//! PUT /v1/uploads/ID?offset=1048576    the other 451,424               ->  204
//! POST /v1/uploads/ID?length=1500000                                   ->  the response to the first request
//! ```
//!
//! The route runs from the first request on, and reads the chunks as one streamed body. Each later request may be
//! repeated, and must be if it is answered 202. If the route refuses early, the next chunk gets its error.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::units::Size;

/// The request header that starts a chunked upload. It holds the body's length, or [`UNKNOWN_LENGTH`].
pub const UPLOAD_HEADER: &str = "shufflebox-upload";
/// The value of [`UPLOAD_HEADER`] for a body that is still being produced.
pub const UNKNOWN_LENGTH: &str = "unknown";
/// The largest chunk, which is the largest body that nginx passes by default.
pub const MAX_CHUNK: Size = Size::mib(1);
/// An upload that gets no request for this long is abandoned. An empty chunk keeps it alive.
pub const UPLOAD_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A chunked upload that is ready for its chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StartedUpload {
    /// The upload's id in the routes under `/v1/uploads`. Only the token that started the upload can use it.
    pub id: String,
}
