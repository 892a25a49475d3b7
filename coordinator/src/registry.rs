//! Tenants, their tokens' hashes, and stores: kept in memory, and written through to the journal.
//!
//! A change is durable once the journal has synced, so a route awaits that before it answers.

mod checks;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::{fs, io};

use anyhow::Context;
use chrono::{DateTime, Utc};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::{StoreInfo, Tenant, TenantSettings};
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::store::StoreConfig;

use crate::error::{ApiError, Result};
use crate::journal::{Journal, Table};

const TENANTS: Table<TenantRecord> = Table::new("tenants");
const STORES: Table<StoreRecord> = Table::new("stores");

/// A tenant as the journal stores it, under its name.
#[derive(Clone, Serialize, Deserialize)]
struct TenantRecord {
    created_at: DateTime<Utc>,
    /// None if the tenant has no token. A token has 256 random bits, so a plain hash protects it.
    token_hash: Option<Digest>,
    settings: TenantSettings,
}

impl TenantRecord {
    fn new(settings: TenantSettings) -> Self {
        Self { created_at: Utc::now(), token_hash: None, settings }
    }

    fn to_api(&self, name: &TenantName) -> Tenant {
        let Self { created_at, token_hash, settings } = self.clone();
        Tenant { name: name.clone(), created_at, has_token: token_hash.is_some(), settings }
    }
}

/// A store as the journal keeps it, with its credentials, under the name that the admin gave it.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreRecord {
    /// The prefix of the URLs by which tenants name its files, such as `s3://lake`.
    pub url: String,
    /// How to reach it.
    pub config: StoreConfig,
}

impl StoreRecord {
    fn to_api(&self, name: &str) -> StoreInfo {
        let endpoint =
            if let StoreConfig::S3 { endpoint, .. } = &self.config { endpoint.clone() } else { None };
        StoreInfo { name: name.into(), url: self.url.clone(), endpoint }
    }
}

/// The registry's content. `by_token_hash` has exactly the tenants that have a token.
#[derive(Default)]
struct RegistryState {
    tenants: BTreeMap<TenantName, TenantRecord>,
    by_token_hash: HashMap<Digest, TenantName>,
    stores: BTreeMap<String, StoreRecord>,
}

impl RegistryState {
    fn tenant(&self, name: &TenantName) -> Result<&TenantRecord> {
        self.tenants.get(name).ok_or_else(|| ApiError::missing(format_args!("tenant {name}")))
    }

    fn insert(&mut self, name: &TenantName, record: TenantRecord) {
        self.remove(name);
        self.by_token_hash.extend(record.token_hash.map(|hash| (hash, name.clone())));
        self.tenants.insert(name.clone(), record);
    }

    fn remove(&mut self, name: &TenantName) {
        if let Some(hash) = self.tenants.remove(name).and_then(|old| old.token_hash) {
            self.by_token_hash.remove(&hash);
        }
    }
}

/// The cluster's tenants and stores.
///
/// Each change is queued for the journal under the write lock, so the journal has changes in the same order.
pub struct Registry {
    journal: Journal,
    homes: PathBuf,
    records: RwLock<RegistryState>,
}

impl Registry {
    /// Loads the registry from the journal. A new cluster gets the tenant `default`.
    pub fn open(journal: Journal, homes: PathBuf) -> anyhow::Result<Self> {
        let mut records =
            RegistryState { stores: journal.load(STORES)?.into_iter().collect(), ..Default::default() };
        for (name, record) in journal.load(TENANTS)? {
            records.insert(&name.parse()?, record);
        }
        let is_new = records.tenants.is_empty();
        let registry = Self { journal, homes, records: records.into() };
        // A backup leaves the homes out.
        for Tenant { name, .. } in registry.tenants() {
            registry.make_home_folder(&name).with_context(|| format!("cannot make the home of {name}"))?;
        }
        if is_new {
            registry.add_tenant(&TenantName::default(), TenantSettings::default())?;
        }
        Ok(registry)
    }

