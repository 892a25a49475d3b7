//! The engine's tables in the journal, and the list of all the jobs that are kept.
//!
//! A restart replays only the jobs that have work left. Any other job is a summary in memory, and
//! its records are read when someone asks for details.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::{JobStatus, UsageRecord};
use shufflebox_protocol::ids::{JobId, TenantName};

use super::{CursorPage, Result, no_such_job};
use crate::journal::{Batch, Journal, JournalError, Table};
use crate::scheduler::{Job, JournalEntry, Record, Scheduler, SchedulerConfig, Time};

/// Holds `boot`, the number of times that the coordinator has started.
const ENGINE: Table<u32> = Table::new("engine");
/// Every job's records, by job and record number.
pub const RECORDS: Table<JournalEntry> = Table::new("records");
/// Every job's summary, by job.
const SUMMARIES: Table<Summary> = Table::new("jobs");
/// What each finished job used, in the order that they finished.
const USAGE: Table<UsageRecord> = Table::new("usage");

/// What is kept in memory of every job, for lists and statuses. Its fields' names are stored in the journal.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// The job that it sums up.
    pub id: JobId,
    /// Whose job it is. None once the tenant has been removed, so that a new tenant of that name does not inherit it.
    pub tenant: Option<TenantName>,
    /// Its place in the order of submission, which is also its cursor in lists.
    position: u64,
    idempotency_key: Option<String>,
    /// Its output folder, as the spec gave it.
    pub output: String,
    /// Its final status, once it has finished.
    pub status: Option<JobStatus>,
    /// The job's final number of journal records. None until it is cleaned up.
    records: Option<u64>,
}

/// The summaries of all the jobs that are kept, by id, by age and by idempotency key.
#[derive(Default)]
pub struct JobIndex {
    summaries: HashMap<JobId, Summary>,
    by_position: BTreeMap<u64, JobId>,
    /// The latest job with each idempotency key.
    by_key: HashMap<(TenantName, String), JobId>,
    last_position: u64,
}

impl JobIndex {
    /// Loads the summaries. It also counts this start of the coordinator, and gives its number.
    pub fn open(journal: &Journal) -> std::result::Result<(Self, u32), JournalError> {
        let boot = journal.get(ENGINE, "boot")?.unwrap_or(0) + 1;
        journal.put(ENGINE, "boot", &boot);
        let mut summaries = journal.load(SUMMARIES)?;
        summaries.sort_by_key(|(_, summary)| summary.position);
        let mut job_index = Self::default();
        for (_, summary) in summaries {
            job_index.last_position = summary.position;
            job_index.insert(summary);
        }
        Ok((job_index, boot))
    }

    fn insert(&mut self, summary: Summary) {
        self.by_position.insert(summary.position, summary.id);
        self.by_key.extend(summary.key().map(|key| (key, summary.id)));
        self.summaries.insert(summary.id, summary);
    }

    /// The time in microseconds, made unique. A plain count would tell a tenant how busy the others are.
    fn next_position(&mut self, now: Time) -> u64 {
        self.last_position = (self.last_position + 1).max(now.timestamp_micros().unsigned_abs());
        self.last_position
    }

    /// Puts a job's new record in the batch, with the summary and the usage record that follow from it.
    pub fn add(
        &mut self,
        scheduler: &Scheduler,
        id: JobId,
        number: u64,
        entry: &JournalEntry,
        batch: &mut Batch,
    ) {
        batch.put(RECORDS, &record_key(id, number), entry);
        match (&entry.record, scheduler.job(id), self.summaries.get_mut(&id)) {
            (Record::Submitted(submission), ..) => {
                tracing::info!(job = %id, tenant = %submission.tenant, "accepted a job");
                let position = self.next_position(entry.at);
                self.insert(Summary {
                    id,
                    tenant: Some(submission.tenant.clone()),
                    position,
                    idempotency_key: submission.idempotency_key.clone(),
                    output: submission.spec.output.clone(),
                    status: None,
                    records: None,
                });
            }
            (Record::Finished, Some(job), Some(summary)) => {
                tracing::info!(job = %id, state = %job.state().name(), "a job has finished");
                summary.status = Some(scheduler.status(job));
                if let Some(usage) = job.usage() {
                    batch.put(USAGE, &usage_key(self.next_position(entry.at)), &usage);
                }
            }
            (Record::CleanedUp, _, Some(summary)) => summary.records = Some(number + 1),
            _ => return,
        }
        batch.put(SUMMARIES, &id.to_string(), &self.summaries[&id]);
    }

    /// The job's summary, unless the job was dropped or its tenant removed.
    pub fn get(&self, job: JobId) -> Option<&Summary> {
        self.summaries.get(&job).filter(|summary| summary.tenant.is_some())
    }

    /// The tenant's latest job with this idempotency key.
    pub fn with_key(&self, tenant: &TenantName, key: &str) -> Option<&Summary> {
        self.get(*self.by_key.get(&(tenant.clone(), key.into()))?)
    }

