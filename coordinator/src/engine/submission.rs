//! Accepting a job. Whatever can be known without running its code is checked here, and refused at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use shufflebox_protocol::api::{Access, JobState, JobStatus};
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::spec::{JobSpec, MAIN_INPUT};
use shufflebox_protocol::store::Location;
use shufflebox_storage::listing::{self, Given};
use shufflebox_storage::output::JobOutput;

use super::{Engine, EngineError, Result, Settings, State};
use crate::scheduler::{Refusal, Submission};

pub struct Submitted {
    pub status: JobStatus,
    /// Its idempotency key named a job that was there already.
    pub attached: bool,
}

impl Engine {
    /// Once this has returned, the job survives a crash.
    pub async fn submit(
        &self,
        tenant: TenantName,
        spec: JobSpec,
        upload_name: Option<String>,
        idempotency_key: Option<String>,
    ) -> Result<Submitted> {
        check(&spec, &self.0.settings)?;
        // A plan writes nothing, so it must not stand in for the job.
        let idempotency_key = idempotency_key.filter(|_| !spec.plan_only);
        let (id, output) = (JobId::random(), spec.output.clone());
        let earlier = |state: &State| match &idempotency_key {
            Some(key) => state.job_to_attach_to(&tenant, key, &output),
            None => Ok(None),
        };
        let mut job = self.step(|state, _| earlier(state))?;
        if job.is_none() {
            let submission =
                self.examine(id, tenant.clone(), spec, upload_name, idempotency_key.clone()).await;
            // The same request may have been accepted meanwhile, and be the very cause of a refusal.
            job = self.step(|state, now| match earlier(state)? {
                Some(job) => Result::Ok(Some(job)),
                None => Ok(state.scheduler.submit(now, id, submission?).map(|()| None)?),
            })?;
        }
        Ok(Submitted { status: self.status(job.unwrap_or(id)).await?, attached: job.is_some() })
    }

    async fn examine(
        &self,
        id: JobId,
        tenant: TenantName,
        spec: JobSpec,
        upload_name: Option<String>,
        idempotency_key: Option<String>,
    ) -> Result<Submission> {
        let given = |path: &String, access| -> Fallible<Given> {
            Ok(Given { location: self.0.places.locate(&tenant, path, access)?, shown: path.clone() })
        };
        let output = given(&spec.output, Access::Write)?;
        if self.claimant(&output.location).is_some() {
            return Err(Refusal::OutputClaimed(output.shown).into());
        }
        let mut input_paths = BTreeMap::new();
        for (name, paths) in paths_by_input(&spec) {
            let paths = paths.iter().map(|path| given(path, Access::Read));
            input_paths.insert(name, paths.collect::<Fallible<Vec<_>>>()?);
        }
        let side_paths = spec.files.iter().map(|(name, path)| Ok((name, given(path, Access::Read)?)));
        let side_paths: BTreeMap<_, _> = side_paths.collect::<Fallible<_>>()?;
        let read = input_paths.values().flatten().chain(side_paths.values());
        let mut read: Vec<Location> = read.map(|given| given.location.clone()).collect();
        let stores = self.stores(read.iter().chain([&output.location]).map(|at| &*at.store).collect())?;

        let (mut inputs, mut side_files) = (BTreeMap::new(), BTreeMap::new());
        for (name, paths) in input_paths {
            inputs.insert(name.to_owned(), listing::list_input(&stores, &paths).await?);
        }
        for (name, path) in side_paths {
            side_files.insert(name.clone(), listing::one_file(&stores, &path).await?);
        }
        if spec.require_input && inputs.values().all(Vec::is_empty) {
            return Err(FailureKind::Input
                .because("there are no input files, and --require-input is set")
                .into());
        }
        read.extend(inputs.values().flatten().map(|file| file.location.clone()));
        JobOutput::new(&stores, output.clone(), id)?.check(spec.overwrite, &read).await?;

        let (spec, shuffle_token, output) = (Arc::new(spec), Secret::random(), output.location);
        Ok(Submission {
            tenant,
            spec,
            upload_name,
            idempotency_key,
            shuffle_token,
            output,
            inputs,
            side_files,
        })
    }
}

impl State {
    /// A job that failed or was cancelled is run again.
    fn job_to_attach_to(&self, tenant: &TenantName, key: &str, output: &str) -> Result<Option<JobId>> {
        let Some(earlier) = self.archive.with_key(tenant, key) else { return Ok(None) };
        if earlier.status.as_ref().is_some_and(|status| status.state != JobState::Succeeded) {
            Ok(None)
        } else if earlier.output == output {
            Ok(Some(earlier.id))
        } else {
            let (id, output) = (earlier.id, &earlier.output);
            Err(EngineError::Conflict(format!(
                "the idempotency key belongs to {id}, whose output is {output:?}"
            )))
        }
    }
}

fn paths_by_input(spec: &JobSpec) -> impl Iterator<Item = (&str, &[String])> {
    let main = (!spec.input.is_empty()).then_some((MAIN_INPUT, &spec.input[..]));
    main.into_iter().chain(spec.named_inputs.iter().map(|(name, input)| (&name[..], &input.paths[..])))
}

fn check(spec: &JobSpec, settings: &Settings) -> Fallible<()> {
    let sizes = [spec.split_size, spec.max_split_size, spec.sort_buffer];
    let problem = if spec.output.is_empty() {
        "the job has no output folder: give one with --output".into()
    } else if paths_by_input(spec).next().is_none() {
        "the job has no input: give one with --input".into()
    } else if let Some((name, _)) =
        paths_by_input(spec).find(|(name, paths)| name.is_empty() || paths.is_empty())
    {
        format!("the input {name:?} needs a name and at least one path")
    } else if !spec.input.is_empty() && spec.named_inputs.contains_key(MAIN_INPUT) {
        format!("the input {MAIN_INPUT:?} is given twice: by --input, and by name")
    } else if spec.memory < JobSpec::MIN_MEMORY {
        format!("--memory is {}, and must be at least {}", spec.memory, JobSpec::MIN_MEMORY)
    } else if sizes.iter().flatten().any(|size| size.0 == 0) {
        "--split-size, --max-split-size and --sort-buffer must be above 0".into()
    } else if spec.start_time.is_some_and(|time| time.timestamp_nanos_opt().is_none_or(i64::is_negative)) {
        "--start-time must be from 1970 to April 2262, which is what a job's clock can read".into()
    } else if let Some(reducers) = spec.reducers.filter(|reducers| *reducers > settings.max_reducers) {
        super::outline::too_many_reducers(reducers, settings)
    } else {
        return Ok(());
    };
    Err(FailureKind::Spec.because(problem))
}
