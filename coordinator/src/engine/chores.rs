//! The steps of a job that the coordinator takes itself: planning, publishing and cleaning up.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::plan::{PREVIOUS_STAGE, Split};
use shufflebox_protocol::store::{InputFile, StagedFile};
use shufflebox_storage::listing::Given;
use shufflebox_storage::output::JobOutput;
use shufflebox_storage::{Stores, splits};

use super::boundaries::boundaries;
use super::outline::outline;
use super::{Engine, blocking};
use crate::scheduler::{Chore, Outline, Record, Submission};

const STORE_REQUESTS_AT_ONCE: usize = 16;

impl Engine {
    pub(super) async fn do_chore(self, job: JobId, submission: Arc<Submission>, chore: Chore) {
        // Above all, nothing is published before the commit record is on disk.
        if self.0.journal.synced().await.is_ok() {
            // A job whose chore never answered would hang.
            let outcome = AssertUnwindSafe(self.chore(job, submission, chore)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(FailureKind::Internal.because("the coordinator panicked on this job: see its log"))
            });
            self.step(|state, now| state.scheduler.chore_done(now, job, outcome));
        }
    }

    async fn chore(&self, job: JobId, submission: Arc<Submission>, chore: Chore) -> Fallible<Record> {
        let spec = &submission.spec;
        let output = || {
            let folder = Given { location: submission.output.clone(), shown: spec.output.clone() };
            JobOutput::new(&self.stores([&*submission.output.store].into())?, folder, job)
        };
        match chore {
            Chore::Outline(description) => {
                let outline = outline(&submission, &description, &self.0.settings)?;
                if !spec.plan_only {
                    let read: Vec<_> = submission.files_read().map(|file| file.location.clone()).collect();
                    output()?.prepare(spec.overwrite, &read).await?;
                }
                Ok(Record::Outlined(Arc::new(outline)))
            }
            Chore::Split { outline, stage, handovers, spent } => {
                let handovers = hand_over(&output()?, handovers, &spent).await?;
                let limit = self.0.settings.max_splits as usize;
                blocking(move || split(&submission, &outline, stage, &handovers, limit)).await
            }
            Chore::Bound { samples, reducers } => {
                Ok(Record::Bounded(Arc::new(blocking(move || boundaries(&samples, reducers)).await)))
            }
            Chore::Sweep if spec.plan_only => Ok(Record::Swept),
            _ if spec.plan_only => Ok(Record::Finished),
            Chore::Publish { files, counters } => {
                output()?.publish(&files, &counters).await.map(|()| Record::Finished)
            }
            Chore::DiscardOnly(files) => {
                let output = output()?;
                output.remove(&files).await?;
                output.release().await.map(|()| Record::Finished)
            }
            Chore::Discard => output()?.discard().await.map(|()| Record::Finished),
            Chore::Sweep => output()?.discard().await.map(|()| Record::Swept),
        }
    }

    /// As the coordinator reaches them.
    pub(super) fn stores(&self, names: BTreeSet<&str>) -> Fallible<Stores> {
        let configs = names.into_iter().map(|name| Ok((name.into(), self.0.places.store(name)?.coordinator)));
        Stores::open(&configs.collect::<Fallible<_>>()?)
    }
}

async fn hand_over(
    output: &JobOutput,
    files: Vec<StagedFile>,
    spent: &[StagedFile],
) -> Fallible<Vec<InputFile>> {
    output.remove(spent).await?;
    let inputs = stream::iter(files).map(|file| async move { output.handover(&file).await });
    inputs.buffered(STORE_REQUESTS_AT_ONCE).try_collect().await
}

fn split(
    submission: &Submission,
    outline: &Outline,
    stage: usize,
    handovers: &[InputFile],
    limit: usize,
) -> Fallible<Record> {
    let plan = &outline.stages[stage];
    let own = plan.inputs.iter().map(|name| (&name[..], &submission.inputs[name][..]));
    let inputs = (stage > 0).then_some((PREVIOUS_STAGE, handovers)).into_iter().chain(own);
    let inputs: Vec<_> =
        inputs.map(|(name, files)| splits::Input { name, plan: &outline.inputs[name], files }).collect();
    let maps = splits::plan(&inputs, plan, &submission.spec, limit)?;
    let samples = if plan.partitioner == Partitioner::Range && plan.reducers > 1 {
        splits::sample(&inputs, plan.reducers, submission.spec.seed)
    } else {
        Vec::new()
    };
    let share = |splits: Vec<Split>| splits.into_iter().map(Arc::new).collect();
    Ok(Record::Split { samples: share(samples), maps: share(maps) })
}
