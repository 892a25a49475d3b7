//! The client of the coordinator's HTTP API, for commands and workers.
//!
//! It works through an ordinary reverse proxy. A large body goes as a [chunked upload](crate::api::UPLOAD_HEADER),
//! and a response that the coordinator did not make is never taken for its success or its refusal. Of several
//! coordinators, it follows the one that leads.

mod cluster;
mod coordinators;
mod error;
mod files;
mod jobs;
mod sources;
mod transport;
mod upload;
mod work;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Method, Request, RequestBuilder, Response};
use url::Url;

pub use self::coordinators::CoordinatorUrls;
use self::coordinators::{Coordinators, NotLeading, has_no_backend};
pub use self::error::{ClientError, root_cause};
pub use self::jobs::{SubmitRequest, Submitted};
use self::transport::Transport;
pub use self::upload::CHUNKS_IN_FLIGHT;
use crate::api::{COORDINATOR_HEADER, MAX_CHUNK, MAX_PAGE, Page, Problem};
use crate::ids::TenantName;
use crate::message::Message;
use crate::secret::Secret;
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a [retrying](Client::retrying) client repeats a request. It outlasts a proxy's restart.
const RETRY_TIME: Duration = Duration::from_secs(20);
const SHORTEST_RETRY_PAUSE: Duration = Duration::from_millis(25);
/// How long a request waits for a standby to take over.
const FAILOVER_TIME: Duration = Duration::from_secs(20);
const LONGEST_FAILOVER_PAUSE: Duration = Duration::from_millis(250);

/// A cluster's coordinators and a token for them. Clones share one pool of connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    transport: Transport,
    coordinators: Arc<Coordinators>,
    token: Secret,
    /// The tenant whose files the admin works on.
    files_of: Option<TenantName>,
    /// How long an unanswered request is repeated.
    retry_time: Duration,
    /// The largest body that is sent in one request. A larger one goes as a chunked upload.
    chunk_bytes: usize,
}

impl Client {
    /// Makes a client without connecting. It trusts only the authorities in `ca_pem` if given, or else the system's.
    pub fn new(urls: CoordinatorUrls, token: Secret, ca_pem: Option<&[u8]>) -> Result<Self, ClientError> {
        tls::install_crypto_provider();
        let coordinators = Arc::new(Coordinators::new(urls));
        let tls = |error| ClientError::Tls(root_cause(&error));
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        let builder = match ca_pem {
            Some(pem) => builder.tls_certs_only(Certificate::from_pem_bundle(pem).map_err(tls)?),
            // Loading the system's authorities would take longer than a tiny job does.
            None if !coordinators.use_tls() => builder.tls_certs_only([]),
            None => builder,
        };
        let http = builder.build().map_err(tls)?;
        Ok(Self {
            transport: Transport::Network(http.clone()),
            http,
            coordinators,
            token,
            files_of: None,
            retry_time: Duration::ZERO,
            chunk_bytes: MAX_CHUNK.bytes(),
        })
    }

    /// Makes a client that calls the routes of a coordinator in this process.
    pub fn in_process(routes: Router, token: Secret) -> Result<Self, ClientError> {
        let nowhere = "http://in-process.invalid".parse().expect("it is a URL");
        Ok(Self { transport: Transport::InProcess(routes), ..Self::new(nowhere, token, None)? })
    }

    /// A client with the same connections and another token.
    pub fn with_token(&self, token: Secret) -> Self {
        Self { token, ..self.clone() }
    }

    /// A client that repeats unanswered requests for a while. Only for requests that are safe to repeat.
    fn retrying(&self) -> Self {
        Self { retry_time: RETRY_TIME, ..self.clone() }
    }

    /// The bearer token that it sends.
    pub fn token(&self) -> &Secret {
        &self.token
    }

    /// The first URL that it was given, which stands for the cluster whichever coordinator leads.
    pub fn url(&self) -> &Url {
        self.coordinators.first()
    }

    /// The URL that errors name: the leader's, if that is known.
    fn current_url(&self) -> Url {
        self.coordinators.target().unwrap_or_else(|| self.url().clone())
    }

    /// The connection pool, which a worker also uses to reach other workers.
    pub fn http(&self) -> &reqwest::Client {
        &self.http
    }

    /// The error for a request that failed on its way, or a response body that broke off.
    pub fn unreachable(&self, error: &reqwest::Error) -> ClientError {
        ClientError::Unreachable { url: self.current_url(), cause: root_cause(error) }
    }

    fn intercepted(&self, cause: String) -> ClientError {
        ClientError::Intercepted { url: self.current_url(), cause }
    }

    fn v1(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.url().clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        self.http.request(method, url).bearer_auth(self.token.expose())
    }

