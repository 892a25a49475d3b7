//! The routes about the cluster and its tenants. All but `account` and `usage` take the admin token.

use chrono::{DateTime, Utc};
use reqwest::Method;

use super::{Client, ClientError};
use crate::api::{
    Account, IssuedToken, NewTenant, StoreInfo, Tenant, TenantSettings, TenantShare, UsageRecord,
    WorkerStatus,
};
use crate::ids::TenantName;
use crate::secret::Secret;
use crate::store::StoreConfig;

impl Client {
    pub async fn account(&self) -> Result<Account, ClientError> {
        self.json(self.v1(Method::GET, &["account"])).await
    }

    /// The jobs that finished at or after `since`, in that order. Only the admin sees other tenants'.
    pub async fn usage(
        &self,
        tenant: Option<&TenantName>,
        since: Option<DateTime<Utc>>,
    ) -> Result<Vec<UsageRecord>, ClientError> {
        let request =
            || self.v1(Method::GET, &["usage"]).query(&[("tenant", tenant)]).query(&[("since", since)]);
        self.pages(request, usize::MAX).await
    }

    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, ClientError> {
        self.pages(|| self.v1(Method::GET, &["workers"]), usize::MAX).await
    }

    pub async fn shares(&self) -> Result<Vec<TenantShare>, ClientError> {
        self.pages(|| self.v1(Method::GET, &["shares"]), usize::MAX).await
    }

    pub async fn tenants(&self) -> Result<Vec<Tenant>, ClientError> {
        self.pages(|| self.v1(Method::GET, &["tenants"]), usize::MAX).await
    }

    pub async fn tenant(&self, name: &TenantName) -> Result<Tenant, ClientError> {
        self.json(self.v1(Method::GET, &["tenants", name.as_str()])).await
    }

    /// Gives the new tenant's token.
    pub async fn add_tenant(
        &self,
        name: &TenantName,
        settings: &TenantSettings,
    ) -> Result<Secret, ClientError> {
        let tenant = NewTenant { name: name.clone(), settings: settings.clone() };
        let request = self.v1(Method::POST, &["tenants"]).json(&tenant);
        self.json(request).await.map(|issued: IssuedToken| issued.token)
    }

    /// Replaces all of its settings.
    pub async fn change_tenant(
        &self,
        name: &TenantName,
        settings: &TenantSettings,
    ) -> Result<Tenant, ClientError> {
        self.json(self.v1(Method::PUT, &["tenants", name.as_str(), "settings"]).json(settings)).await
    }

    /// Gives a new token. The old one stops working at once.
    pub async fn rotate_token(&self, name: &TenantName) -> Result<Secret, ClientError> {
        let request = self.v1(Method::POST, &["tenants", name.as_str(), "token"]);
        self.json(request).await.map(|issued: IssuedToken| issued.token)
    }

    pub async fn revoke_token(&self, name: &TenantName) -> Result<(), ClientError> {
        self.done(self.v1(Method::DELETE, &["tenants", name.as_str(), "token"])).await
    }

    /// Deletes its components, and its home if that is on the coordinator. Refused while it has unfinished jobs.
    pub async fn remove_tenant(&self, name: &TenantName) -> Result<(), ClientError> {
        self.done(self.v1(Method::DELETE, &["tenants", name.as_str()])).await
    }

    pub async fn stores(&self) -> Result<Vec<StoreInfo>, ClientError> {
        self.pages(|| self.v1(Method::GET, &["stores"]), usize::MAX).await
    }

    /// Adds a store, or replaces the one of that name.
    pub async fn set_store(&self, name: &str, config: &StoreConfig) -> Result<StoreInfo, ClientError> {
        self.json(self.v1(Method::PUT, &["stores", name]).json(config)).await
    }

    /// Refused while a tenant has a grant or a home in it.
    pub async fn remove_store(&self, name: &str) -> Result<(), ClientError> {
        self.done(self.v1(Method::DELETE, &["stores", name])).await
    }
}
