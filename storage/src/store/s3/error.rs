//! What can go wrong with an S3 request, and whether it is transient.
//!
//! The status decides, because each server has error codes of its own: MinIO throttles with `SlowDownWrite`.

use std::error::Error;
use std::iter::successors;

use object_store::client::HttpError;
use shufflebox_protocol::failure::FailureKind::{StoreRefused, StoreUnavailable};
use shufflebox_protocol::failure::{Failure, FailureKind};

/// The codes by which a server refuses temporary credentials that are too old.
const EXPIRED: [&str; 2] = ["ExpiredToken", "TokenRefreshRequired"];
/// Our code for a presigned request that arrived too late.
const REQUEST_EXPIRED: &str = "RequestExpired";

/// A failed request. Only the code is kept of an error document, since the rest can repeat the request's credentials.
#[derive(Debug)]
pub(super) enum S3Error {
    /// An error reply. The status is 200 where the error is only in the body.
    Status { status: u16, code: Option<String> },
    /// The reply to a ranged read holds other bytes than were asked for.
    WrongRange,
    /// The reply to a read does not say which version it holds.
    NoEtag,
    /// The connection failed or timed out, for this cause.
    NoReply(String),
}

impl S3Error {
    pub fn from_reply(status: u16, body: &str) -> Self {
        // An expired request has the same code as any denied one, so only the message tells them apart.
        if status == 403 && body.contains("Request has expired") {
            return Self::Status { status, code: Some(REQUEST_EXPIRED.into()) };
        }
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        Self::Status { status, code: code.map(|(code, _)| code.into()) }
    }

    /// An error inside a 200 reply.
    pub fn in_body(code: String) -> Self {
        Self::Status { status: 200, code: Some(code) }
    }

    pub fn no_reply(error: &(dyn Error + 'static)) -> Self {
        Self::NoReply(causes(error).last().unwrap_or_default())
    }

    /// The server's name for the error, such as `NoSuchKey`.
    pub fn code(&self) -> Option<&str> {
        if let Self::Status { code, .. } = self { code.as_deref() } else { None }
    }

    pub fn is_expired_token(&self) -> bool {
        self.code().is_some_and(|code| EXPIRED.contains(&code))
    }

    pub fn failure(&self, verb: &str, bucket: &str, path: &str) -> Box<Failure> {
        let (kind, cause) = match self {
            Self::Status { status, code } => {
                let (kind, meaning) = classify(*status, code.as_deref());
                let detail = code.as_ref().map_or(format!("HTTP {status}"), |code| format!("{code:.60}"));
                (kind, format!("{meaning} ({detail})"))
            }
            Self::WrongRange => (
                StoreRefused,
                "the reply is not the range that was asked for: a proxy may be dropping the Range header"
                    .into(),
            ),
            Self::NoEtag => (
                StoreRefused,
                "the reply does not say which version it holds: a proxy may be dropping the ETag header"
                    .into(),
            ),
            Self::NoReply(cause) => (StoreUnavailable, format!("the store does not answer: {cause:.200}")),
        };
        kind.because(format_args!("cannot {verb} s3://{bucket}/{path}: {cause}"))
    }
}

/// Whether an error reply is transient, and what to tell the user.
fn classify(status: u16, code: Option<&str>) -> (FailureKind, &'static str) {
    const OVERLOADED: (FailureKind, &str) = (StoreUnavailable, "the store is failing or overloaded");
    match (status, code) {
        (500.. | 429 | 408, _) | (_, Some("RequestTimeout" | "OperationAborted")) => OVERLOADED,
        (_, Some(REQUEST_EXPIRED)) => (StoreUnavailable, "the request took too long to arrive"),
        (_, Some("NoSuchUpload")) => (StoreUnavailable, "the upload was aborted"),
        (_, Some("NoSuchBucket")) => (StoreRefused, "the bucket does not exist"),
        (_, Some(code)) if EXPIRED.contains(&code) => {
            (StoreRefused, "the temporary credentials have expired; those of an AWS profile can be refreshed")
        }
        (_, Some("InvalidAccessKeyId" | "InvalidToken")) => {
            (StoreRefused, "the credentials are wrong or have expired")
        }
        (_, Some("SignatureDoesNotMatch")) => {
            (StoreRefused, "the credentials are wrong, or a proxy changed the request")
        }
        (_, Some("AccessDenied")) | (401 | 403, None) => {
            (StoreRefused, "access is denied: check the credentials")
        }
        (301, _) => (StoreRefused, "the bucket is in another region"),
        // S3 itself always gives a code. Traefik answers 404 while the server behind it restarts.
        (200..=299 | 404, None) => (StoreUnavailable, "the reply is not one of S3's"),
        // There is no status to go by, and the code is not one of the refusals above.
        (200..=299, Some(_)) => OVERLOADED,
        _ => (StoreRefused, "the store refused"),
    }
}

impl From<HttpError> for S3Error {
    fn from(error: HttpError) -> Self {
        Self::no_reply(&error)
    }
}

/// `object_store` keeps the types of its causes private, so their text is all there is to go by. The end-to-end tests
/// provoke each of these.
impl From<object_store::Error> for S3Error {
    fn from(error: object_store::Error) -> Self {
        let recognise = |cause: String| {
            if let Some(reply) = cause.strip_prefix("Server returned non-2xx status code: ") {
                return Some(Self::from_reply(reply.get(..3)?.parse().ok()?, reply));
            }
            if cause.starts_with("Received redirect without LOCATION") {
                return Some(Self::Status { status: 301, code: None });
            }
            let wrong_range = ["Received non-partial response", "Content-Range header", "Requested "];
            wrong_range.iter().any(|start| cause.starts_with(start)).then_some(Self::WrongRange)
        };
        causes(&error).find_map(recognise).unwrap_or_else(|| Self::no_reply(&error))
    }
}

/// The text of an error and of each of its sources, from the outermost.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = String> + 'a {
    successors(Some(error), |&cause| cause.source()).map(ToString::to_string)
}