    /// Sends a request of any size, and returns the response if it is a success.
    ///
    /// The future is boxed so that its code is compiled here, and not in each crate that awaits it.
    fn send(&self, request: RequestBuilder) -> BoxFuture<'_, Result<Response, ClientError>> {
        async move {
            let request = request.build().map_err(|error| self.unreachable(&error))?;
            match request.body().map(|body| body.as_bytes()) {
                None => self.send_whole(request).await,
                Some(Some(body)) if body.len() <= self.chunk_bytes => self.send_whole(request).await,
                Some(_) => self.send_stream(request).await,
            }
        }
        .boxed()
    }

    /// Sends a request whose body is in memory, as one HTTP request.
    async fn send_whole(&self, request: Request) -> Result<Response, ClientError> {
        let mut first_failure = None;
        loop {
            match self.send_to_leader(&request).await {
                Err(error) if error.is_outage() => {
                    let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
                    if failing_for >= self.retry_time {
                        return Err(error);
                    }
                    tokio::time::sleep(SHORTEST_RETRY_PAUSE.max(failing_for / 4)).await;
                }
                result => return result,
            }
        }
    }

    /// Sends a request to the coordinator that leads, and waits for one if a standby may take over. A request that
    /// changes something is sent again only if it is sure not to have been carried out.
    async fn send_to_leader(&self, request: &Request) -> Result<Response, ClientError> {
        let started = Instant::now();
        loop {
            let target = match self.coordinators.target() {
                Some(url) => Ok(url),
                None => self.find_leader(self.coordinators.all()).await,
            };
            match target {
                Ok(url) if let Some(response) = self.send_to(&url, request).await? => {
                    return self.check(response).await;
                }
                Err(NotLeading::Away(cause)) => return Err(ClientError::NoLeader(cause)),
                Ok(_) | Err(NotLeading::Standby) if started.elapsed() > FAILOVER_TIME => {
                    return Err(ClientError::NoLeader(format!(
                        "none has taken over in {} s",
                        FAILOVER_TIME.as_secs()
                    )));
                }
                Ok(_) | Err(NotLeading::Standby) => {}
            }
            tokio::time::sleep(started.elapsed().min(LONGEST_FAILOVER_PAUSE)).await;
        }
    }

    /// Sends a request to one coordinator. None means that the caller should find the leader and send it again.
    async fn send_to(&self, url: &Url, request: &Request) -> Result<Option<Response>, ClientError> {
        let mut request = request.try_clone().expect("the body is in memory");
        if url != self.url() {
            let [old, new] = [self.url(), url].map(|url| url.as_str().trim_end_matches('/'));
            *request.url_mut() = request.url().as_str().replacen(old, new, 1).parse().expect("both are URLs");
        }
        let only_reads = request.method().is_safe();
        let (error, was_sent) = tokio::select! {
            outcome = self.transport.execute(request) => match outcome {
                Ok(response) if self.coordinators.is_standby(&response) || (only_reads && has_no_backend(&response)) => {
                    self.coordinators.forget_leader(url);
                    return Ok(None);
                }
                Ok(response) => return Ok(Some(response)),
                Err(error) => {
                    (ClientError::Unreachable { url: url.clone(), cause: root_cause(&error) }, !error.is_connect())
                }
            },
            error = self.superseded(url) => (error, true),
        };
        self.coordinators.forget_leader(url);
        let has_others = self.coordinators.all().len() > 1;
        if has_others && (only_reads || !was_sent) { Ok(None) } else { Err(error) }
    }

    /// Turns any response but the coordinator's own success into an error.
    async fn check(&self, response: Response) -> Result<Response, ClientError> {
        let status = response.status();
        if !response.headers().contains_key(COORDINATOR_HEADER) {
            let error =
                self.intercepted(format!("{status} came from a proxy, another server or an older release"));
            self.coordinators.forget_leader(&self.current_url());
            Err(error)
        } else if status.is_success() {
            Ok(response)
        } else {
            Err(ClientError::Refused(self.decode::<Problem>(response).await?))
        }
    }

    /// Sends a request whose response has nothing to read.
    async fn execute(&self, request: RequestBuilder) -> Result<(), ClientError> {
        self.send(request).await.map(drop)
    }

    /// Sends a request, and decodes its response.
    async fn fetch<T: Message>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        self.decode(self.send(request).await?).await
    }

    /// Fetches the pages of a list until it ends or `most` items are collected.
    async fn fetch_pages<T>(
        &self,
        request: impl Fn() -> RequestBuilder,
        most: usize,
    ) -> Result<Vec<T>, ClientError>
    where
        Page<T>: Message,
    {
        let (mut items, mut after) = (Vec::new(), None);
        while items.len() < most {
            let limit = (most - items.len()).min(MAX_PAGE as usize);
            let request = request().query(&[("limit", limit)]).query(&[("after", after)]);
            let page: Page<T> = self.fetch(request).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }

    async fn read_body(&self, response: Response) -> Result<Bytes, ClientError> {
        self.unless_superseded(self.coordinators.sender_of(&response), response.bytes()).await
    }

    /// The next piece of a download, or None at its end.
    pub async fn next_chunk(&self, response: &mut Response) -> Result<Option<Bytes>, ClientError> {
        self.unless_superseded(self.coordinators.sender_of(response), response.chunk()).await
    }

    async fn unless_superseded<T>(
        &self,
        sender: Url,
        body: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, ClientError> {
        tokio::select! {
            biased;
            outcome = body => outcome.map_err(|error| self.unreachable(&error)),
            error = self.superseded(&sender) => Err(error),
        }
    }

    async fn decode<T: Message>(&self, response: Response) -> Result<T, ClientError> {
        T::decode(&self.read_body(response).await?)
            .map_err(|cause| ClientError::Garbled { url: self.current_url(), cause })
    }
}

/// Gives a request its body, as `RequestBuilder::json` does, but through [`Message`].
trait WithMessage {
    fn message<T: Message>(self, message: &T) -> Self;
}

impl WithMessage for RequestBuilder {
    fn message<T: Message>(self, message: &T) -> Self {
        self.header(CONTENT_TYPE, T::CONTENT_TYPE).body(message.encode())
    }
}
