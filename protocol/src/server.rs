//! The HTTP server, with or without TLS, on which the coordinator and workers serve their routes.

mod certificate;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::RustlsAcceptor;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use url::Url;

pub use self::certificate::Certificate;
use self::certificate::ReloadingTls;
use crate::tls::Listen;

/// How long requests may take to finish once a server stops.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// How long a new connection may go without a request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A bound socket that does not serve yet. Binding comes first, so that a wrong address or certificate is
/// reported before any slow start-up work.
pub struct Listener {
    socket: TcpListener,
    tls: Option<ReloadingTls>,
    address: SocketAddr,
    url: Url,
}

impl Listener {
    /// Loads the certificate and binds the address. Refuses to listen unprotected beyond loopback.
    pub async fn bind(listen: &Listen) -> anyhow::Result<Self> {
        listen.check()?;
        let tls = match &listen.tls {
            Some(identity) => Some(ReloadingTls::load(identity).await?),
            None => None,
        };
        let socket = TcpListener::bind(listen.address)
            .with_context(|| format!("cannot listen on {}", listen.address))?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        Ok(Self { socket, tls, address, url: format!("{}://{address}", listen.scheme()).parse()? })
    }

    /// The bound address, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of the bound address.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The certificate that it shows, now and after each reload. None without TLS.
    pub fn certificates(&self) -> Option<watch::Receiver<Certificate>> {
        self.tls.as_ref().map(|tls| tls.certificate.subscribe())
    }

    /// Serves `router` on a task of the current runtime. Requests carry their sender's address as `ConnectInfo`.
    pub fn serve(self, router: Router) -> anyhow::Result<Server> {
        let (handle, service) = (Handle::new(), router.into_make_service_with_connect_info::<SocketAddr>());
        // Nagle's algorithm would add tens of milliseconds to each step of a job.
        let plain = NoDelayAcceptor::new();
        let server = axum_server::from_tcp(self.socket)?
            .handle(handle.clone())
            .first_request_timeout(FIRST_REQUEST_TIMEOUT);
        let task = match self.tls {
            Some(tls) => {
                let acceptor = RustlsAcceptor::new(tls.config.clone()).acceptor(plain);
                tokio::spawn(async move {
                    tokio::select! {
                        ended = server.acceptor(acceptor).serve(service) => ended,
                        never = tls.follow_files() => match never {},
                    }
                })
            }
            None => tokio::spawn(server.acceptor(plain).serve(service)),
        };
        Ok(Server { url: self.url, handle, task })
    }
}

/// A running HTTP server. Dropping it leaves the server running.
pub struct Server {
    url: Url,
    handle: Handle<SocketAddr>,
    task: JoinHandle<io::Result<()>>,
}

impl Server {
    /// The URL of the address that it listens on.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Stops listening, and gives the requests under way a moment to finish.
    pub async fn stop(self) {
        self.handle.graceful_shutdown(Some(STOP_GRACE));
        if let Ok(Err(error)) = self.task.await {
            tracing::warn!("the server had failed: {error}");
        }
    }

    /// Stops listening, and closes every connection at once.
    pub fn abort(self) {
        self.handle.shutdown();
    }
}