    /// The jobs that a restart must restore.
    pub fn not_cleaned_up(&self) -> impl Iterator<Item = JobId> {
        self.summaries.values().filter(|summary| summary.records.is_none()).map(|summary| summary.id)
    }

    /// The jobs at or before `position`, each with its own position.
    pub fn newest_first(&self, position: u64) -> impl Iterator<Item = (u64, &Summary)> {
        self.by_position
            .range(..=position)
            .rev()
            .filter_map(|(position, job)| Some((*position, self.get(*job)?)))
    }

    /// Hides a removed tenant's jobs, until [`Self::drop_old`] drops them.
    pub fn disown(&mut self, tenant: &TenantName) -> Batch {
        let mut batch = Batch::default();
        self.by_key.retain(|(owner, _), _| owner != tenant);
        for summary in self.summaries.values_mut().filter(|summary| summary.tenant.as_ref() == Some(tenant)) {
            summary.tenant = None;
            batch.put(SUMMARIES, &summary.id.to_string(), summary);
        }
        batch
    }

    /// Drops the cleaned-up jobs that are too old or too many, or that have no tenant. It gives their ids, and the
    /// batch that removes them from the journal.
    pub fn drop_old(&mut self, now: Time, settings: &SchedulerConfig) -> (Vec<JobId>, Batch) {
        let mut newer = HashMap::<&TenantName, u32>::new();
        let mut is_old = |job: &JobId| {
            let Summary { tenant, status, records: Some(_), .. } = &self.summaries[job] else { return false };
            let Some(tenant) = tenant else { return true };
            let count = newer.entry(tenant).or_default();
            *count += 1;
            let finished_at = status.as_ref().and_then(|status| status.finished_at);
            *count > settings.keep_jobs || finished_at.is_some_and(|at| now >= at + settings.keep_jobs_for.0)
        };
        let old: Vec<_> = self.by_position.values().rev().copied().filter(|job| is_old(job)).collect();
        let mut batch = Batch::default();
        for summary in old.iter().filter_map(|job| self.summaries.remove(job)) {
            self.by_position.remove(&summary.position);
            if let Some(key) = summary.key().filter(|key| self.by_key.get(key) == Some(&summary.id)) {
                self.by_key.remove(&key);
            }
            batch.remove(SUMMARIES, &summary.id.to_string());
            for number in 0..summary.records.unwrap_or(0) {
                batch.remove(RECORDS, &record_key(summary.id, number));
            }
        }
        (old, batch)
    }
}

impl Summary {
    fn key(&self) -> Option<(TenantName, String)> {
        self.tenant.clone().zip(self.idempotency_key.clone())
    }
}

/// The key of a job's record in [`RECORDS`]. The number is padded, so that keys sort in the records' order.
pub fn record_key(job: JobId, number: u64) -> String {
    format!("{job}/{number:010}")
}

fn usage_key(position: u64) -> String {
    format!("{position:020}")
}

/// The jobs in the journal that have not finished.
pub fn unfinished(journal: &Journal) -> Result<Vec<JobId>> {
    let summaries = journal.load(SUMMARIES)?.into_iter().map(|(_, summary)| summary);
    Ok(summaries.filter(|summary| summary.status.is_none()).map(|summary| summary.id).collect())
}

/// Rebuilds a job from its records in the journal. They may be millions, so only one is held at a time.
pub fn replay(journal: &Journal, id: JobId) -> Result<Job> {
    let mut job: Option<Job> = None;
    visit_records(journal, id, |number, entry| match &mut job {
        Some(job) => job.apply(&entry),
        None => job = Job::from_first_record(id, &entry).filter(|_| number == 0),
    })?;
    job.ok_or_else(|| no_such_job(id))
}

/// A job's records, in order.
pub fn records(journal: &Journal, job: JobId) -> Result<Vec<JournalEntry>> {
    let mut entries = Vec::new();
    visit_records(journal, job, |_, entry| entries.push(entry))?;
    Ok(entries)
}

fn visit_records(journal: &Journal, job: JobId, mut visit: impl FnMut(u64, JournalEntry)) -> Result<()> {
    let mut number = 0;
    Ok(journal.scan(RECORDS, &record_key(job, 0), |key, entry| {
        if key != record_key(job, number) {
            return ControlFlow::Break(());
        }
        visit(number, entry);
        number += 1;
        ControlFlow::Continue(())
    })?)
}

/// A page of usage records from the position `from` on, of one tenant or of all.
pub fn usage(
    journal: &Journal,
    tenant: Option<&TenantName>,
    from: u64,
    limit: usize,
) -> Result<CursorPage<UsageRecord>> {
    let mut found = Vec::new();
    journal.scan(USAGE, &usage_key(from), |key, record| {
        if tenant.is_none_or(|tenant| *tenant == record.tenant) {
            found.extend(key.parse().map(|position| (position, record)));
        }
        if found.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(CursorPage::of(found, limit))
}
