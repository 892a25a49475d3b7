//! Accepting a job. Whatever can be known without running its code is checked here, and refused at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::api::{Access, JobStatus};
use shufflebox_protocol::failure::{self, FailureKind};
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::spec::{JobSpec, MAIN_INPUT};
use shufflebox_protocol::store::Location;
use shufflebox_protocol::units::Size;
use shufflebox_storage::listing::{self, UserPath, Writers};
use shufflebox_storage::output::Manifest;
use shufflebox_storage::{Stores, fs};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::planning::show_input;
use super::{Engine, Result, SchedulerConfig, State, blocking};
use crate::places;
use crate::scheduler::{Findings, Rejection, Submission};

/// The limit for each of the [`ListingQueues`]. A listing takes some 600 bytes a file until it is compressed.
const LISTINGS_AT_ONCE: usize = 2;

/// A job that a tenant asks for.
pub struct JobRequest {
    /// Whose job it will be.
    pub tenant: TenantName,
    /// What to run, within the operator's ceilings.
    pub spec: JobSpec,
    /// The name of the uploaded file.
    pub upload_name: Option<String>,
    /// The key under which a repeat of this request finds the same job.
    pub idempotency_key: Option<String>,
    /// Whether the output lies in the tenant's home.
    pub writes_home: bool,
    /// What is left of the tenant's storage quota, if the output counts towards one.
    pub quota_left: Option<Size>,
}

/// The answer to a submission.
pub struct Accepted {
    /// The status of the new job, or of the one that the submission attached to.
    pub status: JobStatus,
    /// Whether its idempotency key named a job that was there already.
    pub attached: bool,
}

/// Lets only a few submissions list their inputs at once. They queue by tenant and stores, so that a store which hangs
/// holds up nobody who does not use it.
#[derive(Default)]
pub(super) struct ListingQueues(Mutex<HashMap<ListingQueueKey, Arc<Semaphore>>>);

type ListingQueueKey = (TenantName, BTreeSet<String>);

impl ListingQueues {
    async fn turn(&self, key: ListingQueueKey) -> OwnedSemaphorePermit {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            queues.entry(key).or_insert_with(|| Semaphore::new(LISTINGS_AT_ONCE).into()).clone()
        };
        queue.acquire_owned().await.expect("a queue is never closed")
    }
}

/// Where a spec's paths lead.
struct Paths {
    /// None for a job that is only planned, and was given no output.
    output: Option<UserPath>,
    inputs: BTreeMap<String, Vec<UserPath>>,
    side_files: BTreeMap<String, UserPath>,
}

impl Paths {
    fn read(&self) -> impl Iterator<Item = &Location> {
        self.inputs.values().flatten().chain(self.side_files.values()).map(|given| &given.location)
    }
}

impl Engine {
    /// Accepts a job, or attaches to the one with its idempotency key. Once this has returned, the job survives a
    /// crash.
    pub async fn submit(&self, mut request: JobRequest) -> Result<Accepted> {
        check(&request.spec, &self.0.settings)?;
        // A plan writes nothing, so it must not stand in for the job.
        request.idempotency_key.take_if(|_| request.spec.plan_only);
        let job_with_key = |state: &State| {
            Some(state.job_index.with_key(&request.tenant, request.idempotency_key.as_ref()?)?.id)
        };
        let id = JobId::random();
        loop {
            let earlier = self.step(|state, _| job_with_key(state));
            if let Some(earlier) = earlier
                && self.attaches_to(earlier, &request.spec).await?
            {
                return Ok(Accepted { status: self.status(earlier).await?, attached: true });
            }
            let submission = self.examine(id, &request).await;
            // The same request may have been accepted meanwhile, and be the very cause of a refusal.
            let accepted = self.step(|state, now| {
                (job_with_key(state) == earlier)
                    .then(|| Result::Ok(state.scheduler.submit(now, id, submission?)?))
            });
            if accepted.transpose()?.is_some() {
                return Ok(Accepted { status: self.status(id).await?, attached: false });
            }
        }
    }

    /// Tells the tenant's unfinished jobs what is left of its quota, or that it has none.
    pub fn set_quota_left(&self, tenant: &TenantName, left: Option<Size>) {
        self.step(|state, now| state.scheduler.set_quota_left(now, tenant, left));
    }

    /// Whether the tenant has a job that has not finished.
    pub fn has_unfinished_job(&self, tenant: &TenantName) -> bool {
        self.0.state.lock().scheduler.unfinished_jobs().any(|job| job.tenant() == tenant)
    }

