//! Checks that a worker's certificate covers the host that it advertises. If it does not, no other worker can fetch
//! its map output, so it must get no tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use shufflebox_protocol::server::{Certificate, Listener};
use url::Url;

/// The outcome of the check, which is made again whenever the certificate is reloaded.
#[derive(Clone, Default)]
pub struct CertificateCheck {
    has_failed: Arc<AtomicBool>,
}

impl CertificateCheck {
    /// Makes the first check before it returns. A worker without TLS passes: a proxy may be serving it.
    pub fn start(listener: &Listener, advertised: &Url) -> Self {
        let check = Self::default();
        if let Some(mut certificates) = listener.certificates() {
            check.repeat(&certificates.borrow_and_update(), advertised);
            let (check, advertised) = (check.clone(), advertised.clone());
            tokio::spawn(async move {
                while certificates.changed().await.is_ok() {
                    check.repeat(&certificates.borrow_and_update(), &advertised);
                }
            });
        }
        check
    }

    fn repeat(&self, certificate: &Certificate, advertised: &Url) {
        let outcome = certificate.check_covers(advertised);
        let had_failed = self.has_failed.swap(outcome.is_err(), Relaxed);
        let host = advertised.host_str().unwrap_or_default();
        match outcome {
            Err(cause) => tracing::error!(
                "this worker's certificate does not cover {host}, which it advertises, so it takes no tasks: \
                 replace the file of --tls-cert, or change --advertise ({cause})"
            ),
            Ok(()) if had_failed => tracing::info!("this worker's certificate now covers {host}"),
            Ok(()) => {}
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Middleware that makes `/healthz` fail while the certificate check does.
    pub async fn guard_health(State(check): State<Self>, request: Request, route: Next) -> Response {
        if request.uri().path() == "/healthz" && check.has_failed() {
            let text = "the certificate does not cover the advertised host\n";
            return (StatusCode::SERVICE_UNAVAILABLE, text).into_response();
        }
        route.run(request).await
    }
}
