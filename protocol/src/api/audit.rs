//! The audit log, which records each change to tenants, tokens, grants and stores.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::TenantName;

/// One change that an admin made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditRecord {
    /// Its place in the log. The first is 1, and none is skipped.
    pub number: u64,
    /// When the change was made.
    pub at: DateTime<Utc>,
    /// Who made it.
    pub actor: Actor,
    /// The kind of change.
    pub action: AuditAction,
    /// The tenant that it concerns, if any.
    pub tenant: Option<TenantName>,
    /// The store that it concerns, if any.
    pub store: Option<String>,
    /// What changed, for people to read. It never holds a token or a credential.
    pub detail: String,
}

/// The sender of an admin's request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Actor {
    /// The name of the request's token. The coordinator's own admin token is called `admin.token`.
    pub token: String,
    /// The IP address that it came from, which behind a proxy is the proxy's.
    pub address: String,
    /// The end of its `X-Forwarded-For` header. Only the part that a trusted proxy added can be believed.
    pub forwarded_for: Option<String>,
}

/// The kinds of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditAction {
    /// A tenant was added.
    TenantAdded,
    /// A tenant's share, quotas or home changed.
    TenantChanged,
    /// A tenant was removed.
    TenantRemoved,
    /// A token was issued.
    TokenIssued,
    /// A token was revoked, or replaced.
    TokenRevoked,
    /// A tenant got a grant.
    GrantAdded,
    /// A tenant lost a grant.
    GrantRemoved,
    /// A store was added.
    StoreAdded,
    /// A store's definition or credentials were replaced.
    StoreReplaced,
    /// A store was removed.
    StoreRemoved,
}
