use std::collections::BTreeSet;

use futures::future::BoxFuture;
use shufflebox_protocol::api::Preview;
use shufflebox_storage::Stores;
use shufflebox_storage::input::PreviewPlan;

use super::*;
use crate::parser::TenantFiles;
use crate::places::CallerPaths;

/// The parser of a coordinator that gets no job.
pub struct NoFiles;

impl FileParser for NoFiles {
    fn find_columns(&self, _: TenantFiles) -> BoxFuture<'static, failure::Result<BTreeSet<String>>> {
        unreachable!()
    }

    fn preview(
        &self,
        _: TenantName,
        _: Stores,
        _: PreviewPlan,
    ) -> BoxFuture<'static, failure::Result<Preview>> {
        unreachable!()
    }
}

/// Has the engine panic in a timer, or else in a step.
pub fn cause_panic(engine: Engine, in_timer: bool) {
    if in_timer {
        engine.repeat(TICK, |_| async { panic!("on purpose") });
    } else {
        // As a request does, in a task that is not the engine's.
        tokio::spawn(async move { engine.step::<()>(|_, _| panic!("on purpose")) });
    }
}

#[tokio::test]
async fn a_panic_in_a_timer_or_in_a_step_halts_the_journal() {
    for in_timer in [true, false] {
        let (data_dir, journal) = (tempfile::tempdir().unwrap(), Journal::in_memory());
        let places = Arc::new(CallerPaths::default());
        let join_token = Secret::random();
        let engine = Engine::start(
            Default::default(),
            journal.clone(),
            data_dir.path(),
            places,
            Arc::new(NoFiles),
            [].into(),
            &join_token,
        );
        cause_panic(engine.await.unwrap(), in_timer);
        let ended = tokio::time::timeout(Duration::from_secs(300), journal.failed()).await;
        assert!(matches!(ended, Ok(JournalError::Panicked)));
    }
}