    /// One of the tenant's jobs that is publishing its output, if any is.
    pub fn publishing_job(&self, tenant: &TenantName) -> Option<JobId> {
        let state = self.0.state.lock();
        state
            .scheduler
            .unfinished_jobs()
            .find(|job| job.tenant() == tenant && job.is_publishing())
            .map(|job| job.id)
    }

    /// Looks at the job's inputs and its output folder.
    async fn examine(&self, id: JobId, request: &JobRequest) -> Result<Submission> {
        let JobRequest { tenant, spec, .. } = request;
        let paths = self.locate(tenant, spec)?;
        let output_folder = paths.output.as_ref().map(|output| &output.location);
        if output_folder.is_some_and(|folder| self.0.state.lock().scheduler.is_claimed(folder, spec)) {
            return Err(Rejection::OutputClaimed(spec.output.clone()).into());
        }
        let store_names: BTreeSet<_> = paths.read().chain(output_folder).map(|at| at.store.clone()).collect();
        let stores = self.stores(store_names.clone())?;
        let _turn = self.0.listing_queues.turn((tenant.clone(), store_names)).await;

        let output =
            paths.output.clone().map(|folder| self.job_output(&stores, folder, id, spec)).transpose()?;
        // With `--overwrite-partitions` jobs share the folder, so it is recovered during planning, where waiting for
        // its lock holds up no request.
        if let Some(output) = output.as_ref().filter(|_| !spec.plan_only && !spec.overwrite_partitions) {
            output.recover().await?;
        }
        let mut submission = self.list(request, &paths, &stores).await?;
        if spec.require_input && submission.inputs.values().all(|files| files.is_empty()) {
            return Err(FailureKind::Input
                .because("there are no input files, and --require-input is set")
                .into());
        }
        if let Some(output) = output
            && let Some(replaced) = output.check(spec.overwrite).await?
        {
            check_overwrite(&submission, &replaced)?;
            // Anyone can write a manifest, so its sizes are not taken on trust. Which partitions a job replaces is not
            // known yet, so the quota that they free counts only from the next measurement.
            if request.writes_home && !spec.overwrite_partitions {
                let Location { store, path } = &submission.output;
                submission.findings.replaced_bytes = fs::lasting_usage(stores.get(store)?, path).await?;
            }
        }
        Ok(submission)
    }

    fn locate(&self, tenant: &TenantName, spec: &JobSpec) -> failure::Result<Paths> {
        let given = |path: &String, access| -> failure::Result<UserPath> {
            Ok(UserPath { location: self.0.places.locate(tenant, path, access)?, shown: path.clone() })
        };
        let inputs = paths_by_input(spec).map(|(name, paths)| {
            Ok((
                name.into(),
                paths.iter().map(|path| given(path, Access::Read)).collect::<failure::Result<_>>()?,
            ))
        });
        let side_files = spec.files.iter().map(|(name, path)| Ok((name.clone(), given(path, Access::Read)?)));
        Ok(Paths {
            output: (!spec.output.is_empty()).then(|| given(&spec.output, Access::Write)).transpose()?,
            inputs: inputs.collect::<failure::Result<_>>()?,
            side_files: side_files.collect::<failure::Result<_>>()?,
        })
    }

    /// Lists the job's inputs and side files. From here on its input is fixed.
    async fn list(
        &self,
        request: &JobRequest,
        paths: &Paths,
        stores: &Stores,
    ) -> failure::Result<Submission> {
        let output = paths.output.as_ref().map(|output| &output.location);
        let unfinished: Vec<_> =
            self.0.state.lock().scheduler.writers().map(|job| job.submission.output.clone()).collect();
        let writers = Writers { own: output, unfinished: &unfinished };
        let is_in_output = |at: &Location| output.is_some_and(|output| places::is_within(at, output));
        let mut reads_output = paths.read().any(is_in_output);

        let input_paths = paths.inputs.values().flatten().map(|given| given.location.clone()).collect();
        let JobRequest { writes_home, quota_left, .. } = *request;
        let mut findings = Findings { input_paths, writes_home, quota_left, ..Findings::default() };
        let (mut inputs, mut side_files) = (BTreeMap::new(), BTreeMap::new());
        for (name, paths) in &paths.inputs {
            let mut listing = listing::list_input(stores, paths, writers).await?;
            reads_output |= listing.files.iter().any(|file| is_in_output(&file.location));
            findings.written_as.extend(listing.written_as().map(|layout| (name.clone(), layout)));
            findings.depth_in_input =
                findings.depth_in_input.into_iter().chain(listing.own_output_depth).min();
            findings.input_bytes.insert(name.clone(), listing.files.iter().map(|file| file.size).sum());
            findings.warnings.append(&mut listing.warnings);
            inputs.insert(name.clone(), blocking(move || listing.files.into_iter().collect()).await);
        }
        for (name, path) in &paths.side_files {
            side_files.insert(name.clone(), listing::one_file(stores, path).await?);
        }
        let JobSpec { overwrite, overwrite_partitions, incremental, .. } = request.spec;
        if (overwrite || overwrite_partitions || incremental) && reads_output {
            return Err(FailureKind::Output.because(format_args!(
                "the output folder {} holds an input of this job, so it cannot be overwritten",
                request.spec.output
            )));
        }
        Ok(Submission {
            tenant: request.tenant.clone(),
            spec: Arc::new(request.spec.clone()),
            upload_name: request.upload_name.clone(),
            idempotency_key: request.idempotency_key.clone(),
            shuffle_token: Secret::random(),
            output: output.cloned().unwrap_or_default(),
            inputs,
            side_files,
            findings,
        })
    }
}

