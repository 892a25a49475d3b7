//! Why a request to the coordinator failed, and whether to send it again.

use std::error::Error;

use url::Url;

use crate::api::Problem;
use crate::tls;

/// A failed request to the coordinator.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// No response came, or it broke off.
    #[error("cannot reach the coordinator at {url}: {cause}")]
    Unreachable {
        /// The coordinator's URL.
        url: Url,
        /// The innermost cause, such as "connection refused".
        cause: String,
    },
    /// None of several coordinators leads, so the request was not carried out.
    #[error("cannot reach a coordinator that leads: {0}")]
    NoLeader(String),
    /// Something in between, such as a proxy, made or changed the response.
    #[error("{url} did not answer as a Shufflebox coordinator does: {cause}")]
    Intercepted {
        /// The coordinator's URL.
        url: Url,
        /// What showed that the response was not the coordinator's.
        cause: String,
    },
    /// The coordinator itself refused the request.
    #[error(transparent)]
    Refused(Problem),
    /// The coordinator's response could not be decoded.
    #[error("cannot read the answer of the coordinator at {url}: {cause}")]
    Garbled {
        /// The coordinator's URL.
        url: Url,
        /// The decoder's complaint.
        cause: String,
    },
    /// The request's own body, such as a local file, could not be read.
    #[error("cannot read what is to be sent: {0}")]
    Body(String),
    /// The client could not be built with the given certificate authorities.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

impl ClientError {
    /// Whether the coordinator's own response never arrived. It may or may not have carried out the request.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::NoLeader(_) | Self::Intercepted { .. })
    }

    /// Whether the coordinator is away, stopping or not ready. It may or may not have carried out the request.
    pub fn is_outage(&self) -> bool {
        self.is_unanswered() || matches!(self, Self::Refused(Problem { status: 503, .. }))
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.is_outage() || matches!(self, Self::Refused(Problem { status: 429, .. }))
    }
}

/// The innermost cause, which is the one that says "connection refused" or "unknown issuer", with any advice.
pub fn root_cause(error: &reqwest::Error) -> String {
    let cause = innermost(error);
    tls::advice(&cause).map(|advice| format!("{cause}; {advice}")).unwrap_or(cause)
}

pub(super) fn innermost(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}
