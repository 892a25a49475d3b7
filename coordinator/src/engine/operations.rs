//! The steps of a job that the coordinator takes itself: planning, publishing and cleaning up.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::plan::Split;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, StagedFile};
use shufflebox_storage::Stores;
use shufflebox_storage::listing::UserPath;
use shufflebox_storage::output::{FinishedRun, JobOutput, KeptResults, OutputFacts};
use shufflebox_storage::splits::BlockLocations;
use tokio::runtime::Handle;

use super::boundaries::boundaries;
use super::lookup::{self, basis};
use super::planning::{plan_job, revise};
use super::skipped_folders::skip_folders;
use super::stage_start::start_stage;
use super::{Engine, blocking};
use crate::scheduler::{Operation, Plan, Record, Submission};

const STORE_REQUESTS_AT_ONCE: usize = 16;

impl Engine {
    /// Carries out an operation, and gives the scheduler the outcome.
    pub(super) async fn run_operation(self, job: JobId, submission: Arc<Submission>, operation: Operation) {
        // Above all, nothing is published before the commit record is on disk.
        if self.0.journal.synced().await.is_ok() {
            // A panic becomes a failure, since a job whose operation never answered would hang.
            let outcome = AssertUnwindSafe(self.carry_out(job, submission, operation)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(FailureKind::Internal.because("the coordinator panicked on this job: see its log"))
            });
            self.step(|state, now| state.scheduler.operation_done(now, job, outcome));
        }
    }

    async fn carry_out(
        &self,
        job: JobId,
        submission: Arc<Submission>,
        operation: Operation,
    ) -> Result<Record> {
        let spec = &submission.spec;
        let output = || {
            let folder = UserPath { location: submission.output.clone(), shown: spec.output.clone() };
            self.job_output(&self.stores([submission.output.store.clone()])?, folder, job, spec)
        };
        match operation {
            Operation::Plan { description, sizes, earlier } => {
                // A grant may have gone while the job was being accepted.
                self.check_grants(&submission)?;
                let mut plan = Plan { sizes, ..plan_job(&submission, &description, &self.0.settings)? };
                if let Some(earlier) = &earlier {
                    plan = revise(earlier, plan)?;
                }
                if plan.stages.iter().any(|stage| !stage.filters.is_empty()) {
                    skip_folders(
                        &mut plan,
                        &submission,
                        &self.stores(submission.store_names())?,
                        &*self.0.parser,
                    )
                    .await?;
                }
                if !spec.plan_only && earlier.is_none() {
                    match submission.findings.first_submitted_at {
                        Some(at) => output()?.prepare_after_restore(spec.overwrite, at).await?,
                        None => output()?.prepare(spec.overwrite).await?,
                    }
                }
                Ok(Record::Planned(Arc::new(plan)))
            }
            Operation::StartStage { plan, stage, dependencies } => {
                // This is checked here and not during planning, since an output may take its columns from an input that
                // is inspected later.
                if spec.overwrite_partitions && !spec.output.is_empty() {
                    let facts = output_facts(&submission, &plan, Counters::default());
                    let has_input = submission.inputs.values().any(|files| !files.is_empty());
                    output()?.check_fit(&facts, plan.provisional == 0 && has_input).await?;
                }
                let mut earlier = BTreeMap::new();
                for (index, files) in dependencies {
                    let files =
                        if files.is_empty() { Vec::new() } else { as_input(&output()?, files).await? };
                    earlier.insert(index, files);
                }
                let (settings, _turn) = (self.0.settings.clone(), self.0.splitting.acquire().await);
                let engine = self.clone();
                let locate = move |splits: &[Split]| Handle::current().block_on(engine.locate_blocks(splits));
                let start =
                    blocking(move || start_stage(&submission, &plan, stage, &earlier, &settings, locate));
                start.await.map(Record::StageStarted)
            }
            Operation::RemoveStageOutput { stages, files } => {
                output()?.remove(&files).await.map(|()| Record::StageOutputRemoved(stages))
            }
            Operation::ChooseBoundaries { samples, reducers } => {
                Ok(Record::BoundariesChosen(Arc::new(blocking(move || boundaries(&samples, reducers)).await)))
            }
            Operation::LookUp { plan, stage, splits, boundaries, earlier, start_time } => {
                let kept = match submission.output_folder() {
                    Some(_) => output()?.kept_results().await?,
                    None => KeptResults::default(),
                };
                let request =
                    lookup::Request { submission, plan, stage, splits, boundaries, earlier, start_time };
                Ok(Record::LookedUp(Arc::new(blocking(move || request.look_up(&kept)).await)))
            }
            Operation::CleanUp if spec.plan_only => Ok(Record::CleanedUp),
            _ if spec.plan_only => Ok(Record::Finished),
            Operation::Publish { plan, files, counters, tasks } => {
                let facts = output_facts(&submission, &plan, *counters);
                if spec.incremental {
                    output()?
                        .publish_and_keep(FinishedRun { basis: basis(&submission, &plan), tasks }, facts)
                        .await?;
                } else {
                    output()?.publish(files, facts).await?;
                }
                Ok(Record::Finished)
            }
            Operation::KeepAndDiscard { plan, tasks } => {
                let (output, run) = (output()?, FinishedRun { basis: basis(&submission, &plan), tasks });
                let kept = output.keep_unfinished(run).await;
                output.discard().await.and(kept).map(|()| Record::Finished)
            }
            Operation::DiscardOutput(files) => {
                let output = output()?;
                output.remove(&files).await?;
                output.release().await.map(|()| Record::Finished)
            }
            Operation::Discard => output()?.discard().await.map(|()| Record::Finished),
            Operation::CleanUp => output()?.discard().await.map(|()| Record::CleanedUp),
        }
    }

    async fn locate_blocks(&self, splits: &[Split]) -> BlockLocations {
        // Only `shufflebox run` does not resume jobs. Its workers are all on one host, so locality does not matter.
        if !self.0.settings.resumes_jobs {
            return BlockLocations::default();
        }
        BlockLocations::find(splits, |store| Some(self.0.places.store(store).ok()?.coordinator)).await
    }

    /// Opens stores as the coordinator reaches them.
    pub(super) fn stores(&self, names: impl IntoIterator<Item = String>) -> Result<Stores> {
        let configs =
            names.into_iter().map(|name| Ok((name.clone(), self.0.places.store(&name)?.coordinator)));
        let stores = Stores::open(&configs.collect::<Result<_>>()?)?;
        Ok(self.0.journal.fence().into_iter().fold(stores, |stores, lease| stores.fenced(lease)))
    }

    /// The job's output folder, through which its files are staged, published and removed.
    pub(super) fn job_output(
        &self,
        stores: &Stores,
        folder: UserPath,
        job: JobId,
        spec: &JobSpec,
    ) -> Result<JobOutput> {
        let output = JobOutput::new(stores, folder, job)?.resumable(self.0.settings.resumes_jobs);
        Ok(output.by_partition(spec.overwrite_partitions).incremental(spec.incremental))
    }
}

/// Turns a stage's staged output into input files for later stages.
async fn as_input(output: &JobOutput, files: Vec<StagedFile>) -> Result<Vec<InputFile>> {
    let inputs = stream::iter(files).map(|file| async move { output.stage_output(&file).await });
    inputs.buffered(STORE_REQUESTS_AT_ONCE).try_collect().await
}

/// What the manifest says of the output, beside its files.
fn output_facts(submission: &Submission, plan: &Plan, counters: Counters) -> OutputFacts {
    OutputFacts {
        format: Some(plan.output.format.clone()),
        columns: plan.graph().main_columns().into(),
        named_outputs: plan.output.named.clone(),
        depth_in_input: submission.findings.depth_in_input,
        incremental: submission.spec.incremental,
        counters,
    }
}
