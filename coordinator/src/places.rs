//! Resolves a path, as a user writes it, to a location in a store. Homes and grants are enforced here, and only here.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::api::{Access, Grant, Tenant};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::store::{Location, StoreConfig};
use shufflebox_storage::{Store, address, path};

use crate::App;
use crate::engine::{PathResolver, StoreViews};
use crate::registry::Registry;

/// The prefix of a served home's store name. The names that the admin gives to stores have no colon, so none can clash.
const HOME_PREFIX: &str = "home:";

/// The name of the store that is a tenant's folder on the coordinator's disk.
pub fn served_home(tenant: &TenantName) -> String {
    format!("{HOME_PREFIX}{tenant}")
}

/// The root of a tenant's home.
pub fn home(tenant: &Tenant) -> Location {
    match tenant.settings.home.clone() {
        Some(home) => Location { store: home.store, path: home.folder },
        None => Location { store: served_home(&tenant.name), path: String::new() },
    }
}

/// Whether `inner` is `outer` or lies under it.
pub fn is_within(inner: &Location, outer: &Location) -> bool {
    inner.store == outer.store && path::is_within(&inner.path, &outer.path)
}

/// The resolver of a cluster: a path is in the tenant's home, and a URL must lie under one of its grants.
pub struct TenantPaths(pub Arc<Registry>);

impl TenantPaths {
    /// Resolves a URL through the first grant that covers it.
    fn granted(&self, tenant: &Tenant, url: &str, access: Access) -> Result<Location> {
        if url.split('/').nth(2).is_some_and(|authority| authority.contains('@')) {
            return Err(
                FailureKind::Spec.because("a URL cannot carry credentials: the admin sets them on the store")
            );
        }
        let covering = |grant: &Grant| {
            let store = self.0.store(&grant.store)?;
            let rest = url.strip_prefix(store.url.strip_suffix('/').unwrap_or(&store.url))?;
            let path = path::clean(rest).ok().filter(|_| rest.is_empty() || rest.starts_with('/'))?;
            path::is_within(&path, &grant.folder).then(|| Location { store: grant.store.clone(), path })
        };
        let mut grants = tenant.settings.grants.iter().filter(|grant| grant.access >= access);
        grants.find_map(covering).ok_or_else(|| no_grant(tenant, access, url))
    }
}

fn no_grant(tenant: &Tenant, access: Access, url: &str) -> Box<Failure> {
    let verb = if access == Access::Write { "write" } else { "read" };
    FailureKind::Spec.because(format_args!("the tenant {} has no grant to {verb} {url:?}", tenant.name))
}

impl PathResolver for TenantPaths {
    fn locate(&self, tenant: &TenantName, path: &str, access: Access) -> Result<Location> {
        path::check_not_staged(path)?;
        let tenant = self.0.tenant(tenant).map_err(|refusal| FailureKind::Spec.because(refusal))?;
        if path.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/')) {
            return self.granted(&tenant, path, access);
        }
        let home = home(&tenant);
        Ok(Location { path: path::join(&home.path, &path::clean(path)?), store: home.store })
    }

    fn check_access(&self, tenant: &TenantName, places: &[Location], access: Access) -> Result<()> {
        let tenant = self.0.tenant(tenant).map_err(|error| FailureKind::Spec.because(error))?;
        let grants = tenant.settings.grants.iter().filter(|grant| grant.access >= access);
        let granted = grants.map(|grant| Location { store: grant.store.clone(), path: grant.folder.clone() });
        // The folder on the coordinator's disk stays the tenant's own when its home moves to a store.
        let homes = [home(&tenant), Location { store: served_home(&tenant.name), path: String::new() }];
        let allowed: Vec<_> = granted.chain(homes).collect();
        match places.iter().find(|place| !allowed.iter().any(|folder| is_within(place, folder))) {
            Some(Location { store, path }) => {
                let url = self.0.store(store).map_or(store.clone(), |store| store.url);
                Err(no_grant(&tenant, access, &path::join(&url, path)))
            }
            None => Ok(()),
        }
    }

    fn store(&self, name: &str) -> Result<StoreViews> {
        if let Some(tenant) = name.strip_prefix(HOME_PREFIX).and_then(|tenant| tenant.parse().ok()) {
            let coordinator = StoreConfig::Folder { root: self.0.home_folder(&tenant) };
            return Ok(StoreViews { coordinator, workers: StoreConfig::Served });
        }
        let store = self.0.store(name).ok_or_else(|| unknown_store(name))?;
        store.config.map(seen_alike).ok_or_else(|| {
            FailureKind::StoreRefused.because(format_args!(
                "{} was restored without its credentials: the admin must add the store {name} again",
                store.url
            ))
        })
    }
}

