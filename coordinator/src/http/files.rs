//! The routes for a tenant's files: those in its home, and those under its grants.

mod links;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use shufflebox_protocol::api::{Access, CHECKSUM_BYTES, FileChecksum, FileEntry, InputEntry, Page, Tenant};
use shufflebox_protocol::failure::{Failure, FailureKind};
use shufflebox_protocol::store::{InputFile, Location};
use shufflebox_storage::listing::{self, UserPath};
use shufflebox_storage::output::Checksum;
use shufflebox_storage::{Entry, EntryKind, Store, Stores, fs, path};
use utoipa::IntoParams;

use super::auth::{Caller, TenantParam};
use super::openapi::Binary;
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes, transfer};
use crate::error::{ApiError, Result};
use crate::quota::QuotaAllowance;
use crate::{App, places};

pub fn group() -> Routes {
    routes![list_files, remove_file, read_file, write_file, list_input, file_checksum].merge(links::group())
}

/// The query parameter that names a file or a folder.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PathParam {
    /// In the home, or a URL under a grant. By default, the home itself.
    #[serde(default)]
    #[param(required = false)]
    pub(super) path: String,
}

/// The query parameter that extends a listing or a removal to subfolders.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RecursiveParam {
    /// Include all that is under a folder.
    #[serde(default)]
    #[param(required = false)]
    recursive: bool,
}

/// The query parameter that has a listing check jobs' outputs against their manifests.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WholeParam {
    /// Refuse with 409 a folder that holds part of a job's output which is unfinished, or differs from its `_SUCCESS`.
    #[serde(default)]
    #[param(required = false)]
    whole: bool,
}

/// The query parameter that says where a piece of a file starts.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OffsetParam {
    /// The piece's first byte. The default is 0.
    #[serde(default)]
    #[param(required = false)]
    offset: u64,
}

impl PathParam {
    /// Resolves the path and opens its store. A write is refused where an unfinished job has its output.
    pub(super) fn open(&self, app: &App, tenant: &Tenant, access: Access) -> Result<(Store, Location)> {
        let location = app.places.locate(&tenant.name, &self.path, access)?;
        if access == Access::Write
            && let Some(job) = app.engine.claimant(&location)
        {
            // Under a shared grant, the job may be another tenant's.
            let own = app.engine.owner(job).is_some_and(|owner| owner == tenant.name);
            let job = if own { job.to_string() } else { "another tenant's job".into() };
            return Err(ApiError::conflict(format_args!(
                "{:?} overlaps the output of {job}, which has not finished",
                self.path
            )));
        }
        Ok((app.open_store(&location.store)?, location))
    }

    /// Resolves the path to a file that the tenant may read, at its present version.
    async fn open_file(&self, app: &App, tenant: &Tenant) -> Result<(Store, InputFile)> {
        let (store, location) = self.open(app, tenant, Access::Read)?;
        let entry = fs::stat(&store, &location.path).await?.ok_or_else(|| self.missing())?;
        if entry.kind != EntryKind::File {
            return Err(ApiError::conflict(format_args!("{:?} is not a file", self.path)));
        }
        Ok((store, entry.to_input(&location.store, &self.path)))
    }

    fn missing(&self) -> ApiError {
        ApiError::missing(format_args!("file or folder {:?}", self.path))
    }

    /// Describes an entry by a path in the form that the caller used.
    fn show(&self, folder: &Location, entry: Entry) -> FileEntry {
        let name = path::relative(&entry.path, &folder.path).unwrap_or_default();
        let path = path::join(&self.path, name);
        let is_folder = entry.kind == EntryKind::Folder;
        // Object stores keep no time for a folder.
        let modified_at = (!is_folder).then_some(entry.modified);
        let version = (!entry.version.is_empty() && !is_folder).then_some(entry.version);
        FileEntry { path, name: name.into(), is_folder, size: entry.size, modified_at, version }
    }
}

/// List a folder
///
/// A file lists itself, and a recursive list has files only. What running jobs have staged is not shown.
#[utoipa::path(get, path = "/v1/files", tag = "files", params(PathParam, RecursiveParam, WholeParam, TenantParam, Paging),
    responses((status = 200, description = "In name order", body = Page<FileEntry>)))]
async fn list_files(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(RecursiveParam { recursive }): Query<RecursiveParam>,
    Query(WholeParam { whole }): Query<WholeParam>,
    Query(named): Query<TenantParam>,
    Query(paging): Query<Paging>,
) -> Paged<FileEntry> {
    let tenant = caller.acting_as(named, &app)?;
    let (store, folder) = target.open(&app, &tenant, Access::Read)?;
    let entries = match fs::list(&store, &folder.path, recursive).await? {
        None if folder == places::home(&tenant) => Vec::new(),
        entries => entries.ok_or_else(|| target.missing())?,
    };
    if whole && entries.first().is_none_or(|first| first.path != folder.path) {
        let given = UserPath { location: folder.clone(), shown: target.path.clone() };
        listing::check_whole(&store, &given).await.map_err(unreadable)?;
    }
    let entries = entries.into_iter().map(|entry| target.show(&folder, entry));
    paging.by_key(entries.collect(), |entry| entry.name.clone())
}

