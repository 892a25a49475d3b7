//! What the admin's settings must satisfy before they are kept.

use shufflebox_protocol::api::TenantSettings;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::store::StoreConfig;
use shufflebox_storage::{Store, path};

use super::{RegistryState, StoreRecord};
use crate::error::{ApiError, Result};

/// The store and folder of the home, if it is in one, and of each grant.
pub fn store_folders(settings: &TenantSettings) -> impl Iterator<Item = (&String, &String)> {
    let home = settings.home.iter().map(|home| (&home.store, &home.folder));
    home.chain(settings.grants.iter().map(|grant| (&grant.store, &grant.folder)))
}

/// Checks a tenant's settings, alone and against the other tenants', and gives them back with normalised folders.
pub fn check_settings(
    records: &RegistryState,
    name: &TenantName,
    mut settings: TenantSettings,
) -> Result<TenantSettings> {
    settings.policy.check().map_err(ApiError::invalid)?;
    if settings.max_requests_per_second == 0 {
        return Err(ApiError::invalid("max_requests_per_second must be at least 1"));
    }
    let home = settings.home.iter_mut().map(|home| &mut home.folder);
    for folder in home.chain(settings.grants.iter_mut().map(|grant| &mut grant.folder)) {
        *folder = path::clean(folder)?;
    }
    for (store, folder) in store_folders(&settings) {
        if !records.stores.contains_key(store) {
            return Err(ApiError::invalid(format_args!("there is no store {store:?}")));
        }
        // In an input, such a folder would be read as a glob and match its neighbours.
        if folder.contains(['*', '?', '[', ']', '{', '}', '\\']) {
            return Err(ApiError::invalid(format_args!("{folder:?} must be a folder, not a glob")));
        }
    }
    check_share(records, name, &settings)?;
    check_home(records, name, &settings)?;
    Ok(settings)
}

fn check_share(records: &RegistryState, name: &TenantName, settings: &TenantSettings) -> Result<()> {
    let others = records.tenants.iter().filter(|(other, _)| *other != name);
    let promised: f64 = others.map(|(_, other)| other.settings.policy.guaranteed_share).sum();
    if promised + settings.policy.guaranteed_share > 1.0 + 1e-9 {
        return Err(ApiError::conflict(format_args!(
            "guaranteed shares must add up to at most 1, and other tenants have {promised:.3}"
        )));
    }
    Ok(())
}

fn check_home(records: &RegistryState, name: &TenantName, settings: &TenantSettings) -> Result<()> {
    let homes =
        records.tenants.iter().filter_map(|(other, record)| Some((other, record.settings.home.as_ref()?)));
    for (other, theirs) in homes.filter(|(other, _)| *other != name) {
        if let Some(ours) = settings.home.as_ref().filter(|ours| ours.store == theirs.store)
            && path::overlap(&ours.folder, &theirs.folder)
        {
            return Err(ApiError::conflict(format_args!("that home overlaps the home of {other}")));
        }
    }
    Ok(())
}

/// Stores and tokens are named as tenants are.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    name.parse::<TenantName>().map(drop).map_err(|_| {
        ApiError::invalid(format_args!(
            "a {what}'s name is up to 63 of a-z, 0-9, - and _, starting with a letter or digit"
        ))
    })
}

/// Checks a store's name and settings. Makes no request to the store, which may be down, or so far reachable only by
/// workers.
pub fn check_store(name: &str, config: StoreConfig) -> Result<StoreRecord> {
    check_name("store", name)?;
    let url = match &config {
        StoreConfig::S3 { bucket, .. } => format!("s3://{bucket}"),
        StoreConfig::Hdfs { url, .. } => hdfs_url_prefix(url).ok_or_else(|| {
            ApiError::invalid("an HDFS store's url is hdfs://HOST:PORT or hdfs://NAME-SERVICE, with no path")
        })?,
        StoreConfig::Folder { root } if root.is_absolute() => {
            format!("file:///{}", path::clean(&root.to_string_lossy())?)
        }
        StoreConfig::Folder { .. } => {
            return Err(ApiError::invalid("a folder's root must be an absolute path"));
        }
        StoreConfig::Caller | StoreConfig::Served => {
            return Err(ApiError::invalid("a store's type is s3, hdfs or folder"));
        }
    };
    Store::open(&config).map_err(ApiError::invalid)?;
    Ok(StoreRecord { url, config: Some(config) })
}

fn hdfs_url_prefix(url: &str) -> Option<String> {
    let authority = url.strip_prefix("hdfs://")?.trim_end_matches('/');
    (!authority.is_empty() && !authority.contains(['/', '@'])).then(|| format!("hdfs://{authority}"))
}