    /// Where a tenant's home is, unless its settings put it in a store.
    pub fn home_folder(&self, tenant: &TenantName) -> PathBuf {
        self.homes.join(tenant.as_str())
    }

    fn make_home_folder(&self, tenant: &TenantName) -> io::Result<()> {
        fs::create_dir_all(self.home_folder(tenant))
    }

    pub fn tenant(&self, name: &TenantName) -> Result<Tenant> {
        self.records.read().tenant(name).map(|record| record.to_api(name))
    }

    /// All tenants, in name order.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.records.read().tenants.iter().map(|(name, record)| record.to_api(name)).collect()
    }

    /// Authenticates a tenant's token.
    pub fn tenant_with_token(&self, token: &Secret) -> Option<Tenant> {
        let records = self.records.read();
        let name = records.by_token_hash.get(&Digest::of(token.expose()))?;
        records.tenants.get(name).map(|record| record.to_api(name))
    }

    /// Adds a tenant with an empty home and no token.
    pub fn add_tenant(&self, name: &TenantName, settings: TenantSettings) -> Result<()> {
        let mut records = self.records.write();
        if records.tenants.contains_key(name) {
            return Err(ApiError::conflict(format_args!("there is a tenant {name} already")));
        }
        let settings = checks::check_settings(&records, name, settings)?;
        self.make_home_folder(name)?;
        self.save(&mut records, name, TenantRecord::new(settings));
        Ok(())
    }

    /// Replaces all of a tenant's settings.
    pub fn set_settings(&self, name: &TenantName, settings: TenantSettings) -> Result<()> {
        let mut records = self.records.write();
        let old = records.tenant(name)?.clone();
        let settings = checks::check_settings(&records, name, settings)?;
        self.save(&mut records, name, TenantRecord { settings, ..old });
        Ok(())
    }

    /// Replaces a tenant's token, or with none revokes it.
    pub fn set_token(&self, name: &TenantName, token: Option<&Secret>) -> Result<()> {
        let mut records = self.records.write();
        let token_hash = token.map(|token| Digest::of(token.expose()));
        let record = TenantRecord { token_hash, ..records.tenant(name)?.clone() };
        self.save(&mut records, name, record);
        Ok(())
    }

    /// Forgets a tenant and its token. Its files and jobs are the caller's to remove.
    pub fn remove_tenant(&self, name: &TenantName) {
        let mut records = self.records.write();
        self.journal.remove(TENANTS, name.as_str());
        records.remove(name);
    }

    fn save(&self, records: &mut RegistryState, name: &TenantName, record: TenantRecord) {
        self.journal.put(TENANTS, name.as_str(), &record);
        records.insert(name, record);
    }

    pub fn store(&self, name: &str) -> Option<StoreRecord> {
        self.records.read().stores.get(name).cloned()
    }

    /// All stores in name order, without their credentials.
    pub fn stores(&self) -> Vec<StoreInfo> {
        self.records.read().stores.iter().map(|(name, record)| record.to_api(name)).collect()
    }

    /// Adds a store, or replaces the one with this name.
    pub fn set_store(&self, name: &str, config: StoreConfig) -> Result<StoreInfo> {
        let record = checks::check_store(name, config)?;
        let (mut records, info) = (self.records.write(), record.to_api(name));
        self.journal.put(STORES, name, &record);
        records.stores.insert(name.into(), record);
        Ok(info)
    }

    /// Removes a store, unless a tenant has a grant or its home in it.
    pub fn remove_store(&self, name: &str) -> Result<()> {
        let mut records = self.records.write();
        let uses_it =
            |record: &TenantRecord| checks::store_folders(&record.settings).any(|(store, _)| store == name);
        if let Some((tenant, _)) = records.tenants.iter().find(|(_, record)| uses_it(record)) {
            return Err(ApiError::conflict(format_args!(
                "the tenant {tenant} has a grant or its home in {name}"
            )));
        }
        records.stores.remove(name).ok_or_else(|| ApiError::missing(format_args!("store {name:?}")))?;
        self.journal.remove(STORES, name);
        Ok(())
    }
}
