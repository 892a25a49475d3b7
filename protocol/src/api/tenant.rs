//! Tenants, and the stores that they may use.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Policy;
use crate::ids::TenantName;
use crate::secret::Secret;
use crate::units::Size;

/// Whom a token stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub admin: bool,
    pub tenant: Tenant,
    /// What the tenant's home and components take. Measured only if it has a quota, and its home answers.
    pub stored_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub name: TenantName,
    pub created_at: DateTime<Utc>,
    /// False after a revocation.
    pub has_token: bool,
    pub settings: TenantSettings,
}

/// All that the admin decides about a tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantSettings {
    pub policy: Policy,
    /// For its home and its components together. By default there is no limit.
    pub max_stored_bytes: Option<Size>,
    /// The steady rate. A burst may be ten seconds' worth.
    pub max_requests_per_second: u32,
    /// By default, a folder on the coordinator's disk.
    pub home: Option<Home>,
    pub grants: Vec<Grant>,
}

impl Default for TenantSettings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            max_stored_bytes: None,
            max_requests_per_second: 1000,
            home: None,
            grants: Vec::new(),
        }
    }
}

/// A folder of a store, in which a tenant's paths without a scheme lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Home {
    pub store: String,
    pub folder: String,
}

/// Leave to use a folder of a store, by the store's URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub store: String,
    /// Whole segments: `logs` covers `logs/a`, but not `logs2`. Empty for the whole store.
    #[serde(default)]
    pub folder: String,
    pub access: Access,
}

/// Whoever may write may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    pub name: TenantName,
    #[serde(default)]
    pub settings: TenantSettings,
}

/// The only time that a token is shown: the coordinator keeps its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub tenant: TenantName,
    pub token: Secret,
}

/// A store, without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StoreInfo {
    pub name: String,
    /// How paths in it start, such as `s3://bucket`.
    pub url: String,
    pub endpoint: Option<String>,
}
