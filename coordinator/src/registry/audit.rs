//! The audit log. A change and its records are one write to the journal, so neither exists without the other.

use std::ops::ControlFlow;

use chrono::Utc;
use serde_json::{Map, Value, json};
use shufflebox_protocol::api::{Actor, AuditAction, AuditRecord, Grant, TenantSettings};
use shufflebox_protocol::ids::TenantName;

use super::{Registry, RegistryState};
use crate::error::Result;
use crate::journal::{Batch, Journal, JournalError, Table};

/// The records, by [`record_key`]. They are kept for good.
const AUDIT: Table<AuditRecord> = Table::new("audit");
/// The number of the latest record.
const AUDIT_LENGTH: Table<u64> = Table::new("audit-length");
const LENGTH_KEY: &str = "records";

/// Keys sort as text, so the numbers have one width.
fn record_key(number: u64) -> String {
    format!("{number:020}")
}

pub(super) fn length(journal: &Journal) -> Result<u64, JournalError> {
    Ok(journal.get(AUDIT_LENGTH, LENGTH_KEY)?.unwrap_or(0))
}

/// A change that is being put together: its writes, and its records, which are numbered when it is committed.
pub(super) struct Change<'a> {
    actor: &'a Actor,
    pub batch: Batch,
    records: Vec<AuditRecord>,
}

impl<'a> Change<'a> {
    pub fn by(actor: &'a Actor) -> Self {
        Self { actor, batch: Batch::default(), records: Vec::new() }
    }

    pub fn of_tenant(&mut self, action: AuditAction, tenant: &TenantName, detail: String) {
        self.note(action, Some(tenant), None, detail);
    }

    pub fn of_store(&mut self, action: AuditAction, store: &str, detail: String) {
        self.note(action, None, Some(store), detail);
    }

    /// Records each grant that was removed or added between `old` and `new`.
    pub fn of_grants(&mut self, tenant: &TenantName, old: &[Grant], new: &[Grant]) {
        for (action, these, others) in
            [(AuditAction::GrantRemoved, old, new), (AuditAction::GrantAdded, new, old)]
        {
            for Grant { store, folder, access } in these.iter().filter(|grant| !others.contains(grant)) {
                let detail = format!("{} {store}/{folder}", json!(access).as_str().unwrap_or_default());
                self.note(action, Some(tenant), Some(store), detail);
            }
        }
    }

    fn note(
        &mut self,
        action: AuditAction,
        tenant: Option<&TenantName>,
        store: Option<&str>,
        detail: String,
    ) {
        let (actor, tenant, store) = (self.actor.clone(), tenant.cloned(), store.map(String::from));
        self.records.push(AuditRecord { number: 0, at: Utc::now(), actor, action, tenant, store, detail });
    }
}

/// The settings that differ, grants apart, as in `weight 3.0 (was 1.0)`. Empty if there are none.
pub(super) fn differences(old: &TenantSettings, new: &TenantSettings) -> String {
    let fields = |settings: &TenantSettings| -> Map<String, Value> {
        let objects = [json!(settings.policy), json!(settings)];
        let fields = objects.into_iter().flat_map(|object| object.as_object().cloned().unwrap_or_default());
        fields.filter(|(name, _)| name != "policy" && name != "grants").collect()
    };
    let old = fields(old);
    let changed = fields(new).into_iter().filter(|(name, value)| old[name] != *value);
    Vec::from_iter(changed.map(|(name, value)| format!("{name} {value} (was {})", old[&name]))).join(", ")
}

impl Registry {
    /// Queues a change for the journal. Its records also go to the process's log, which a restore does not roll back.
    pub(super) fn commit(&self, state: &mut RegistryState, Change { mut batch, records, .. }: Change) {
        for record in records {
            state.audit_length += 1;
            let record = AuditRecord { number: state.audit_length, ..record };
            batch.put(AUDIT, &record_key(record.number), &record).put(
                AUDIT_LENGTH,
                LENGTH_KEY,
                &record.number,
            );
            tracing::info!(record = %json!(record), "audit");
        }
        self.journal.write(batch);
    }

    /// Up to `limit` records, from the one after number `after`.
    pub fn audit_records(&self, after: u64, limit: usize) -> Result<Vec<AuditRecord>> {
        let mut records = Vec::new();
        self.journal.scan(AUDIT, &record_key(after.saturating_add(1)), |_, record| {
            records.push(record);
            if records.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(records)
    }
}
