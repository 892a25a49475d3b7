//! The coordinator of a `shufflebox run`, which serves the process that it is in.
//!
//! It has a cluster's routes, but its clients call them without a socket, and its one job's components stay in memory.
//! Sockets and copies of a large component would take longer than a small job does.

use std::path::Path;
use std::sync::Arc;

use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::client::{Client, SubmitRequest};
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::server::{Listener, Server};
use url::Url;

use crate::app::{App, Setup};
use crate::engine::JobRequest;
use crate::journal::Journal;
use crate::role::{Role, RoleTask};
use crate::tokens::OperatorTokens;
use crate::{Config, FileParser, Mode, submission};

/// A coordinator for one user's files, whose state ends with it.
pub struct LocalCoordinator {
    pub(crate) app: Arc<App>,
    role: Role,
    task: RoleTask,
    client: Client,
    /// Serves the web interface, if that was asked for.
    server: Option<Server>,
}

impl LocalCoordinator {
    /// Starts the coordinator. `data_dir` is created if a task logs something, and must be out of other users' reach.
    pub async fn start(
        data_dir: &Path,
        web: Option<Listener>,
        parser: Arc<dyn FileParser>,
    ) -> anyhow::Result<Self> {
        let setup = Setup {
            mode: Mode::Local,
            data_dir: data_dir.into(),
            config: Config::local(),
            tokens: OperatorTokens { admin: Secret::random(), join: Secret::random() },
            store_key: None,
            parser,
        };
        let (app, role) = (App::open(&setup, Journal::in_memory()).await?, Role::default());
        let task = RoleTask::spawn(role.lead(app.clone()));
        let client = Client::in_process(role.routes(), setup.tokens.admin)?;
        let server = web.map(|listener| listener.serve(role.routes())).transpose()?;
        Ok(Self { app, role, task, client, server })
    }

    /// A client with the admin's token.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A client with the workers' token.
    pub fn worker_client(&self) -> Client {
        self.client.with_token(self.app.tokens.join.clone())
    }

    /// A URL that signs a browser in as the admin. The token is in the fragment, which browsers send to nobody.
    pub fn sign_in_url(&self) -> Option<Url> {
        let mut url = self.server.as_ref()?.url().clone();
        url.set_fragment(Some(&format!("token={}", self.app.tokens.admin.expose())));
        Some(url)
    }

    /// Submits a job, as [`Client::submit`] does to a cluster.
    pub fn submit(&self, request: SubmitRequest) -> impl Future<Output = anyhow::Result<JobStatus>> + use<> {
        let app = self.app.clone();
        async move {
            let (mut spec, tenant, mut uploaded) = (request.spec.clone(), TenantName::default(), Vec::new());
            submission::check_texts(&spec)?;
            for (part, wasm) in request.uploads() {
                let wasm = wasm.clone();
                let (digest, wasm) = tokio::task::spawn_blocking(|| (Digest::of(&wasm), wasm)).await?;
                app.components.keep_in_memory(&tenant, digest, wasm);
                uploaded.push((part, digest));
            }
            let digests = submission::name_components(&mut spec, uploaded)?;
            submission::check_stored(&app, &tenant, &digests).await?;
            let request = JobRequest {
                tenant,
                spec,
                upload_name: submission::job_name(&request.file_name),
                idempotency_key: request.idempotency_key,
                writes_home: false,
                quota_left: None,
            };
            Ok(app.engine.submit(request).await?.status)
        }
    }

    /// Resolves only if it cannot go on, because its engine panicked. The caller must then end the process.
    pub async fn ended(&self) -> anyhow::Error {
        self.task.failure().await
    }

    /// Stops serving.
    pub async fn stop(self) {
        self.role.stop(self.server).await;
        self.task.join().await;
    }
}
