//! The listening socket, with or without TLS.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use shufflebox_protocol::tls::{Identity, Listen};
use tokio::task::JoinHandle;
use url::Url;

/// How long requests may take to finish once the coordinator stops.
const GRACE: Duration = Duration::from_secs(2);
/// How long a new connection may go without a request.
const SILENCE: Duration = Duration::from_secs(60);

/// Bound before the journal is read, so that a wrong address or certificate is reported at once.
pub struct Socket {
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    url: Url,
}

pub struct Server {
    url: Url,
    handle: Handle<SocketAddr>,
    task: JoinHandle<std::io::Result<()>>,
}

impl Socket {
    pub async fn bind(listen: &Listen) -> anyhow::Result<Self> {
        listen.check()?;
        let tls = match &listen.tls {
            Some(Identity { cert, key }) => {
                Some(RustlsConfig::from_pem_file(cert, key).await.with_context(|| {
                    format!("cannot use the certificate {} with the key {}", cert.display(), key.display())
                })?)
            }
            None => None,
        };
        let listener = TcpListener::bind(listen.address)
            .with_context(|| format!("cannot listen on {}", listen.address))?;
        listener.set_nonblocking(true)?;
        let url = format!("{}://{}", listen.scheme(), listener.local_addr()?).parse()?;
        Ok(Self { listener, tls, url })
    }

    pub fn serve(self, router: Router) -> anyhow::Result<Server> {
        let (handle, service) = (Handle::new(), router.into_make_service());
        // Nagle's algorithm would add tens of milliseconds to each step of a job.
        let plain = NoDelayAcceptor::new();
        let server =
            axum_server::from_tcp(self.listener)?.handle(handle.clone()).first_request_timeout(SILENCE);
        let task = match self.tls {
            Some(tls) => {
                tokio::spawn(server.acceptor(RustlsAcceptor::new(tls).acceptor(plain)).serve(service))
            }
            None => tokio::spawn(server.acceptor(plain).serve(service)),
        };
        Ok(Server { url: self.url, handle, task })
    }
}

impl Server {
    pub fn url(&self) -> &Url {
        &self.url
    }

    pub async fn stop(self) {
        self.handle.graceful_shutdown(Some(GRACE));
        if let Ok(Err(error)) = self.task.await {
            tracing::warn!("the server had failed: {error}");
        }
    }
}