/// The resolver of `shufflebox run`, where paths and URLs are the caller's own. It remembers the stores that they
/// named.
#[derive(Default)]
pub struct CallerPaths(Mutex<BTreeMap<String, StoreConfig>>);

impl PathResolver for CallerPaths {
    fn locate(&self, _: &TenantName, path: &str, _: Access) -> Result<Location> {
        let (config, location) = address::resolve(path)?;
        self.0.lock().insert(location.store.clone(), config);
        Ok(location)
    }

    fn check_access(&self, _: &TenantName, _: &[Location], _: Access) -> Result<()> {
        Ok(())
    }

    fn store(&self, name: &str) -> Result<StoreViews> {
        self.0.lock().get(name).cloned().map(seen_alike).ok_or_else(|| unknown_store(name))
    }
}

/// A cache of the stores that routes have opened, so that requests share their connections.
#[derive(Default)]
pub struct OpenStores(Mutex<BTreeMap<String, (StoreConfig, Store)>>);

impl App {
    /// A store as the coordinator reaches it. It is opened again if the admin has changed its definition.
    pub fn open_store(&self, name: &str) -> Result<Store> {
        let config = self.places.store(name)?.coordinator;
        if let Some((_, store)) = self.open_stores.0.lock().get(name).filter(|(opened, _)| *opened == config)
        {
            return Ok(store.clone());
        }
        let store = self.journal.fence().into_iter().fold(Store::open(&config)?, Store::fenced);
        self.open_stores.0.lock().insert(name.into(), (config, store.clone()));
        Ok(store)
    }
}

/// The views of a store that the coordinator and workers reach in the same way.
fn seen_alike(config: StoreConfig) -> StoreViews {
    StoreViews { coordinator: config.clone(), workers: config }
}

fn unknown_store(name: &str) -> Box<Failure> {
    FailureKind::StoreRefused.because(format_args!("there is no store {name:?}"))
}

#[cfg(test)]
mod tests {
    use shufflebox_protocol::api::{Actor, Home, NewTenant, TenantSettings};

    use super::*;
    use crate::journal::Journal;
    use crate::store_key::StoreKeys;

    fn locate(path: &str, access: Access) -> Result<String, String> {
        let homes = tempfile::tempdir().unwrap();
        let registry = Registry::open(Journal::in_memory(), homes.path().into(), StoreKeys::temporary());
        let (registry, admin) = (futures::executor::block_on(registry).unwrap(), Actor::default());
        registry.set_store(&admin, "lake", StoreConfig::Folder { root: "/mnt/lake/".into() }).unwrap();
        let grant = |folder: &str, access| Grant { store: "lake".into(), folder: folder.into(), access };
        let settings = TenantSettings {
            home: Some(Home { store: "lake".into(), folder: "/homes/ann/".into() }),
            grants: vec![grant("logs", Access::Read), grant("out", Access::Write)],
            ..Default::default()
        };
        let ann: TenantName = "ann".parse().unwrap();
        registry.add_tenant(&admin, NewTenant { name: ann.clone(), settings, expires: None }).unwrap();
        let located = TenantPaths(registry.into()).locate(&ann, path, access);
        located.map(|location| location.path).map_err(|failure| failure.message)
    }

    #[tokio::test]
    async fn paths_land_in_the_home_or_under_a_grant() {
        assert_eq!(locate("/a//b/", Access::Write).unwrap(), "homes/ann/a/b");
        assert_eq!(locate("", Access::Read).unwrap(), "homes/ann");
        assert_eq!(locate("file:///mnt/lake/logs/*.gz", Access::Read).unwrap(), "logs/*.gz");
        assert_eq!(locate("file:///mnt/lake/out", Access::Read).unwrap(), "out");
        assert_eq!(locate("file:///mnt/lake/out/x", Access::Write).unwrap(), "out/x");
    }

    #[tokio::test]
    async fn nothing_leads_out_of_them() {
        assert!(locate("../bob", Access::Read).is_err());
        assert!(locate("file:///mnt/lake/logs/a", Access::Write).unwrap_err().contains("no grant to write"));
        for rest in ["", "/", "/logs2", "/logs*", "/logs/../homes", "/{logs,homes}", "logs", "2/logs"] {
            assert!(locate(&format!("file:///mnt/lake{rest}"), Access::Read).is_err(), "{rest}");
        }
        assert!(!locate("s3://key:hunter2@bucket/a", Access::Read).unwrap_err().contains("hunter2"));
    }
}
