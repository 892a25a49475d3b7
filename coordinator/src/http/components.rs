//! The routes for a tenant's stored components.

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use shufflebox_protocol::api::{ComponentInfo, Page, Tenant};
use shufflebox_protocol::ids::Digest;

use super::auth::Caller;
use super::openapi::Binary;
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::App;
use crate::components::IncomingComponent;
use crate::error::{ApiError, Result};

pub fn group() -> Routes {
    routes![upload_component, list_components, remove_component]
}

/// Receives a component into a temporary file, within the operator's limit and the disk's reserve.
pub async fn receive(
    app: &App,
    content: impl Stream<Item = Result<Bytes>> + Send + Unpin,
) -> Result<IncomingComponent> {
    let content = if app.config.keeps_disk_reserve() {
        app.disk_guard
            .claim_for_upload(app.components.incoming_folder().into(), 0)
            .await?
            .meter(content)
            .boxed()
    } else {
        content.boxed()
    };
    app.components.receive(content, app.config.uploads.component_bytes).await
}

/// Stores a received component. Only one that the tenant does not have yet counts against its quota.
pub async fn keep(app: &App, tenant: &Tenant, upload: IncomingComponent) -> Result<ComponentInfo> {
    if let Some(stored) = app.components.find(&tenant.name, upload.digest).await? {
        return Ok(stored);
    }
    let allowance = app.allowance(tenant).await?;
    allowance.take(upload.size)?;
    app.components.keep(&tenant.name, upload).await
}

/// Upload a component
///
/// It is kept until it is deleted, as is one that comes with a submission that is accepted.
#[utoipa::path(post, path = "/v1/components", tag = "components",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 201, description = "A spec can now name its digest", body = ComponentInfo)))]
async fn upload_component(
    caller: Caller,
    State(app): Shared,
    body: Body,
) -> Result<(StatusCode, Reply<ComponentInfo>)> {
    let content = body
        .into_data_stream()
        .map_err(|error| ApiError::malformed(format_args!("the upload broke off: {error}")));
    let upload = receive(&app, content).await?;
    let _hold = app.components.hold(&caller.tenant.name, upload.digest);
    Ok((StatusCode::CREATED, Reply(keep(&app, &caller.tenant, upload).await?)))
}

/// List components
#[utoipa::path(get, path = "/v1/components", tag = "components", params(Paging),
    responses((status = 200, description = "In the order of their digests", body = Page<ComponentInfo>)))]
async fn list_components(
    caller: Caller,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Paged<ComponentInfo> {
    paging.by_key(app.components.list(&caller.tenant.name).await?, |component| component.digest.to_string())
}

/// Delete a component
///
/// Refused with 409 while an unfinished job uses it.
#[utoipa::path(delete, path = "/v1/components/{digest}", tag = "components", params(("digest" = Digest, Path)),
    responses((status = 204, description = "It is gone")))]
async fn remove_component(
    caller: Caller,
    State(app): Shared,
    Path(digest): Path<Digest>,
) -> Result<StatusCode> {
    let tenant = &caller.tenant.name;
    if app.engine.uses_component(tenant, digest) {
        return Err(ApiError::conflict(format_args!(
            "a job that has not finished uses the component {digest}"
        )));
    }
    app.journal.check_leads()?;
    app.components.remove(tenant, digest).await?;
    app.measure_again(&caller.tenant).await;
    Ok(StatusCode::NO_CONTENT)
}
