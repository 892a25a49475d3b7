//! Whether a coordinator leads or stands by, which decides how it answers every request.

use std::sync::Arc;

use anyhow::anyhow;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture, Shared};
use parking_lot::RwLock;
use shufflebox_protocol::api::{LEADER_HEADER, NO_LEADER};
use shufflebox_protocol::server::Server;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use url::Url;

use crate::App;
use crate::error::ApiError;
use crate::http;
use crate::journal::JournalError;

/// A coordinator's role, which its clones share. It starts as a standby that knows of no leader.
#[derive(Clone, Default)]
pub struct Role {
    current: Arc<RwLock<Current>>,
    /// Cancelled when the coordinator is told to stop.
    stopping: CancellationToken,
    /// Cancelled when its server has answered the last request.
    drained: CancellationToken,
}

/// The role at one moment.
#[derive(Clone)]
enum Current {
    /// It points clients to the leader, if there is one.
    Standby(Option<Url>),
    Leader {
        app: Arc<App>,
        routes: Router,
        ended: CancellationToken,
    },
}

impl Default for Current {
    fn default() -> Self {
        Self::Standby(None)
    }
}

impl Role {
    /// The routes for the coordinator's server, which follow the role.
    pub fn routes(&self) -> Router {
        Router::new().fallback(answer).with_state(self.clone())
    }

    pub fn stand_by(&self, leader: Option<Url>) {
        let mut current = self.current.write();
        if let Some(url) = &leader
            && !matches!(&*current, Current::Standby(Some(known)) if known == url)
        {
            tracing::info!("standing by, while {url} leads");
        }
        *current = Current::Standby(leader);
    }

    /// Serves `app` from this call on. The future ends when the coordinator has stopped, or the journal has failed.
    pub fn lead(&self, app: Arc<App>) -> impl Future<Output = Result<(), JournalError>> + use<> {
        let (role, ended) = (self.clone(), CancellationToken::new());
        let routes = http::router(app.clone());
        *self.current.write() = Current::Leader { app: app.clone(), routes, ended: ended.clone() };
        async move {
            let failure = role.unless_stopping(app.journal.failed()).await;
            if failure.is_none() {
                app.engine.stop().await;
                role.drained.cancelled().await;
            }
            role.stand_by(None);
            ended.cancel();
            // After a panic, the engine's state is not worth waiting for.
            if !matches!(failure, Some(JournalError::Panicked)) {
                app.engine.stop().await;
                app.journal.close().await;
            }
            failure.map_or(Ok(()), Err)
        }
    }

    /// The work's result, unless the coordinator is told to stop first.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(work).await
    }

    /// Ends the role. The journal stays open until the server has let the requests under way finish.
    pub async fn stop(&self, server: Option<Server>) {
        self.stopping.cancel();
        OptionFuture::from(server.map(Server::stop)).await;
        self.drained.cancel();
    }
}

/// The background task that leads or stands by. Its error is kept as text, so that several callers can await it.
pub struct RoleTask(Shared<BoxFuture<'static, Result<(), String>>>);

impl RoleTask {
    pub fn spawn(play: impl Future<Output = Result<(), impl Into<anyhow::Error>>> + Send + 'static) -> Self {
        let task = tokio::spawn(play.map(|outcome| outcome.map_err(Into::into)));
        let outcome = task.map(|joined| joined.unwrap_or_else(|panic| Err(panic.into())));
        Self(outcome.map(|outcome| outcome.map_err(|error| format!("{error:#}"))).boxed().shared())
    }

    /// Resolves only if the task fails. It must not be waited for once the role is told to stop.
    pub async fn failure(&self) -> anyhow::Error {
        anyhow!(self.0.clone().await.expect_err("only `stop` ends the role without an error"))
    }

    /// Waits for its end, after the role was told to stop.
    pub async fn join(self) {
        if let Err(error) = self.0.await {
            tracing::debug!("{error}");
        }
    }
}

async fn answer(State(role): State<Role>, request: Request) -> Response {
    let current = role.current.read().clone();
    match current {
        // A leader that wakes from a freeze may get a request before it learns that its term has ended.
        Current::Leader { app, routes, ended } if app.journal.check_leads().is_ok() => {
            let only_reads = request.method().is_safe();
            let mut response = match ended.run_until_cancelled(routes.oneshot(request)).await {
                Some(response) => response.into_response(),
                None => http::with_common_headers(ApiError::from(JournalError::Deposed).into_response()),
            };
            // The header tells the client that it is safe to ask the next leader.
            if only_reads && response.status().is_server_error() && app.journal.check_leads().is_err() {
                response.headers_mut().insert(LEADER_HEADER, HeaderValue::from_static(NO_LEADER));
            }
            response
        }
        Current::Leader { .. } => http::answer_as_standby(request, None),
        Current::Standby(leader) => http::answer_as_standby(request, leader.as_ref()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::LocalCoordinator;
    use crate::engine::tests::{NoFiles, cause_panic};

    #[tokio::test]
    async fn a_panic_in_the_engine_ends_the_coordinator() {
        for in_timer in [true, false] {
            let data_dir = tempfile::tempdir().unwrap();
            let start = LocalCoordinator::start(data_dir.path(), None, Arc::new(NoFiles));
            let coordinator = start.await.unwrap();
            assert!(coordinator.ended().now_or_never().is_none());
            cause_panic(coordinator.app.engine.clone(), in_timer);
            let error = tokio::time::timeout(Duration::from_secs(300), coordinator.ended()).await.unwrap();
            assert_eq!(error.to_string(), JournalError::Panicked.to_string());
        }
    }
}