/// List the files that a job would read
///
/// The path may be a glob. It is refused with 409 if a job could not read this input, as when it is an unfinished output.
#[utoipa::path(get, path = "/v1/files/input", tag = "files", params(PathParam, TenantParam, Paging),
    responses((status = 200, description = "In name order", body = Page<InputEntry>)))]
async fn list_input(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(named): Query<TenantParam>,
    Query(paging): Query<Paging>,
) -> Paged<InputEntry> {
    let (store, location) = target.open(&app, &caller.acting_as(named, &app)?, Access::Read)?;
    let stores = Stores::from_iter([(location.store.clone(), store)]);
    let paths = [UserPath { location, shown: target.path }];
    let listing = listing::list_input(&stores, &paths, Default::default()).await.map_err(unreadable)?;
    let entries = listing.files.iter().map(|file| {
        let written = listing.written(file);
        InputEntry {
            path: file.shown.clone(),
            name: file.name.clone(),
            size: file.size,
            format: written.as_ref().and_then(|written| Some(written.layout?.0.clone())),
            xxh3: written.map(|written| written.listed.xxh3.clone()),
        }
    });
    paging.by_key(entries.collect(), |entry| entry.name.clone())
}

pub(super) fn unreadable(failure: Box<Failure>) -> ApiError {
    if failure.kind == FailureKind::Input { ApiError::conflict(failure) } else { failure.into() }
}

/// Remove a file or a folder
#[utoipa::path(delete, path = "/v1/files", tag = "files", params(PathParam, RecursiveParam, TenantParam),
    responses((status = 204, description = "It is gone")))]
async fn remove_file(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(RecursiveParam { recursive }): Query<RecursiveParam>,
    Query(named): Query<TenantParam>,
) -> Result<StatusCode> {
    let tenant = caller.acting_as(named, &app)?;
    let (store, location) = target.open(&app, &tenant, Access::Write)?;
    // An unset variable in a script must not cost the whole home.
    if location == places::home(&tenant) {
        return Err(ApiError::invalid("the home itself cannot be removed: name a file or a folder in it"));
    }
    let existed = fs::remove(&store, &location.path, recursive).await?;
    app.measure_again(&tenant).await;
    if existed { Ok(StatusCode::NO_CONTENT) } else { Err(target.missing()) }
}

/// Download a file
///
/// Takes `If-Match` and a single `Range`.
#[utoipa::path(get, path = "/v1/files/content", tag = "files", params(PathParam, TenantParam),
    responses(
        (status = 200, description = "The file", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range", body = Binary, content_type = "application/octet-stream")))]
async fn read_file(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(named): Query<TenantParam>,
    headers: HeaderMap,
) -> Result<Response> {
    let tenant = caller.acting_as(named, &app)?;
    let (store, file) = target.open_file(&app, &tenant).await?;
    transfer::download(&store, &file, &headers)
}

/// Compute a file's checksum
///
/// It covers 256 MiB from `offset`, or as much of that as the file has.
#[utoipa::path(get, path = "/v1/files/checksum", tag = "files", params(PathParam, OffsetParam, TenantParam),
    responses((status = 200, description = "The checksum", body = FileChecksum)))]
async fn file_checksum(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(OffsetParam { offset }): Query<OffsetParam>,
    Query(named): Query<TenantParam>,
) -> Result<Reply<FileChecksum>> {
    let tenant = caller.acting_as(named, &app)?;
    let (store, file) = target.open_file(&app, &tenant).await?;
    let mut piece = store.read(&file, offset..offset.saturating_add(CHECKSUM_BYTES));
    let mut checksum = Checksum::default();
    while let Some(chunk) = piece.try_next().await.map_err(unreadable)? {
        checksum.update(&chunk);
    }
    Ok(Reply(FileChecksum { xxh3: checksum.to_hex() }))
}

/// Upload a file
///
/// It replaces any file at that path, and appears whole or not at all.
#[utoipa::path(put, path = "/v1/files/content", tag = "files", params(PathParam, TenantParam),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 204, description = "It is written and synced")))]
async fn write_file(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<PathParam>,
    Query(named): Query<TenantParam>,
    request: Request,
) -> Result<StatusCode> {
    let tenant = caller.acting_as(named, &app)?;
    let (store, location) = target.open(&app, &tenant, Access::Write)?;
    let home = places::home(&tenant);
    if location == home {
        return Err(ApiError::invalid("the path must name a file"));
    }
    let allowance = if places::is_within(&location, &home) {
        app.allowance(&tenant).await?
    } else {
        QuotaAllowance::default()
    };
    let length = transfer::declared_length(&request);
    let mut content = transfer::limited_body(request, app.config.uploads.file_bytes, allowance)?;
    if location.store == places::served_home(&tenant.name) {
        let claim = app.disk_guard.claim_for_upload(app.registry.home_folder(&tenant.name), length).await?;
        content = claim.meter(content).boxed();
    }
    fs::put(&store, &location.path, content)
        .await
        .inspect_err(|_| app.stored_bytes.may_have_shrunk(&tenant.name))?;
    Ok(StatusCode::NO_CONTENT)
}
