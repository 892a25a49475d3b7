//! The admin's routes for stores. Credentials go in, and never come out.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use shufflebox_protocol::api::{Page, StoreInfo};
use shufflebox_protocol::store::StoreConfig;
use utoipa_axum::routes;

use super::auth::Admin;
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared};
use crate::error::{ApiError, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_stores)).routes(routes!(set_store, remove_store))
}

/// List stores
#[utoipa::path(get, path = "/v1/stores", tag = "admin", params(Paging),
    responses((status = 200, description = "In name order", body = Page<StoreInfo>)))]
async fn list_stores(_: Admin, State(app): Shared, Query(paging): Query<Paging>) -> Paged<StoreInfo> {
    paging.by_key(app.registry.stores(), |store| store.name.clone())
}

/// Add or change a store
///
/// Its type is `s3`, `hdfs`, or `folder` for a mount that the coordinator and all workers share.
/// A folder's `root` must exist.
#[utoipa::path(put, path = "/v1/stores/{name}", tag = "admin", params(("name" = String, Path)),
    request_body = StoreConfig, responses((status = 200, description = "The store", body = StoreInfo)))]
async fn set_store(
    _: Admin,
    State(app): Shared,
    Path(name): Path<String>,
    Json(config): Json<StoreConfig>,
) -> Result<Reply<StoreInfo>> {
    if let StoreConfig::Folder { root } = &config
        && root.is_absolute()
        && !tokio::fs::metadata(root).await.is_ok_and(|metadata| metadata.is_dir())
    {
        return Err(ApiError::invalid(format_args!(
            "the coordinator sees no folder {root:?}: make it or mount it, there and on every worker"
        )));
    }
    let store = app.registry.set_store(&name, config)?;
    app.journal.synced().await?;
    tracing::info!(store = name, "set a store");
    Ok(Reply(store))
}

/// Remove a store
///
/// Its files stay. Refused with 409 while a tenant has a grant or its home in it.
#[utoipa::path(delete, path = "/v1/stores/{name}", tag = "admin", params(("name" = String, Path)),
    responses((status = 204, description = "It is forgotten")))]
async fn remove_store(_: Admin, State(app): Shared, Path(name): Path<String>) -> Result<StatusCode> {
    app.registry.remove_store(&name)?;
    app.journal.synced().await?;
    tracing::info!(store = name, "removed a store");
    Ok(StatusCode::NO_CONTENT)
}
