//! Why a request was refused, with the HTTP status that says so.

use std::fmt::Display;
use std::io;

use axum::http::StatusCode;
use shufflebox_protocol::failure::{Failure, FailureKind};

use crate::engine::EngineError;
use crate::journal::JournalError;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub status: StatusCode,
    pub detail: String,
}

impl Refusal {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string() }
    }

    /// The request cannot be read.
    pub fn malformed(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// The request can be read, but asks for what cannot be.
    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn forbidden(detail: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    /// Also for what is another tenant's.
    pub fn missing(what: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format_args!("there is no {what}"))
    }

    pub fn conflict(detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn too_large(detail: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }
}

impl From<Box<Failure>> for Refusal {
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

impl From<EngineError> for Refusal {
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

impl From<JournalError> for Refusal {
    fn from(error: JournalError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::new(StatusCode::INSUFFICIENT_STORAGE, format_args!("the coordinator's disk failed: {error}"))
    }
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
