//! The admin's route for the audit log.

use axum::extract::{Query, State};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use shufflebox_protocol::api::{AuditRecord, Page};
use shufflebox_protocol::ids::TenantName;
use utoipa::IntoParams;

use super::auth::Admin;
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};

pub fn group() -> Routes {
    routes![list_audit_records]
}

/// The query parameters that filter the audit log.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AuditFilter {
    /// Only changes to this tenant, its tokens and its grants. It may have been removed since.
    #[param(nullable = false)]
    tenant: Option<TenantName>,
    /// Leave out earlier changes.
    #[serde(default, deserialize_with = "shufflebox_protocol::rfc3339::optional")]
    since: Option<DateTime<Utc>>,
}

/// List the changes to tenants, tokens, grants and stores
///
/// `after` is a record's `number`, so a reader can go on from the last one that it has.
#[utoipa::path(get, path = "/v1/audit", tag = "admin", params(AuditFilter, Paging),
    responses((status = 200, description = "The oldest first", body = Page<AuditRecord>)))]
async fn list_audit_records(
    _: Admin,
    State(app): Shared,
    Query(AuditFilter { tenant, since }): Query<AuditFilter>,
    Query(paging): Query<Paging>,
) -> Paged<AuditRecord> {
    let limit = paging.limit()?;
    let mut items = app.registry.audit_records(paging.cursor()?.unwrap_or(0), limit)?;
    let next = items.get(limit - 1).map(|last| last.number.to_string());
    items.retain(|record| Some(record.at) >= since && (tenant.is_none() || record.tenant == tenant));
    Ok(Reply(Page { items, next }))
}
