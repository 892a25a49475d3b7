//! The admin's routes for stores. Credentials go in, and never come out.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use shufflebox_protocol::api::{Page, StoreInfo};
use shufflebox_protocol::store::{S3Credentials, StoreConfig};
use shufflebox_storage::address::aws_profile::AwsProfile;

use super::auth::{Admin, AdminActor};
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::error::{ApiError, Result};

pub fn group() -> Routes {
    routes![list_stores, set_store, remove_store]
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
/// A folder's `root` must exist, and so must an AWS profile on the coordinator.
#[utoipa::path(put, path = "/v1/stores/{name}", tag = "admin", params(("name" = String, Path)),
    request_body = StoreConfig, responses((status = 200, description = "The store", body = StoreInfo)))]
async fn set_store(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<String>,
    Json(mut config): Json<StoreConfig>,
) -> Result<Reply<StoreInfo>> {
    check_against_this_machine(&mut config).await?;
    let store = app.registry.set_store(&actor, &name, config)?;
    app.journal.synced().await?;
    Ok(Reply(store))
}

/// Refuses a folder or a profile that the coordinator lacks. Fills in a missing endpoint and region from the profile.
async fn check_against_this_machine(config: &mut StoreConfig) -> Result<()> {
    match config {
        StoreConfig::Folder { root }
            if root.is_absolute()
                && !tokio::fs::metadata(&root).await.is_ok_and(|metadata| metadata.is_dir()) =>
        {
            Err(ApiError::invalid(format_args!(
                "the coordinator sees no folder {root:?}: make it or mount it, there and on every worker"
            )))
        }
        StoreConfig::S3 { endpoint, region, credentials: S3Credentials::Profile(name), .. } => {
            let profile = AwsProfile::load(name).map_err(|cause| {
                ApiError::invalid(format_args!(
                    "the coordinator and every worker need the profile, but on the coordinator {cause}"
                ))
            })?;
            *endpoint = endpoint.take().or_else(|| profile.endpoint());
            *region = region.take().or_else(|| profile.region());
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Remove a store
///
/// Its files stay. Refused with 409 while a tenant has a grant or its home in it.
#[utoipa::path(delete, path = "/v1/stores/{name}", tag = "admin", params(("name" = String, Path)),
    responses((status = 204, description = "It is forgotten")))]
async fn remove_store(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    app.registry.remove_store(&actor, &name)?;
    app.journal.synced().await?;
    Ok(StatusCode::NO_CONTENT)
}
