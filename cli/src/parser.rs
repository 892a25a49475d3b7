//! Lets a coordinator look into tenants' files by way of their runners, so that no parser runs beside its secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use shufflebox_coordinator::{FileParser, TenantFiles};
use shufflebox_protocol::api::Preview;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::TenantName;
use shufflebox_storage::Stores;
use shufflebox_storage::input::PreviewPlan;
use shufflebox_worker::Runners;

/// A coordinator's parser of files, which is a confined process for each tenant.
pub struct InRunners(pub Arc<Runners>);

impl FileParser for InRunners {
    fn find_columns(&self, files: TenantFiles) -> BoxFuture<'static, Result<BTreeSet<String>>> {
        let TenantFiles { tenant, stores, plan, files } = files;
        Box::pin(self.0.clone().find_columns(tenant, stores, plan, files))
    }

    fn preview(
        &self,
        tenant: TenantName,
        stores: Stores,
        plan: PreviewPlan,
    ) -> BoxFuture<'static, Result<Preview>> {
        Box::pin(self.0.clone().preview(tenant, stores, plan))
    }
}
