//! How the coordinator looks into a tenant's files.
//!
//! A parser can have flaws, and the coordinator holds every secret of the cluster. So it parses nothing itself, and is
//! given a [`FileParser`] that does so in a confined process.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use shufflebox_protocol::api::Preview;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::store::InputFile;
use shufflebox_storage::Stores;
use shufflebox_storage::input::PreviewPlan;

/// Some files of one input.
pub struct TenantFiles {
    /// Whose they are.
    pub tenant: TenantName,
    /// The stores that they lie in.
    pub stores: Stores,
    /// How they are read.
    pub plan: InputPlan,
    /// The files themselves.
    pub files: Vec<InputFile>,
}

/// Parses files on the coordinator's behalf.
pub trait FileParser: Send + Sync {
    /// Which of the columns that the plan and its filter name are in any of the files.
    fn find_columns(&self, files: TenantFiles) -> BoxFuture<'static, Result<BTreeSet<String>>>;

    /// The columns and the first rows of some of a tenant's files.
    fn preview(
        &self,
        tenant: TenantName,
        stores: Stores,
        plan: PreviewPlan,
    ) -> BoxFuture<'static, Result<Preview>>;
}
