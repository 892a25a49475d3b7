//! The routes about the cluster as a whole: health, workers, and each tenant's account, share and usage.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use shufflebox_protocol::api::{
    Account, DepartedWorker, Page, Tenant, TenantShare, UsageRecord, WorkerStatus,
};
use utoipa::IntoParams;

use super::auth::{Admin, Caller, TenantParam};
use super::paging::{self, Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::App;

pub fn group() -> Routes {
    routes![
        check_health,
        check_leader,
        get_account,
        list_usage,
        list_workers,
        list_departed_workers,
        list_shares
    ]
}

/// Check that the coordinator is ready
#[utoipa::path(get, path = "/healthz", tag = "cluster", security(()),
    responses((status = 200, description = "It has recovered and takes requests, or it stands by", body = String)))]
async fn check_health() -> &'static str {
    "ok\n"
}

/// Check that this coordinator leads
///
/// A standby answers 503, so a load balancer can use this as its health check.
#[utoipa::path(get, path = "/leader", tag = "cluster", security(()),
    responses((status = 200, description = "It leads", body = String)))]
async fn check_leader() -> &'static str {
    "ok\n"
}

/// See whom the token stands for
#[utoipa::path(get, path = "/v1/account", tag = "cluster",
    responses((status = 200, description = "The caller's tenant, with its quotas and grants", body = Account)))]
async fn get_account(Caller { tenant, admin }: Caller, State(app): Shared) -> Reply<Account> {
    let has_quota = tenant.settings.max_stored_bytes.is_some();
    let stored_bytes = if has_quota { app.measure(&tenant).await.ok() } else { None };
    Reply(Account { admin, tenant, stored_bytes })
}

/// The query parameter that filters usage records by time.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SinceParam {
    /// Leave out jobs that finished earlier.
    #[serde(default, deserialize_with = "shufflebox_protocol::rfc3339::optional")]
    since: Option<DateTime<Utc>>,
}

/// List what finished jobs used
///
/// The admin may name a removed tenant. A name with neither a tenant nor a record is refused with 404.
#[utoipa::path(get, path = "/v1/usage", tag = "cluster", params(TenantParam, SinceParam, Paging),
    responses((status = 200, description = "The caller's, or for the admin everyone's, the oldest first", body = Page<UsageRecord>)))]
async fn list_usage(
    caller: Caller,
    State(app): Shared,
    Query(named): Query<TenantParam>,
    Query(SinceParam { since }): Query<SinceParam>,
    Query(paging): Query<Paging>,
) -> Paged<UsageRecord> {
    // Records outlast their tenant, and are not for a later one of the same name.
    let since = since.max((!caller.admin).then_some(caller.tenant.created_at));
    let (tenant, cursor) = (caller.tenant_filter(named)?, paging.cursor()?);
    let mut page = app.engine.usage(tenant.as_ref(), cursor, paging.limit()?).await?;
    if let Some(name) = tenant.filter(|_| cursor.is_none() && page.items.is_empty()) {
        app.registry.tenant(&name)?;
    }
    page.items.retain(|record| Some(record.finished_at) >= since);
    paging::from_engine(page)
}

/// List workers
#[utoipa::path(get, path = "/v1/workers", tag = "admin", params(Paging),
    responses((status = 200, description = "In the order of their ids", body = Page<WorkerStatus>)))]
async fn list_workers(_: Admin, State(app): Shared, Query(paging): Query<Paging>) -> Paged<WorkerStatus> {
    paging.by_key(app.engine.workers(), |worker| worker.id.to_string())
}

/// List the workers that have left or were lost
///
/// The last 100 since the coordinator started.
#[utoipa::path(get, path = "/v1/workers/departed", tag = "admin", params(Paging),
    responses((status = 200, description = "In the order of their ids", body = Page<DepartedWorker>)))]
async fn list_departed_workers(
    _: Admin,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Paged<DepartedWorker> {
    paging.by_key(app.engine.departed_workers(), |worker| worker.id.to_string())
}

/// List tenants' shares of the cluster
#[utoipa::path(get, path = "/v1/shares", tag = "admin", params(Paging),
    responses((status = 200, description = "In name order", body = Page<TenantShare>)))]
async fn list_shares(_: Admin, State(app): Shared, Query(paging): Query<Paging>) -> Paged<TenantShare> {
    paging.by_key(shares(&app), |share| share.tenant.to_string())
}

/// The share of every tenant, idle ones included.
pub fn shares(app: &App) -> Vec<TenantShare> {
    let mut known: BTreeMap<_, _> =
        app.engine.shares().into_iter().map(|share| (share.tenant.clone(), share)).collect();
    let idle = |tenant: Tenant| TenantShare {
        tenant: tenant.name,
        policy: tenant.settings.policy,
        share: 0.0,
        used: Default::default(),
        running_jobs: 0,
        queued_jobs: 0,
        pending_containers: 0,
    };
    app.registry
        .tenants()
        .into_iter()
        .map(|tenant| known.remove(&tenant.name).unwrap_or_else(|| idle(tenant)))
        .collect()
}
