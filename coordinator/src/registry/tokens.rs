//! Tenants' tokens. Only their hashes are kept: a token has 256 random bits, so a plain hash protects it.

use chrono::{DateTime, Months, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::{
    Actor, AuditAction, DEFAULT_TOKEN, Expiry, IssuedToken, NewToken, Tenant, TokenInfo,
};
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::secret::Secret;

use super::audit::Change;
use super::{Registry, TenantRecord, checks};
use crate::error::{ApiError, Result};

/// A tenant's record is written whole, with all its tokens.
const MAX_TOKENS: usize = 1000;
const LONGEST_LIFE: Months = Months::new(1200);

/// A token as its tenant's record holds it, under its name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TokenRecord {
    pub hash: Digest,
    created_at: Option<DateTime<Utc>>,
    expires_at: Option<DateTime<Utc>>,
    read_only: bool,
    admin: bool,
}

impl TokenRecord {
    /// An ordinary token that never expires.
    pub fn of_unknown_age(hash: Digest) -> Self {
        Self { hash, created_at: None, expires_at: None, read_only: false, admin: false }
    }

    pub fn works_at(&self, now: DateTime<Utc>) -> bool {
        self.expires_at.is_none_or(|time| now < time)
    }

    fn to_api(&self, name: &str) -> TokenInfo {
        let Self { created_at, expires_at, read_only, admin, .. } = *self;
        TokenInfo { name: name.into(), created_at, expires_at, read_only, admin }
    }

    /// The token for the audit log.
    fn describe(&self, name: &str) -> String {
        let expiry = self
            .expires_at
            .map(|time| format!("expires {}", time.to_rfc3339_opts(SecondsFormat::Secs, true)));
        let facts = [
            Some(name),
            self.admin.then_some("admin"),
            self.read_only.then_some("read-only"),
            expiry.as_deref(),
        ];
        Vec::from_iter(facts.into_iter().flatten()).join(", ")
    }
}

/// The request for an ordinary token with the default name.
pub(super) fn default_token(expires: Option<Expiry>) -> NewToken {
    NewToken { name: DEFAULT_TOKEN.into(), expires, read_only: false, admin: false }
}

fn expiry_time(expiry: Expiry, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
    let time = match expiry {
        Expiry::After(span) => now + span.0,
        Expiry::At(time) => time,
    };
    if time <= now || time > now + LONGEST_LIFE {
        return Err(ApiError::invalid(format_args!(
            "a token's expiry must lie in the next 100 years, and {expiry} does not"
        )));
    }
    Ok(time)
}

impl TenantRecord {
    /// Makes a token, and notes that in `change`.
    pub(super) fn issue(
        &mut self,
        tenant: &TenantName,
        new: NewToken,
        change: &mut Change,
    ) -> Result<IssuedToken> {
        let NewToken { name, expires, read_only, admin } = new;
        checks::check_name("token", &name)?;
        if admin && *tenant != TenantName::default() {
            return Err(ApiError::invalid(
                "the admin acts as the tenant default, so only that can have an admin token",
            ));
        }
        if self.tokens.contains_key(&name) {
            return Err(ApiError::conflict(format_args!(
                "the tenant {tenant} has a token {name} already: revoke it, or choose another name"
            )));
        }
        if self.tokens.len() >= MAX_TOKENS {
            return Err(ApiError::conflict(format_args!(
                "a tenant may have {MAX_TOKENS} tokens: revoke some"
            )));
        }
        let (token, now) = (Secret::random(), Utc::now());
        let expires_at = expires.map(|expiry| expiry_time(expiry, now)).transpose()?;
        let record = TokenRecord {
            hash: Digest::of(token.expose()),
            created_at: Some(now),
            expires_at,
            read_only,
            admin,
        };
        change.of_tenant(AuditAction::TokenIssued, tenant, record.describe(&name));
        let info = record.to_api(&name);
        self.tokens.insert(name, record);
        Ok(IssuedToken { tenant: tenant.clone(), token, info })
    }

    /// Removes a token if it is there, and notes that in `change`.
    fn revoke(&mut self, tenant: &TenantName, name: &str, change: &mut Change) -> Option<TokenRecord> {
        let old = self.tokens.remove(name)?;
        change.of_tenant(AuditAction::TokenRevoked, tenant, old.describe(name));
        Some(old)
    }
}

impl Registry {
    /// Finds a token, whether or not it has expired, and its tenant.
    pub fn find_token(&self, token: &Secret) -> Option<(Tenant, TokenInfo)> {
        let records = self.records.read();
        let (tenant, name) = records.by_token_hash.get(&Digest::of(token.expose()))?;
        let record = records.tenants.get(tenant)?;
        Some((record.to_api(tenant), record.tokens.get(name)?.to_api(name)))
    }

    /// A tenant's tokens in name order, expired ones included.
    pub fn tokens(&self, tenant: &TenantName) -> Result<Vec<TokenInfo>> {
        Ok(self
            .records
            .read()
            .tenant(tenant)?
            .tokens
            .iter()
            .map(|(name, token)| token.to_api(name))
            .collect())
    }

    pub fn add_token(&self, actor: &Actor, tenant: &TenantName, new: NewToken) -> Result<IssuedToken> {
        self.change_tenant(actor, tenant, |_, record, change| record.issue(tenant, new, change))
    }

    /// Replaces the token with the default name by one with the same rights, or makes it.
    pub fn rotate_token(
        &self,
        actor: &Actor,
        tenant: &TenantName,
        expires: Option<Expiry>,
    ) -> Result<IssuedToken> {
        self.change_tenant(actor, tenant, |_, record, change| {
            let old = record.revoke(tenant, DEFAULT_TOKEN, change);
            let (read_only, admin) = old.map_or((false, false), |old| (old.read_only, old.admin));
            record.issue(tenant, NewToken { read_only, admin, ..default_token(expires) }, change)
        })
    }

    pub fn revoke_token(&self, actor: &Actor, tenant: &TenantName, name: &str) -> Result<()> {
        self.change_tenant(actor, tenant, |_, record, change| {
            let missing = || ApiError::missing(format_args!("token {name:?} of the tenant {tenant}"));
            record.revoke(tenant, name, change).map(drop).ok_or_else(missing)
        })
    }

    pub fn revoke_all_tokens(&self, actor: &Actor, tenant: &TenantName) -> Result<()> {
        self.change_tenant(actor, tenant, |_, record, change| {
            for name in Vec::from_iter(record.tokens.keys().cloned()) {
                record.revoke(tenant, &name, change);
            }
            Ok(())
        })
    }
}
