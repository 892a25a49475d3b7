//! Tenants, their tokens' hashes, and stores: kept in memory, and written through to the journal with an audit log.
//!
//! A change is durable once the journal has synced, so a route awaits that before it answers.

mod audit;
mod checks;
mod migration;
mod stores;
mod tokens;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::{fs, io};

use anyhow::Context;
use chrono::{DateTime, Utc};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::{Actor, AuditAction, IssuedToken, NewTenant, Tenant, TenantSettings};
use shufflebox_protocol::ids::{Digest, TenantName};

use self::audit::Change;
pub use self::stores::StoredCredentials;
use self::stores::{STORES, StoreRecord};
use self::tokens::TokenRecord;
use crate::error::{ApiError, Result};
use crate::journal::{Journal, Table};
use crate::store_key::{KeyId, StoreKeys};

const TENANTS: Table<TenantRecord> = Table::new("tenants");

/// A tenant as the journal stores it, under its name.
#[derive(Clone, Serialize, Deserialize)]
struct TenantRecord {
    created_at: DateTime<Utc>,
    tokens: BTreeMap<String, TokenRecord>,
    settings: TenantSettings,
}

impl TenantRecord {
    fn new(settings: TenantSettings) -> Self {
        Self { created_at: Utc::now(), tokens: BTreeMap::new(), settings }
    }

    fn to_api(&self, name: &TenantName) -> Tenant {
        let now = Utc::now();
        let has_token = self.tokens.values().any(|token| token.works_at(now));
        Tenant { name: name.clone(), created_at: self.created_at, has_token, settings: self.settings.clone() }
    }
}

/// The registry's content.
#[derive(Default)]
struct RegistryState {
    tenants: BTreeMap<TenantName, TenantRecord>,
    /// The tenant and the name of each token in `tenants`.
    by_token_hash: HashMap<Digest, (TenantName, String)>,
    stores: BTreeMap<String, StoreRecord>,
    /// The number of records in the audit log.
    audit_length: u64,
}

impl RegistryState {
    fn tenant(&self, name: &TenantName) -> Result<&TenantRecord> {
        self.tenants.get(name).ok_or_else(|| ApiError::missing(format_args!("tenant {name}")))
    }

    fn insert(&mut self, tenant: &TenantName, record: TenantRecord) {
        self.remove(tenant);
        let tokens = record.tokens.iter().map(|(name, token)| (token.hash, (tenant.clone(), name.clone())));
        self.by_token_hash.extend(tokens);
        self.tenants.insert(tenant.clone(), record);
    }

    fn remove(&mut self, tenant: &TenantName) {
        for token in self.tenants.remove(tenant).iter().flat_map(|old| old.tokens.values()) {
            self.by_token_hash.remove(&token.hash);
        }
    }
}

/// The cluster's tenants and stores.
///
/// Each change is queued for the journal under the write lock, so the journal has changes in the same order.
pub struct Registry {
    journal: Journal,
    homes: PathBuf,
    keys: StoreKeys,
    records: RwLock<RegistryState>,
}

impl Registry {
    /// Migrates the journal's tables if they are old, and loads them. A new cluster gets the tenant `default`.
    pub async fn open(journal: Journal, homes: PathBuf, keys: StoreKeys) -> anyhow::Result<Self> {
        migration::migrate(&journal, &keys).await.context("cannot migrate the journal")?;
        let mut records = RegistryState { audit_length: audit::length(&journal)?, ..Default::default() };
        for (name, store) in journal.load(STORES)? {
            records.stores.insert(name.clone(), store.decrypt(&name, &keys)?);
        }
        for (name, record) in journal.load(TENANTS)? {
            records.insert(&name.parse()?, record);
        }
        if records.tenants.is_empty() {
            let (name, record) = (TenantName::default(), TenantRecord::new(TenantSettings::default()));
            journal.put(TENANTS, name.as_str(), &record);
            records.insert(&name, record);
        }
        Ok(Self { journal, homes, keys, records: records.into() })
    }

    /// Makes the folders of those homes that have none.
    pub fn make_home_folders(&self) -> anyhow::Result<()> {
        self.tenants().into_iter().try_for_each(|Tenant { name, .. }| {
            self.make_home_folder(&name).with_context(|| format!("cannot make the home of {name}"))
        })
    }

    /// The id of the key that encrypts stores' credentials.
    pub fn store_key(&self) -> &KeyId {
        self.keys.current_id()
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

    /// Adds a tenant with an empty home and one token.
    pub fn add_tenant(
        &self,
        actor: &Actor,
        NewTenant { name, settings, expires }: NewTenant,
    ) -> Result<IssuedToken> {
        let (mut records, mut change) = (self.records.write(), Change::by(actor));
        if records.tenants.contains_key(&name) {
            return Err(ApiError::conflict(format_args!("there is a tenant {name} already")));
        }
        let mut record = TenantRecord::new(checks::check_settings(&records, &name, settings)?);
        let chosen = audit::differences(&TenantSettings::default(), &record.settings);
        change.of_tenant(AuditAction::TenantAdded, &name, chosen);
        change.of_grants(&name, &[], &record.settings.grants);
        let issued = record.issue(&name, tokens::default_token(expires), &mut change)?;
        self.make_home_folder(&name)?;
        self.save(&mut records, &name, record, change);
        Ok(issued)
    }

    /// Replaces all of a tenant's settings.
    pub fn set_settings(&self, actor: &Actor, name: &TenantName, settings: TenantSettings) -> Result<()> {
        self.change_tenant(actor, name, |records, record, change| {
            let settings = checks::check_settings(records, name, settings)?;
            let differences = audit::differences(&record.settings, &settings);
            if !differences.is_empty() {
                change.of_tenant(AuditAction::TenantChanged, name, differences);
            }
            change.of_grants(name, &record.settings.grants, &settings.grants);
            record.settings = settings;
            Ok(())
        })
    }

    /// Forgets a tenant with its tokens and grants. Its files and jobs are the caller's to remove.
    pub fn remove_tenant(&self, actor: &Actor, name: &TenantName) -> Result<()> {
        let (mut records, mut change) = (self.records.write(), Change::by(actor));
        change.of_grants(name, &records.tenant(name)?.settings.grants, &[]);
        change.of_tenant(AuditAction::TenantRemoved, name, String::new());
        change.batch.remove(TENANTS, name.as_str());
        records.remove(name);
        self.commit(&mut records, change);
        Ok(())
    }

    /// Lets `edit` change a copy of a tenant's record, and keeps that unless it fails.
    fn change_tenant<T>(
        &self,
        actor: &Actor,
        name: &TenantName,
        edit: impl FnOnce(&RegistryState, &mut TenantRecord, &mut Change) -> Result<T>,
    ) -> Result<T> {
        let (mut records, mut change) = (self.records.write(), Change::by(actor));
        let mut record = records.tenant(name)?.clone();
        let result = edit(&records, &mut record, &mut change)?;
        self.save(&mut records, name, record, change);
        Ok(result)
    }

    fn save(&self, records: &mut RegistryState, name: &TenantName, record: TenantRecord, mut change: Change) {
        change.batch.put(TENANTS, name.as_str(), &record);
        records.insert(name, record);
        self.commit(records, change);
    }
}
