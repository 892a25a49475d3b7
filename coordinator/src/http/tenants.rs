//! The admin's routes for tenants.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use shufflebox_protocol::api::{IssuedToken, NewTenant, Page, Tenant, TenantSettings};
use shufflebox_protocol::ids::TenantName;

use super::auth::{Admin, AdminActor};
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::error::{ApiError, Result, unless_missing};

pub fn group() -> Routes {
    routes![list_tenants, add_tenant, get_tenant, remove_tenant, change_tenant]
}

/// List tenants
#[utoipa::path(get, path = "/v1/tenants", tag = "admin", params(Paging),
    responses((status = 200, description = "In name order", body = Page<Tenant>)))]
async fn list_tenants(_: Admin, State(app): Shared, Query(paging): Query<Paging>) -> Paged<Tenant> {
    paging.by_key(app.registry.tenants(), |tenant| tenant.name.to_string())
}

/// Add a tenant
#[utoipa::path(post, path = "/v1/tenants", tag = "admin", request_body = NewTenant,
    responses((status = 201, description = "Its token", body = IssuedToken)))]
async fn add_tenant(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Json(new): Json<NewTenant>,
) -> Result<(StatusCode, Reply<IssuedToken>)> {
    let policy = new.settings.policy;
    let issued = app.registry.add_tenant(&actor, new)?;
    app.engine.set_policy(&issued.tenant, policy);
    app.journal.synced().await?;
    Ok((StatusCode::CREATED, Reply(issued)))
}

/// Get a tenant
#[utoipa::path(get, path = "/v1/tenants/{name}", tag = "admin", params(("name" = TenantName, Path)),
    responses((status = 200, description = "The tenant", body = Tenant)))]
async fn get_tenant(_: Admin, State(app): Shared, Path(name): Path<TenantName>) -> Result<Reply<Tenant>> {
    app.registry.tenant(&name).map(Reply)
}

/// Replace a tenant's settings
///
/// A setting that is left out returns to its default. Unfinished jobs fail if they use a place that the tenant loses.
#[utoipa::path(put, path = "/v1/tenants/{name}/settings", tag = "admin", params(("name" = TenantName, Path)),
    request_body = TenantSettings, responses((status = 200, description = "The tenant", body = Tenant)))]
async fn change_tenant(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<TenantName>,
    Json(settings): Json<TenantSettings>,
) -> Result<Reply<Tenant>> {
    app.registry.set_settings(&actor, &name, settings)?;
    let tenant = app.registry.tenant(&name)?;
    app.engine.set_policy(&name, tenant.settings.policy);
    app.engine.enforce_grants(&name);
    app.measure_again(&tenant).await;
    app.journal.synced().await?;
    Ok(Reply(tenant))
}

/// Remove a tenant
///
/// Deletes its jobs, logs and components, and its home on the coordinator's disk. Files in stores and usage
/// records stay. Refused with 409 while it has unfinished jobs.
#[utoipa::path(delete, path = "/v1/tenants/{name}", tag = "admin", params(("name" = TenantName, Path)),
    responses((status = 204, description = "It is gone")))]
async fn remove_tenant(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<TenantName>,
) -> Result<StatusCode> {
    if name == TenantName::default() {
        return Err(ApiError::conflict("the tenant default is the admin's own, and cannot be removed"));
    }
    app.engine.forget_tenant(&name).await?;
    app.registry.revoke_all_tokens(&actor, &name)?;
    app.journal.synced().await?;
    // The tenant's record is removed last, so that after a crash no new tenant of that name can inherit its files.
    for folder in [app.registry.home_folder(&name), app.components.folder_of(&name)] {
        app.journal.check_leads()?;
        unless_missing(tokio::fs::remove_dir_all(folder).await)?;
    }
    // Forget its jobs again, since the tenant could still submit until its tokens were revoked.
    app.engine.forget_tenant(&name).await?;
    app.registry.remove_tenant(&actor, &name)?;
    app.stored_bytes.may_have_shrunk(&name);
    app.journal.synced().await?;
    Ok(StatusCode::NO_CONTENT)
}
