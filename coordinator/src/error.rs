//! The error of the API's handlers, and the HTTP status that each cause gets.

use std::fmt::Display;
use std::io;

use axum::http::StatusCode;
use shufflebox_protocol::failure::{Failure, FailureKind};

use crate::engine::EngineError;
use crate::journal::JournalError;

/// The result of a handler, or of anything that it calls.
pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Why a request was refused. It is sent as a problem document.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct ApiError {
    pub status: StatusCode,
    /// What went wrong and what to do about it, for people to read.
    pub detail: String,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string() }
    }

    /// 400: the request cannot be read.
    pub fn malformed(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// 422: the request can be read, but asks for something impossible.
    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    /// 401: the request has no token that the coordinator knows.
    pub fn unauthorized(detail: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail)
    }

    /// 403: the token is known, but is of the wrong kind for the route.
    pub fn forbidden(detail: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    /// 404: there is no such thing. Another tenant's things get this too, so that nothing is learnt of them.
    pub fn missing(what: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format_args!("there is no {what}"))
    }

    /// 409: something is in the way, such as an unfinished job.
    pub fn conflict(detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    /// 413: the body is past a limit.
    pub fn too_large(detail: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }
}

impl From<Box<Failure>> for ApiError {
    fn from(failure: Box<Failure>) -> Self {
        let status = match failure.kind {
            FailureKind::Input => StatusCode::NOT_FOUND,
            FailureKind::Output => StatusCode::CONFLICT,
            FailureKind::Limit { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            // Not 502 or 503, which tell a client that the coordinator itself is away.
            FailureKind::StoreRefused | FailureKind::StoreUnavailable => StatusCode::FAILED_DEPENDENCY,
            FailureKind::Disk => StatusCode::INSUFFICIENT_STORAGE,
            FailureKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, failure)
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::NotFound(detail) => Self::new(StatusCode::NOT_FOUND, detail),
            EngineError::Refused(failure) if failure.kind == FailureKind::Input => Self::invalid(failure),
            EngineError::Refused(failure) => failure.into(),
            EngineError::Conflict(detail) => Self::conflict(detail),
            EngineError::QueueFull(detail) => Self::new(StatusCode::TOO_MANY_REQUESTS, detail),
            EngineError::Unavailable(detail) => Self::new(StatusCode::SERVICE_UNAVAILABLE, detail),
        }
    }
}

impl From<JournalError> for ApiError {
    fn from(error: JournalError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        Self::new(StatusCode::INSUFFICIENT_STORAGE, format_args!("the coordinator's disk failed: {error}"))
    }
}

/// Turns a "not found" error into None.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