/// Refuses to replace an output that has records when an input has no files, which is usually a mistake in a path.
fn check_overwrite(submission: &Submission, replaced: &Manifest) -> failure::Result<()> {
    let spec = &submission.spec;
    // With no input at all, as on a quiet day, there are no partitions to write.
    if spec.overwrite_partitions && submission.inputs.values().all(|files| files.is_empty()) {
        return Ok(());
    }
    match submission.inputs.iter().find(|(_, files)| files.is_empty()) {
        Some((name, _)) if replaced.records() > 0 && !spec.allow_empty_overwrite => Err(FailureKind::Output
            .because(format_args!(
                "{} has no files, and the output folder {} has {} records; \
                 to replace them all the same, give --allow-empty-overwrite",
                show_input(name),
                spec.output,
                replaced.records()
            ))),
        _ => Ok(()),
    }
}

fn paths_by_input(spec: &JobSpec) -> impl Iterator<Item = (&str, &[String])> {
    let main = (!spec.input.is_empty()).then_some((MAIN_INPUT, &spec.input[..]));
    main.into_iter().chain(spec.named_inputs.iter().map(|(name, input)| (&name[..], &input.paths[..])))
}

/// Refuses a spec that is wrong in itself.
fn check(spec: &JobSpec, settings: &SchedulerConfig) -> failure::Result<()> {
    let sizes = [spec.split_size, spec.max_split_size, spec.sort_buffer];
    let problem = if spec.output.is_empty() && !spec.plan_only {
        "the job has no output folder: give one with --output".into()
    } else if spec.overwrite && spec.overwrite_partitions {
        "--overwrite replaces the whole output, and --overwrite-partitions a part of it: give only one".into()
    } else if spec.incremental && spec.overwrite_partitions {
        "--incremental replaces the whole output, and --overwrite-partitions a part of it: give only one"
            .into()
    } else if spec.first.is_some() && (spec.incremental || spec.overwrite_partitions) {
        "--first gives a trial's result, which --incremental and --overwrite-partitions would put in place of real \
         data: leave them out"
            .into()
    } else if spec.first == Some(0) {
        "--first takes a number of records from 1".into()
    } else if paths_by_input(spec).next().is_none() {
        "the job has no input: give one with --input".into()
    } else if let Some((name, _)) =
        paths_by_input(spec).find(|(name, paths)| name.is_empty() || paths.is_empty())
    {
        format!("the input {name:?} needs a name and at least one path")
    } else if !spec.input.is_empty() && spec.named_inputs.contains_key(MAIN_INPUT) {
        format!("the input {MAIN_INPUT:?} is given twice: by --input, and by name")
    } else if let Some(comparison) =
        spec.filter.first().filter(|_| paths_by_input(spec).all(|it| it.0 != MAIN_INPUT))
    {
        let names: Vec<_> = spec.named_inputs.keys().collect();
        format!(
            "the filter {comparison} is on --input, which the job was not given: start it with NAME: for one of {names:?}"
        )
    } else if spec.memory < JobSpec::MIN_MEMORY {
        format!("--memory is {}, and must be at least {}", spec.memory, JobSpec::MIN_MEMORY)
    } else if sizes.iter().flatten().any(|size| size.0 == 0) {
        "--split-size, --max-split-size and --sort-buffer must be above 0".into()
    } else if spec.start_time.is_some_and(|time| time.timestamp_nanos_opt().is_none_or(i64::is_negative)) {
        "--start-time must be from 1970 to April 2262, which is what a job's clock can read".into()
    } else if let Some(reducers) = spec.reducers.filter(|reducers| *reducers > settings.max_reducers) {
        super::planning::too_many_reducers(reducers, settings)
    } else {
        return Ok(());
    };
    Err(FailureKind::Spec.because(problem))
}
