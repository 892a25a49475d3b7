//! Lets a coordinator look into tenants' files by way of their runners, so that no parser runs beside its secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use shufflebox_coordinator::{FileParser, TenantFiles};
use shufflebox_protocol::failure::Result;
use shufflebox_worker::Runners;

/// A coordinator's parser of files, which is a confined process for each tenant.
pub struct InRunners(pub Arc<Runners>);

impl FileParser for InRunners {
    fn find_columns(&self, files: TenantFiles) -> BoxFuture<'static, Result<BTreeSet<String>>> {
        let TenantFiles { tenant, stores, plan, files } = files;
        Box::pin(self.0.clone().find_columns(tenant, stores, plan, files))
    }
}
