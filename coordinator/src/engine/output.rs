//! Finding out what is left of a job's output. Later jobs and users write to the same folder, so its manifest decides.

use std::collections::HashMap;

use shufflebox_protocol::api::{Access, JobState, OutputFile, OutputListing, OutputState};
use shufflebox_protocol::ids::JobId;
use shufflebox_storage::listing::UserPath;
use shufflebox_storage::output::{Manifest, ManifestFile};
use shufflebox_storage::{Entry, fs, path};

use super::{Engine, EngineError, Result};

impl Engine {
    /// Lists all the files that the job wrote and that its output folder still holds.
    pub async fn output(&self, job: JobId) -> Result<OutputListing> {
        let status = self.status(job).await?;
        let submission = self.details(job, |_, job| job.submission.clone()).await?;
        if submission.spec.plan_only {
            return Err(EngineError::Conflict(format!("{job} is only a plan, and has no output")));
        } else if status.state != JobState::Succeeded {
            return Err(EngineError::Conflict(format!("{job} has not succeeded, and has no output")));
        }
        let location = &submission.output;
        self.0.places.check_access(&submission.tenant, std::slice::from_ref(location), Access::Read)?;
        let stores = self.stores([location.store.clone()])?;
        let folder = UserPath { location: location.clone(), shown: status.output };
        // The manifest is read second. If a later job commits in between, the new manifest shows that the listed files
        // are no longer this job's.
        let entries = fs::list(stores.get(&location.store)?, &location.path, true).await?.unwrap_or_default();
        let manifest = self.job_output(&stores, folder.clone(), job, &submission.spec)?.manifest().await?;

        let items =
            manifest.as_ref().map(|it| surviving_files(job, it, &entries, &folder)).unwrap_or_default();
        let state = manifest.as_ref().map_or(OutputState::Removed, |manifest| {
            output_state(job, manifest, items.len(), status.counters.output_records)
        });
        let with_records =
            items.iter().filter(|file| file.records > 0 && !file.name.starts_with("_skipped/"));
        Ok(OutputListing {
            state,
            later_job: manifest.map(|manifest| manifest.job).filter(|last| *last != job),
            first_with_records: with_records.min_by_key(|file| file.name.contains('/')).cloned(),
            items,
            next: None,
        })
    }
}

/// The files that the manifest says the job wrote.
fn files_of(job: JobId, manifest: &Manifest) -> impl Iterator<Item = &ManifestFile> {
    manifest.files.iter().filter(move |file| file.job.unwrap_or(manifest.job) == job)
}

/// Those of the job's files that are among the folder's `entries`, at the size that it wrote.
fn surviving_files(job: JobId, manifest: &Manifest, entries: &[Entry], folder: &UserPath) -> Vec<OutputFile> {
    let by_path: HashMap<_, _> = entries.iter().map(|entry| (entry.path.as_str(), entry)).collect();
    let surviving = files_of(job, manifest).filter_map(|file| {
        let entry = by_path.get(path::join(&folder.location.path, &file.name).as_str())?;
        (entry.size == file.size).then(|| OutputFile {
            path: path::join(&folder.shown, &file.name),
            name: file.name.clone(),
            size: file.size,
            records: file.records,
            version: entry.version.clone(),
        })
    });
    surviving.collect()
}

fn output_state(job: JobId, manifest: &Manifest, surviving: usize, records_written: u64) -> OutputState {
    let listed = files_of(job, manifest).count();
    // A job that replaces partitions takes the earlier job's files out of the manifest, so only the record count shows
    // whether any are missing.
    let is_all_listed = manifest.job == job
        || ((listed > 0 || manifest.has_commit_of(job)) && manifest.records_of(job) == records_written);
    if is_all_listed && surviving == listed {
        OutputState::Whole
    } else if surviving > 0 {
        OutputState::Partial
    } else if listed == 0 {
        OutputState::Replaced
    } else {
        OutputState::Removed
    }
}
