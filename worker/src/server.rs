//! A worker's HTTP server: map output, a health check and metrics.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::tls::Identity;

use crate::attempt::Site;
use crate::shuffle;

/// How long a new connection may go without a request.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Metrics {
    pub containers: Gauge,
    pub attempts: Family<[(&'static str, &'static str); 1], Counter>,
    pub cpu_seconds: Counter<f64, AtomicU64>,
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<Identity>,
    site: Arc<Site>,
) -> anyhow::Result<Handle<SocketAddr>> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .with_state(site.clone())
        .merge(shuffle::routes(site.outputs.clone()))
        .into_make_service();
    listener.set_nonblocking(true)?;
    let handle = Handle::new();
    let server = axum_server::from_tcp(listener)?.handle(handle.clone()).first_request_timeout(SILENCE);
    match tls {
        None => tokio::spawn(server.acceptor(NoDelayAcceptor).serve(routes)),
        Some(Identity { cert, key }) => {
            let config = RustlsConfig::from_pem_file(&cert, &key).await;
            let config = config.with_context(|| {
                format!("cannot use the certificate {} with the key {}", cert.display(), key.display())
            })?;
            tokio::spawn(server.acceptor(RustlsAcceptor::new(config).acceptor(NoDelayAcceptor)).serve(routes))
        }
    };
    Ok(handle)
}

pub fn bearer_token(headers: &HeaderMap) -> Option<Secret> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ").map(Secret::from)
}

/// It wants the join token.
async fn metrics(State(site): State<Arc<Site>>, headers: HeaderMap) -> Result<impl IntoResponse, StatusCode> {
    if bearer_token(&headers).as_ref() != Some(site.coordinator.token()) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let Metrics { containers, attempts, cpu_seconds } = &site.metrics;
    let mut registry = Registry::with_prefix("shufflebox_worker");
    registry.register("containers", "Attempts that are running", containers.clone());
    registry.register("attempts", "Attempts that have ended", attempts.clone());
    registry.register("cpu_seconds", "CPU time of the attempts that have ended", cpu_seconds.clone());
    registry.register(
        "map_output_bytes",
        "Map output kept for reducers",
        ConstGauge::new(site.outputs.bytes() as i64),
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
