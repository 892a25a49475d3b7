//! Prometheus metrics, read from the engine at each scrape.

use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use shufflebox_protocol::api::{TenantShare, WorkerState, WorkerStatus};

use super::auth::Operator;
use super::{Routes, Shared, cluster, routes};
use crate::engine::Totals;

pub fn group() -> Routes {
    routes![get_metrics]
}

/// Get metrics for Prometheus
///
/// Takes the admin token or the join token.
#[utoipa::path(get, path = "/metrics", tag = "admin",
    responses((status = 200, description = "OpenMetrics text", body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(_: Operator, State(app): Shared) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("shufflebox");
    add_totals(&mut registry, &app.engine.totals());
    add_workers(&mut registry, &app.engine.workers());
    add_shares(&mut registry, &cluster::shares(&app));
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

fn add_totals(registry: &mut Registry, totals: &Totals) {
    let mut count = |name, help, total: u64| registry.register(name, help, ConstCounter::new(total));
    count("jobs_succeeded", "Jobs that succeeded", totals.jobs_succeeded);
    count("jobs_failed", "Jobs that failed", totals.jobs_failed);
    count("jobs_cancelled", "Jobs that were cancelled", totals.jobs_cancelled);
    count("attempts_started", "Attempts that were given a container", totals.attempts_started);
    count(
        "attempts_adopted",
        "Attempts that carried on from an earlier coordinator",
        totals.attempts_adopted,
    );
    count("attempts_failed", "Attempts that failed", totals.attempts_failed);
    count("attempts_preempted", "Attempts that were stopped to make room", totals.attempts_preempted);
    count(
        "attempts_speculative",
        "Attempts that were started beside a slow one",
        totals.attempts_speculative,
    );
    count("workers_lost", "Workers that fell silent", totals.workers_lost);
}

fn add_workers(registry: &mut Registry, workers: &[WorkerStatus]) {
    let mut sum = |name, help, amount: fn(&WorkerStatus) -> f64| {
        registry.register(
            name,
            help,
            ConstGauge::new(workers.iter().map(amount).fold(0.0, |sum, next| sum + next)),
        );
    };
    sum("workers", "Workers that have joined", |_| 1.0);
    sum("workers_ready", "Workers that take new tasks", |worker| (worker.state == WorkerState::Ready).into());
    sum("cores", "Cores of all workers", |worker| worker.capacity.cores.into());
    sum("cores_used", "Cores in containers", |worker| worker.used.cores.into());
    sum("memory_bytes", "Memory of all workers", |worker| worker.capacity.memory.0 as f64);
    sum("memory_used_bytes", "Memory in containers", |worker| worker.used.memory.0 as f64);
}

fn add_shares(registry: &mut Registry, shares: &[TenantShare]) {
    let mut by_tenant = |name, help, amount: fn(&TenantShare) -> f64| {
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for share in shares {
            family.get_or_create(&[("tenant", share.tenant.to_string())]).set(amount(share));
        }
        registry.register(name, help, family);
    };
    by_tenant("pending_containers", "Tasks that could start, if there were room", |share| {
        share.pending_containers as f64
    });
    by_tenant("running_jobs", "Jobs that are running", |share| share.running_jobs.into());
    by_tenant("queued_jobs", "Jobs that are queued", |share| share.queued_jobs.into());
    by_tenant("share", "The larger of the tenant's fractions of the cores and the memory", |share| {
        share.share
    });
}
