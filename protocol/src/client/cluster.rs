//! The routes about the cluster and its tenants. All but `account`, `own_token` and `usage` take the admin token.

use chrono::{DateTime, Utc};
use reqwest::Method;

use super::{Client, ClientError, WithMessage};
use crate::api::{
    Account, AuditRecord, Expiry, IssuedToken, NewTenant, NewToken, StoreInfo, Tenant, TenantSettings,
    TenantShare, TokenInfo, UsageRecord, WorkerStatus,
};
use crate::ids::TenantName;
use crate::store::StoreConfig;

impl Client {
    /// Whom the token stands for.
    pub async fn account(&self) -> Result<Account, ClientError> {
        self.fetch(self.v1(Method::GET, &["account"])).await
    }

    /// The name, rights and expiry of the token.
    pub async fn own_token(&self) -> Result<TokenInfo, ClientError> {
        self.fetch(self.v1(Method::GET, &["account", "token"])).await
    }

    /// The changes to tenants, tokens, grants and stores that were made at or after `since`, oldest first.
    pub async fn audit(
        &self,
        tenant: Option<&TenantName>,
        since: Option<DateTime<Utc>>,
    ) -> Result<Vec<AuditRecord>, ClientError> {
        let request =
            || self.v1(Method::GET, &["audit"]).query(&[("tenant", tenant)]).query(&[("since", since)]);
        self.fetch_pages(request, usize::MAX).await
    }

    /// The usage records of jobs that finished at or after `since`, oldest first. Only the admin sees other tenants'.
    pub async fn usage(
        &self,
        tenant: Option<&TenantName>,
        since: Option<DateTime<Utc>>,
    ) -> Result<Vec<UsageRecord>, ClientError> {
        let request =
            || self.v1(Method::GET, &["usage"]).query(&[("tenant", tenant)]).query(&[("since", since)]);
        self.fetch_pages(request, usize::MAX).await
    }

    /// The workers that have joined, in the order of their ids.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, ClientError> {
        self.fetch_pages(|| self.v1(Method::GET, &["workers"]), usize::MAX).await
    }

    /// What each tenant holds of the cluster, in name order.
    pub async fn shares(&self) -> Result<Vec<TenantShare>, ClientError> {
        self.fetch_pages(|| self.v1(Method::GET, &["shares"]), usize::MAX).await
    }

    /// All tenants, in name order.
    pub async fn tenants(&self) -> Result<Vec<Tenant>, ClientError> {
        self.fetch_pages(|| self.v1(Method::GET, &["tenants"]), usize::MAX).await
    }

    /// One tenant, with its settings.
    pub async fn tenant(&self, name: &TenantName) -> Result<Tenant, ClientError> {
        self.fetch(self.v1(Method::GET, &["tenants", name.as_str()])).await
    }

    /// Adds a tenant, and returns its token.
    pub async fn add_tenant(&self, tenant: &NewTenant) -> Result<IssuedToken, ClientError> {
        self.fetch(self.v1(Method::POST, &["tenants"]).message(tenant)).await
    }

    /// Replaces all of a tenant's settings.
    pub async fn change_tenant(
        &self,
        name: &TenantName,
        settings: &TenantSettings,
    ) -> Result<Tenant, ClientError> {
        self.fetch(self.v1(Method::PUT, &["tenants", name.as_str(), "settings"]).message(settings)).await
    }

    /// A tenant's tokens in name order, expired ones included.
    pub async fn tokens(&self, tenant: &TenantName) -> Result<Vec<TokenInfo>, ClientError> {
        self.fetch_pages(|| self.v1(Method::GET, &["tenants", tenant.as_str(), "tokens"]), usize::MAX).await
    }

    /// Gives a tenant one more token.
    pub async fn add_token(&self, tenant: &TenantName, token: &NewToken) -> Result<IssuedToken, ClientError> {
        self.fetch(self.v1(Method::POST, &["tenants", tenant.as_str(), "tokens"]).message(token)).await
    }

    /// Replaces a tenant's token `default`. The old one stops working at once.
    pub async fn rotate_token(
        &self,
        name: &TenantName,
        expires: Option<Expiry>,
    ) -> Result<IssuedToken, ClientError> {
        let request = self.v1(Method::POST, &["tenants", name.as_str(), "token"]);
        self.fetch(request.query(&[("expires", expires)])).await
    }

    /// Revokes one of a tenant's tokens.
    pub async fn revoke_token(&self, tenant: &TenantName, name: &str) -> Result<(), ClientError> {
        self.execute(self.v1(Method::DELETE, &["tenants", tenant.as_str(), "tokens", name])).await
    }

    /// Leaves a tenant with no token. Its jobs go on.
    pub async fn revoke_all_tokens(&self, name: &TenantName) -> Result<(), ClientError> {
        self.execute(self.v1(Method::DELETE, &["tenants", name.as_str(), "token"])).await
    }

    /// Removes a tenant with its components, and its home if that is on the coordinator. Refused while it has
    /// unfinished jobs.
    pub async fn remove_tenant(&self, name: &TenantName) -> Result<(), ClientError> {
        self.execute(self.v1(Method::DELETE, &["tenants", name.as_str()])).await
    }

    /// The stores that the admin has added, in name order.
    pub async fn stores(&self) -> Result<Vec<StoreInfo>, ClientError> {
        self.fetch_pages(|| self.v1(Method::GET, &["stores"]), usize::MAX).await
    }

    /// Adds a store, or replaces the one of that name.
    pub async fn set_store(&self, name: &str, config: &StoreConfig) -> Result<StoreInfo, ClientError> {
        self.fetch(self.v1(Method::PUT, &["stores", name]).message(config)).await
    }

    /// Forgets a store, and leaves its files. Refused while a tenant has a grant or a home in it.
    pub async fn remove_store(&self, name: &str) -> Result<(), ClientError> {
        self.execute(self.v1(Method::DELETE, &["stores", name])).await
    }
}
