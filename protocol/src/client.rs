//! The coordinator's HTTP API, from the caller's side.

mod cluster;
mod files;
mod jobs;
mod work;

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Certificate, Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use url::Url;

pub use self::jobs::Submission;
use crate::api::{MAX_PAGE, Page, Problem};
use crate::ids::TenantName;
use crate::secret::Secret;
use crate::tls;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach the coordinator at {url}: {cause}")]
    Unreachable { url: Url, cause: String },
    #[error(transparent)]
    Refused(Problem),
    #[error("{url} did not answer as a Shufflebox coordinator does: {cause}")]
    Garbled { url: Url, cause: String },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

impl ClientError {
    /// Whether the same request may succeed later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused(problem) => matches!(problem.status, 429 | 502..=504),
            Self::Garbled { .. } | Self::Tls(_) => false,
        }
    }
}

/// The innermost cause, which is the one that says "connection refused" or "unknown issuer", with any advice.
pub fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
    tls::advice(&cause).map(|advice| format!("{cause}; {advice}")).unwrap_or(cause)
}

#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Secret,
    files_of: Option<TenantName>,
}

impl Client {
    /// Trusts only the authorities in `ca_pem` if it is given, and else the system's.
    pub fn new(url: Url, token: Secret, ca_pem: Option<&[u8]>) -> Result<Self, ClientError> {
        let tls = |error| ClientError::Tls(root_cause(&error));
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(5));
        let builder = match ca_pem {
            Some(pem) => builder.tls_certs_only(Certificate::from_pem_bundle(pem).map_err(tls)?),
            // Loading the system's authorities would take longer than a tiny job does.
            None if url.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        };
        Ok(Self { http: builder.build().map_err(tls)?, url, token, files_of: None })
    }

    /// The same connections, under another token.
    pub fn with_token(&self, token: Secret) -> Self {
        Self { token, ..self.clone() }
    }

    pub fn token(&self) -> &Secret {
        &self.token
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The connection pool, which a worker also uses to reach other workers.
    pub fn http(&self) -> &reqwest::Client {
        &self.http
    }

    fn v1(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        self.http.request(method, url).bearer_auth(self.token.expose())
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // A proxy in between answers in its own way.
        let problem = response.json().await.unwrap_or_else(|_| Problem {
            title: status.to_string(),
            status: status.as_u16(),
            detail: format!("{} answered {status}", self.url),
        });
        Err(ClientError::Refused(problem))
    }

    async fn done(&self, request: RequestBuilder) -> Result<(), ClientError> {
        self.send(request).await.map(drop)
    }

    async fn body(&self, request: RequestBuilder) -> Result<Bytes, ClientError> {
        self.send(request).await?.bytes().await.map_err(|error| self.unreachable(&error))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        serde_json::from_slice(&self.body(request).await?).map_err(|error| self.garbled(error))
    }

    /// Follows a list to its end, or to `most` items.
    async fn pages<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
        most: usize,
    ) -> Result<Vec<T>, ClientError> {
        let (mut items, mut after) = (Vec::new(), None);
        while items.len() < most {
            let limit = (most - items.len()).min(MAX_PAGE as usize);
            let request = request().query(&[("limit", limit)]).query(&[("after", after)]);
            let page: Page<T> = self.json(request).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        ClientError::Unreachable { url: self.url.clone(), cause: root_cause(error) }
    }

    fn garbled(&self, cause: impl ToString) -> ClientError {
        ClientError::Garbled { url: self.url.clone(), cause: cause.to_string() }
    }
}
