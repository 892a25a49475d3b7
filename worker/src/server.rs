//! A worker's HTTP routes: map output, a health check and metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use shufflebox_protocol::secret::Secret;

use crate::attempt::WorkerContext;
use crate::shuffle::{self, ShuffleMetrics};

/// The worker's counters for Prometheus.
#[derive(Default)]
pub struct Metrics {
    pub containers: Gauge,
    pub attempts: Family<[(&'static str, &'static str); 1], Counter>,
    pub cpu_seconds: Counter<f64, AtomicU64>,
}

/// All of a worker's routes.
pub fn routes(worker: Arc<WorkerContext>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(metrics))
        .with_state(worker.clone())
        .merge(shuffle::routes(worker.outputs.clone()))
}

pub fn bearer_token(headers: &HeaderMap) -> Option<Secret> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ").map(Secret::from)
}

/// Serves the metrics to a caller that has the join token.
async fn metrics(
    State(worker): State<Arc<WorkerContext>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, StatusCode> {
    if bearer_token(&headers).as_ref() != Some(worker.coordinator.token()) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let Metrics { containers, attempts, cpu_seconds } = &worker.metrics;
    let mut registry = Registry::with_prefix("shufflebox_worker");
    registry.register("containers", "Attempts that are running", containers.clone());
    registry.register("attempts", "Attempts that have ended", attempts.clone());
    registry.register("cpu_seconds", "CPU time of the attempts that have ended", cpu_seconds.clone());
    registry.register(
        "map_output_bytes",
        "Map output kept for reducers",
        ConstGauge::new(worker.outputs.bytes() as i64),
    );
    let ShuffleMetrics { reads, served_bytes, regrouped_bytes } = &worker.outputs.metrics;
    registry.register("shuffle_reads", "Reads of map output for reducers", reads.clone());
    registry.register("shuffle_served_bytes", "Map output sent to other workers", served_bytes.clone());
    registry.register(
        "shuffle_regrouped_bytes",
        "Map output regrouped by partition",
        regrouped_bytes.clone(),
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
