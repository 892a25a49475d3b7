//! Brings the registry's tables to their current layout, and stores' credentials under the current key.
//!
//! Layout 1, of journals up to version 2, had one unnamed token for each tenant, and credentials in the clear. The
//! database's files keep replaced and removed values, so the migration has the journal erase them. It is one atomic
//! write: after a crash it is done whole, or done again.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use shufflebox_protocol::api::{DEFAULT_TOKEN, TenantSettings};
use shufflebox_protocol::ids::Digest;

use super::stores::{STORES, StoredStore};
use super::tokens::TokenRecord;
use super::{TENANTS, TenantRecord};
use crate::journal::{Batch, Journal, Table};
use crate::store_key::StoreKeys;

/// Has no entry in layout 1.
const LAYOUT: Table<u32> = Table::new("registry-layout");
const LAYOUT_KEY: &str = "version";
const CURRENT_LAYOUT: u32 = 2;
const TENANTS_1: Table<TenantRecord1> = Table::new("tenants");

/// A tenant in layout 1.
#[derive(Deserialize)]
struct TenantRecord1 {
    created_at: DateTime<Utc>,
    token_hash: Option<Digest>,
    settings: TenantSettings,
}

/// Migrates an old layout and re-encrypts credentials if needed, and returns once the rewritten entries can be read.
pub async fn migrate(journal: &Journal, keys: &StoreKeys) -> anyhow::Result<()> {
    let (mut batch, is_old) = (Batch::default(), journal.get(LAYOUT, LAYOUT_KEY)?.is_none());
    let old_tenants = if is_old { journal.load(TENANTS_1)? } else { Vec::new() };
    // Only a new journal has no tenant, and it has nothing to erase.
    let mut must_erase = !old_tenants.is_empty();
    for (name, TenantRecord1 { created_at, token_hash, settings }) in old_tenants {
        let tokens = token_hash.map(|hash| (DEFAULT_TOKEN.into(), TokenRecord::of_unknown_age(hash)));
        batch.put(
            TENANTS,
            &name,
            &TenantRecord { created_at, tokens: tokens.into_iter().collect(), settings },
        );
    }
    for (name, store) in journal.load(STORES)? {
        if is_old || store.key().is_some_and(|key| key != keys.current_id()) {
            batch.put(STORES, &name, &StoredStore::new(&name, store.decrypt(&name, keys)?, keys));
            must_erase = true;
        }
    }
    batch.put(LAYOUT, LAYOUT_KEY, &CURRENT_LAYOUT);
    if must_erase {
        tracing::info!("rewriting the journal, with stores' credentials under the key {}", keys.current_id());
        journal.write_and_erase_history(batch);
        journal.synced().await?;
    } else if is_old {
        journal.write(batch);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use shufflebox_protocol::store::{S3Credentials, StoreConfig};

    use super::*;
    use crate::registry::Registry;
    use crate::store_key::GivenStoreKey;

    #[tokio::test]
    async fn the_keys_in_each_versions_journal_come_back_as_they_were_given() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/credentials");
        let key = GivenStoreKey::File(fixtures.join("journal-3/store.key"));
        let given = S3Credentials::Keys {
            access_key_id: "fixture-secret-id".into(),
            secret_access_key: "fixture-secret-key".into(),
            session_token: None,
        };
        for version in ["journal-2", "journal-3"] {
            let copy = tempfile::tempdir().unwrap();
            let journal = Journal::snapshot(&fixtures.join(version), copy.path()).unwrap();
            let keys = StoreKeys::find(copy.path(), Some(&key)).unwrap();
            let registry = Registry::open(journal.clone(), copy.path().join("homes"), keys).await.unwrap();
            let config = registry.store("lake").unwrap().config;
            assert!(
                matches!(config, Some(StoreConfig::S3 { credentials, .. }) if credentials == given),
                "{version}"
            );
            journal.close().await;
        }
    }
}
