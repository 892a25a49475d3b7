//! Work for a runner that belongs to no task: checking a job as it is built, and looking into files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use shufflebox_protocol::api::Preview;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::spec::{JobSpec, Limits};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;
use shufflebox_runner::message::{Checked, Order, Outcome};
use shufflebox_storage::Stores;
use shufflebox_storage::input::PreviewPlan;

use crate::compiler::{Compiler, Uploads};
use crate::runners::Runners;
use crate::session::{self, Session, wrong_outcome};
use crate::watchdog::Watchdog;

/// The memory for checking a job. As in any container, the guest may take half.
const CHECK_MEMORY: Size = Size::gib(2);

impl Runners {
    /// Calls a runtime's `check` export. If that returns an error, the error has its text.
    ///
    /// `offered` maps the guest's paths to files of this machine. It blocks, and needs no tokio runtime.
    pub fn check(
        &self,
        compiler: &Compiler,
        scratch: &Path,
        runtime: &[u8],
        offered: &BTreeMap<String, PathBuf>,
    ) -> anyhow::Result<Checked> {
        // `run` submits as the default tenant, so it will find the code that is compiled here in the cache.
        let (tenant, watchdog) = (TenantName::default(), Watchdog::new(Arc::default(), Limits::default()));
        let (mut session, digest) =
            (Session::new(self, &tenant, &watchdog, CHECK_MEMORY), Digest::of(runtime));
        let fetch = Box::new(|_| Ok(Bytes::copy_from_slice(runtime)));
        session.uploads = Some(Uploads { compiler, digests: vec![digest], fetch, scratch: scratch.into() });
        let mut handed = BTreeMap::new();
        for (name, path) in offered {
            let size = path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
            handed.insert(name.clone(), session.hand(Arc::new(path.clone()), size));
        }
        let checked = session.run(&Order::Check { runtime: digest, offered: handed }, |outcome, _| {
            let Outcome::Checked(checked) = outcome else { return Err(wrong_outcome()) };
            let mut used = checked.iter().flat_map(|checked| &checked.used);
            session::check(
                used.all(|name| offered.contains_key(name)),
                "used a file that it was not offered",
            )?;
            Ok(checked)
        })?;
        checked.map_err(anyhow::Error::msg)
    }

    /// Which of the columns that a plan and its filter name are in any of a tenant's files, by their headers or first rows.
    pub async fn find_columns(
        self: Arc<Self>,
        tenant: TenantName,
        stores: Stores,
        plan: InputPlan,
        files: Vec<InputFile>,
    ) -> Result<BTreeSet<String>> {
        let order = Order::FindColumns { filter: plan.filter.clone(), plan, files: files.clone() };
        let accept =
            |outcome| if let Outcome::FoundColumns(columns) = outcome { Some(columns) } else { None };
        self.look_into(tenant, stores, files, order, accept).await
    }

    /// The columns and the first rows of some of a tenant's files.
    pub async fn preview(
        self: Arc<Self>,
        tenant: TenantName,
        stores: Stores,
        plan: PreviewPlan,
    ) -> Result<Preview> {
        let accept = |outcome| match outcome {
            Outcome::Previewed(it) if it.rows.iter().all(|row| row.len() == it.columns.len()) => Some(it),
            _ => None,
        };
        self.look_into(tenant, stores, plan.files.clone(), Order::Preview(plan.into()), accept).await
    }

    /// Runs an order that reads these files and nothing else, with the memory of a usual container.
    async fn look_into<T: Send + 'static>(
        self: Arc<Self>,
        tenant: TenantName,
        stores: Stores,
        files: Vec<InputFile>,
        order: Order,
        accept: fn(Outcome) -> Option<T>,
    ) -> Result<T> {
        let watchdog = Watchdog::new(Arc::default(), Limits::default());
        let on_thread = watchdog.clone();
        let look = move || {
            let mut session = Session::new(&self, &tenant, &on_thread, JobSpec::default().memory);
            session.allow_inputs(&stores, &files);
            session.run(&order, |outcome, _| accept(outcome).ok_or_else(wrong_outcome))
        };
        watchdog.run(look).await.0
    }
}
