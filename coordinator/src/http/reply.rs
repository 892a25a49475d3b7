//! A protocol message as the body of a response.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use shufflebox_protocol::message::Message;

/// A response body, like axum's `Json`, but encoded by code that is compiled once in the protocol crate.
pub struct Reply<T>(pub T);

impl<T: Message> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, T::CONTENT_TYPE)], self.0.encode()).into_response()
    }
}
