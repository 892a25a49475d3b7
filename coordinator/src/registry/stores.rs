//! Stores, and how the journal keeps them: a definition that may hold a secret is encrypted whole.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::{Actor, AuditAction, StoreInfo};
use shufflebox_protocol::store::{S3Credentials, StoreConfig};

use super::audit::Change;
use super::{Registry, TenantRecord, checks};
use crate::error::{ApiError, Result};
use crate::journal::{Batch, Journal, JournalError, Table};
use crate::store_key::{Encrypted, KeyId, StoreKeys};

pub(super) const STORES: Table<StoredStore> = Table::new("stores");

/// A store as the coordinator uses it.
#[derive(Clone)]
pub struct StoreRecord {
    /// The prefix of the URLs by which tenants name its files, such as `s3://lake`.
    pub url: String,
    /// How to reach it. None after a restore without its credentials, until it is added again.
    pub config: Option<StoreConfig>,
}

impl StoreRecord {
    fn to_api(&self, name: &str) -> StoreInfo {
        let (endpoint, credentials) = match &self.config {
            Some(StoreConfig::S3 { endpoint, credentials, .. }) => (endpoint.clone(), kind_of(credentials)),
            Some(_) => (None, "none".into()),
            None => (None, "lost".into()),
        };
        StoreInfo { name: name.into(), url: self.url.clone(), endpoint, credentials }
    }

    /// The store for the audit log.
    fn describe(&self) -> String {
        let StoreInfo { url, endpoint, credentials, .. } = self.to_api("");
        let at = endpoint.map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        format!("{url}{at}, credentials: {credentials}")
    }
}

fn kind_of(credentials: &S3Credentials) -> String {
    match credentials {
        S3Credentials::Keys { session_token: None, .. } => "keys".into(),
        S3Credentials::Keys { .. } => "temporary keys".into(),
        S3Credentials::Profile(name) => format!("profile {name}"),
        S3Credentials::Anonymous => "none".into(),
        S3Credentials::InstanceRole => "instance role".into(),
    }
}

/// Hadoop's settings are free text, so any of them may be a password.
fn may_hold_secret(config: &StoreConfig) -> bool {
    match config {
        StoreConfig::S3 { credentials, .. } => matches!(credentials, S3Credentials::Keys { .. }),
        StoreConfig::Hdfs { settings, .. } => !settings.is_empty(),
        StoreConfig::Caller | StoreConfig::Folder { .. } | StoreConfig::Served => false,
    }
}

/// A store as the journal keeps it, under the name that the admin gave it. It has its definition in at most one form.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredStore {
    url: String,
    config: Option<StoreConfig>,
    /// The definition in MessagePack, with the store's name as its context.
    #[serde(default)]
    encrypted: Option<Encrypted>,
}

impl StoredStore {
    pub fn new(name: &str, StoreRecord { url, mut config }: StoreRecord, keys: &StoreKeys) -> Self {
        let encrypted = config.take_if(|config| may_hold_secret(config)).map(|config| {
            keys.encrypt(name, rmp_serde::to_vec_named(&config).expect("a definition is plain data"))
        });
        Self { url, config, encrypted }
    }

    pub fn decrypt(self, name: &str, keys: &StoreKeys) -> anyhow::Result<StoreRecord> {
        let decrypt = |encrypted| {
            let config = keys.decrypt(name, encrypted).and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
            config.with_context(|| format!("the journal's entry for the store {name} has been altered"))
        };
        Ok(StoreRecord { url: self.url, config: self.encrypted.map(decrypt).transpose()?.or(self.config) })
    }

    /// The key that it is encrypted with, if it is.
    pub fn key(&self) -> Option<&KeyId> {
        self.encrypted.as_ref().map(|encrypted| &encrypted.key)
    }
}

/// What a journal or a backup holds of stores' credentials. No key is needed to find that out.
#[derive(Default)]
pub struct StoredCredentials {
    /// The ids of the store keys that they are encrypted with.
    pub keys: BTreeSet<String>,
    /// Whether some are not encrypted, because no coordinator has migrated the journal yet.
    pub some_are_plain: bool,
    /// The name and URL of each store that has some.
    stores: Vec<(String, String)>,
}

impl StoredCredentials {
    pub(crate) fn of(journal: &Journal) -> Result<Self, JournalError> {
        let mut all = Self::default();
        journal.load(STORES)?.into_iter().for_each(|(name, store)| all.add(name, store));
        Ok(all)
    }

    /// Takes in one entry of a backup, whatever its table.
    pub(crate) fn note(&mut self, full_key: &str, value: &[u8]) -> Result<(), JournalError> {
        if let Some((name, store)) = STORES.decode_entry(full_key, value)? {
            self.add(name.into(), store);
        }
        Ok(())
    }

    fn add(&mut self, name: String, store: StoredStore) {
        let is_plain = store.config.as_ref().is_some_and(may_hold_secret);
        self.some_are_plain |= is_plain;
        self.keys.extend(store.key().cloned());
        if is_plain || store.key().is_some() {
            self.stores.push((name, store.url));
        }
    }

    /// The names of the stores that have credentials.
    pub fn store_names(&self) -> Vec<&str> {
        self.stores.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Adds writes that leave those stores with only their names and URLs, which grants and homes refer to.
    pub(crate) fn drop_all(&self, batch: &mut Batch) {
        for (name, url) in &self.stores {
            batch.put(STORES, name, &StoredStore { url: url.clone(), config: None, encrypted: None });
        }
    }
}

impl Registry {
    pub fn store(&self, name: &str) -> Option<StoreRecord> {
        self.records.read().stores.get(name).cloned()
    }

    /// All stores in name order, without their credentials.
    pub fn stores(&self) -> Vec<StoreInfo> {
        self.records.read().stores.iter().map(|(name, record)| record.to_api(name)).collect()
    }

    /// Adds a store, or replaces the one with this name.
    pub fn set_store(&self, actor: &Actor, name: &str, config: StoreConfig) -> Result<StoreInfo> {
        let record = checks::check_store(name, config)?;
        let (mut records, mut change) = (self.records.write(), Change::by(actor));
        change.batch.put(STORES, name, &StoredStore::new(name, record.clone(), &self.keys));
        match records.stores.insert(name.into(), record.clone()) {
            None => change.of_store(AuditAction::StoreAdded, name, record.describe()),
            Some(old) => {
                let detail = format!("{} (was {})", record.describe(), old.describe());
                change.of_store(AuditAction::StoreReplaced, name, detail);
            }
        }
        self.commit(&mut records, change);
        Ok(record.to_api(name))
    }

    /// Removes a store, unless a tenant has a grant or its home in it.
    pub fn remove_store(&self, actor: &Actor, name: &str) -> Result<()> {
        let (mut records, mut change) = (self.records.write(), Change::by(actor));
        let uses_it =
            |record: &TenantRecord| checks::store_folders(&record.settings).any(|(store, _)| store == name);
        if let Some((tenant, _)) = records.tenants.iter().find(|(_, record)| uses_it(record)) {
            return Err(ApiError::conflict(format_args!(
                "the tenant {tenant} has a grant or its home in {name}"
            )));
        }
        let old =
            records.stores.remove(name).ok_or_else(|| ApiError::missing(format_args!("store {name:?}")))?;
        change.batch.remove(STORES, name);
        change.of_store(AuditAction::StoreRemoved, name, old.describe());
        self.commit(&mut records, change);
        Ok(())
    }
}
