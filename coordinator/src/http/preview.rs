//! The route that shows the first rows of a tenant's files.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use parking_lot::Mutex;
use shufflebox_protocol::api::{Access, Preview, PreviewOptions};
use shufflebox_protocol::ids::TenantName;
use shufflebox_storage::Stores;
use shufflebox_storage::input::PreviewPlan;
use shufflebox_storage::listing::{self, UserPath};
use tokio::sync::{Mutex as AsyncMutex, Semaphore};

use super::auth::{Caller, TenantParam};
use super::files::{PathParam, unreadable};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::error::Result;

/// Limits concurrent previews, since each may take a container's memory on the coordinator's machine.
static AT_ONCE: Semaphore = Semaphore::const_new(4);
/// A tenant's previews take turns, so that its slow ones leave room for others'.
static TURNS: Mutex<BTreeMap<TenantName, Arc<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());

pub fn group() -> Routes {
    routes![preview]
}

/// Show the columns and the first rows of a file or a folder
///
/// It takes any path that a job could read, and is refused with 409 where that job would fail.
#[utoipa::path(get, path = "/v1/preview", tag = "files", params(PathParam, PreviewOptions, TenantParam),
    responses((status = 200, description = "The columns and the rows", body = Preview)))]
async fn preview(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(options): Query<PreviewOptions>,
    Query(named): Query<TenantParam>,
) -> Result<Reply<Preview>> {
    let tenant = caller.acting_as(named, &app)?;
    let (store, location) = target.open(&app, &tenant, Access::Read)?;
    let stores = Stores::from_iter([(location.store.clone(), store)]);
    let paths = [UserPath { location, shown: target.path }];
    let listing = listing::list_input(&stores, &paths, Default::default()).await.map_err(unreadable)?;
    let plan = PreviewPlan::new(listing, options).map_err(unreadable)?;
    // The preview keeps running if the client disconnects, so its task holds the lock and the permit.
    let turns = TURNS.lock().entry(tenant.name.clone()).or_default().clone();
    let turn = (turns.lock_owned().await, AT_ONCE.acquire().await);
    let preview = app.parser.preview(tenant.name, stores, plan);
    let preview = tokio::spawn(async move { (preview.await, turn).0 });
    Ok(Reply(preview.await.expect("a preview does not panic").map_err(unreadable)?))
}
