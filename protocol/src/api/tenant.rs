//! Tenants, and the stores that they may use.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Expiry, Policy};
use crate::ids::TenantName;
use crate::units::Size;

/// The caller's own account: whom its token stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// Whether the token is the admin's, which acts as the tenant `default`.
    pub admin: bool,
    /// The caller's tenant, with its quotas and grants.
    pub tenant: Tenant,
    /// The bytes that the tenant's home and components take. Null unless it has a quota and its home can be measured.
    pub stored_bytes: Option<u64>,
}

/// A user or a team, with its own tokens, home, jobs and share of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    /// Its unique name.
    pub name: TenantName,
    /// When the admin added it.
    pub created_at: DateTime<Utc>,
    /// Whether it has a working token. False once all have been revoked or have expired.
    pub has_token: bool,
    /// Its quotas, home and grants.
    pub settings: TenantSettings,
}

/// All that the admin decides about a tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantSettings {
    /// Its share of the cluster, and how many jobs it may have.
    pub policy: Policy,
    /// The quota for its home and components together. By default there is none.
    pub max_stored_bytes: Option<Size>,
    /// The steady rate of its API requests. A burst may be ten seconds' worth.
    pub max_requests_per_second: u32,
    /// Where its files are. By default, in a folder on the coordinator's disk.
    pub home: Option<Home>,
    /// The folders outside its home that it may use.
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

/// A tenant's home: the folder of a store that its plain paths are relative to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Home {
    /// The store's name.
    pub store: String,
    /// The folder's path in the store. No two homes may overlap.
    pub folder: String,
}

/// A tenant's permission to use a folder of a store, which it then names by the store's URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// The store's name.
    pub store: String,
    /// The folder, matched by whole segments: `logs` covers `logs/a`, but not `logs2`. Empty for the whole store.
    #[serde(default)]
    pub folder: String,
    /// What the tenant may do there.
    pub access: Access,
}

/// What a grant allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Listing and reading files.
    Read,
    /// Reading, and also writing, replacing and removing files.
    Write,
}

/// The request to add a tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTenant {
    /// A name that no tenant has.
    pub name: TenantName,
    /// The tenant's settings. Any that are left out have their defaults.
    #[serde(default)]
    pub settings: TenantSettings,
    /// When its first token stops working. By default, never.
    #[serde(default)]
    pub expires: Option<Expiry>,
}

/// A store that the admin has added, without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StoreInfo {
    /// The name by which homes and grants refer to it.
    pub name: String,
    /// How paths in it start, such as `s3://bucket`.
    pub url: String,
    /// The S3 server's URL, if one was given.
    pub endpoint: Option<String>,
    /// The kind of its credentials, for people to read, such as `keys` or `profile lake`.
    pub credentials: String,
}
