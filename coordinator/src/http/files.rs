//! A tenant's files: those in its home, and those under its grants.

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::Deserialize;
use shufflebox_protocol::api::{Access, FileEntry, Page, Tenant};
use shufflebox_protocol::store::Location;
use shufflebox_storage::{Entry, EntryKind, Store, fs, path};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::auth::{Caller, Whose};
use super::openapi::Binary;
use super::paging::{Paged, Paging};
use super::{Routes, Shared, transfer};
use crate::error::{Refusal, Result};
use crate::quota::Allowance;
use crate::{App, places};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_files, remove_file)).routes(routes!(read_file, write_file))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Target {
    /// In the home, or a URL under a grant. By default, the home itself.
    #[serde(default)]
    #[param(required = false)]
    path: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Depth {
    /// Take in all that is under a folder.
    #[serde(default)]
    #[param(required = false)]
    recursive: bool,
}

impl Target {
    fn open(&self, app: &App, tenant: &Tenant, access: Access) -> Result<(Store, Location)> {
        let location = app.places.locate(&tenant.name, &self.path, access)?;
        if access == Access::Write
            && let Some(job) = app.engine.claimant(&location)
        {
            // Under a shared grant, the job may be another tenant's.
            let own = app.engine.owner(job).is_some_and(|owner| owner == tenant.name);
            let job = if own { job.to_string() } else { "another tenant's job".into() };
            return Err(Refusal::conflict(format_args!(
                "{:?} overlaps the output of {job}, which has not finished",
                self.path
            )));
        }
        Ok((app.open_store(&location.store)?, location))
    }

    fn missing(&self) -> Refusal {
        Refusal::missing(format_args!("file or folder {:?}", self.path))
    }

    fn show(&self, folder: &Location, entry: Entry) -> FileEntry {
        let name = path::relative(&entry.path, &folder.path).unwrap_or_default();
        let path = path::join(&self.path, name);
        let is_folder = entry.kind == EntryKind::Folder;
        // Object stores keep no time for a folder.
        let modified_at = (!is_folder).then_some(entry.modified);
        FileEntry { path, name: name.into(), is_folder, size: entry.size, modified_at }
    }
}

/// List a folder
///
/// A file lists itself, and a recursive list has files only. What running jobs have staged is not shown.
#[utoipa::path(get, path = "/v1/files", tag = "files", params(Target, Depth, Whose, Paging),
    responses((status = 200, description = "In name order", body = Page<FileEntry>)))]
async fn list_files(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<Target>,
    Query(Depth { recursive }): Query<Depth>,
    Query(whose): Query<Whose>,
    Query(paging): Query<Paging>,
) -> Paged<FileEntry> {
    let tenant = caller.acting_as(whose, &app)?;
    let (store, folder) = target.open(&app, &tenant, Access::Read)?;
    let entries = match fs::list(&store, &folder.path, recursive).await? {
        None if folder == places::home(&tenant) => Vec::new(),
        entries => entries.ok_or_else(|| target.missing())?,
    };
    let entries = entries.into_iter().map(|entry| target.show(&folder, entry));
    paging.by_key(entries.collect(), |entry| entry.name.clone())
}

/// Remove a file or a folder
#[utoipa::path(delete, path = "/v1/files", tag = "files", params(Target, Depth, Whose),
    responses((status = 204, description = "It is gone")))]
async fn remove_file(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<Target>,
    Query(Depth { recursive }): Query<Depth>,
    Query(whose): Query<Whose>,
) -> Result<StatusCode> {
    let tenant = caller.acting_as(whose, &app)?;
    let (store, location) = target.open(&app, &tenant, Access::Write)?;
    // An unset variable in a script must not cost the whole home.
    if location == places::home(&tenant) {
        return Err(Refusal::invalid("the home itself cannot be removed: name a file or a folder in it"));
    }
    let existed = fs::remove(&store, &location.path, recursive).await?;
    app.stored_bytes.may_have_shrunk(&tenant.name);
    if existed { Ok(StatusCode::NO_CONTENT) } else { Err(target.missing()) }
}

/// Download a file
///
/// Takes `If-Match` and a single `Range`.
#[utoipa::path(get, path = "/v1/files/content", tag = "files", params(Target, Whose),
    responses(
        (status = 200, description = "The file", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range", body = Binary, content_type = "application/octet-stream")))]
async fn read_file(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<Target>,
    Query(whose): Query<Whose>,
    headers: HeaderMap,
) -> Result<Response> {
    let (store, location) = target.open(&app, &caller.acting_as(whose, &app)?, Access::Read)?;
    let entry = fs::stat(&store, &location.path).await?.ok_or_else(|| target.missing())?;
    if entry.kind != EntryKind::File {
        return Err(Refusal::conflict(format_args!("{:?} is not a file", target.path)));
    }
    transfer::download(&store, &entry.to_input(&location.store, &target.path), &headers)
}

/// Upload a file
///
/// It replaces any file at that path, and appears whole or not at all.
#[utoipa::path(put, path = "/v1/files/content", tag = "files", params(Target, Whose),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 204, description = "It is written and synced")))]
async fn write_file(
    caller: Caller,
    State(app): Shared,
    Query(target): Query<Target>,
    Query(whose): Query<Whose>,
    request: Request,
) -> Result<StatusCode> {
    let tenant = caller.acting_as(whose, &app)?;
    let (store, location) = target.open(&app, &tenant, Access::Write)?;
    let home = places::home(&tenant);
    if location == home {
        return Err(Refusal::invalid("the path must name a file"));
    }
    let allowance = if places::is_within(&location, &home) {
        app.allowance(&tenant).await?
    } else {
        Allowance::default()
    };
    let content = transfer::upload(request, app.config.uploads.file_bytes, allowance)?;
    fs::put(&store, &location.path, content)
        .await
        .inspect_err(|_| app.stored_bytes.may_have_shrunk(&tenant.name))?;
    Ok(StatusCode::NO_CONTENT)
}
