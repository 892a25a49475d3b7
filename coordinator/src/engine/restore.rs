//! What a backup and a restore do about unfinished jobs.
//!
//! The journal is backed up at one moment, and homes and stores are seen at a later one. So after a
//! restore, two things that a job's records refer to cannot be trusted:
//!
//! - **Its staged files,** which the job has since published or removed. So the job starts again from its
//!   submission. It keeps its seed and its start time, and gives the same output.
//! - **The versions of its input files in homes,** since no copy keeps a file's ctime. So the backup holds
//!   a hash of each such file, and a restored file with that hash is accepted at its new version. Any other file keeps
//!   the version that was listed, so the job fails with an error that names it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use futures::TryStreamExt;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::store::{InputFile, StoreConfig};
use shufflebox_storage::{Store, local_version};
use twox_hash::XxHash3_128;

use super::job_index::{self, RECORDS, record_key};
use super::succession;
use crate::journal::{Batch, Journal, Table};
use crate::places::served_home;
use crate::scheduler::{JournalEntry, Record, Submission, Time};

/// The XXH3-128 of input files, by [`file_key`]. They exist only in a backup and in a freshly restored journal.
const INPUT_HASHES: Table<u128> = Table::new("input-hashes");
/// Has an entry from a restore until the end of the next start.
const RESTORED: Table<bool> = Table::new("restored");
const RESTORED_KEY: &str = "restored";

/// Adds to a backup's copy of the journal the hashes of the files in `homes` that unfinished jobs read.
pub async fn hash_inputs(journal: &Journal, homes: &Path) -> anyhow::Result<()> {
    let (mut batch, mut hashes) = (Batch::default(), HashMap::new());
    for id in job_index::unfinished(journal)? {
        let Some(job) = UndecidedJob::read(journal, id)? else { continue };
        let (submission, home) = (&job.submission, Home::open(homes, &job.submission.tenant)?);
        let files = submission.inputs.values().flat_map(|files| files.iter());
        for file in files.chain(submission.side_files.values().cloned()).filter(|file| home.holds(file)) {
            if let Some(hash) = home.hash_once(&file, &mut hashes).await {
                batch.put(INPUT_HASHES, &file_key(&file), &hash);
            }
        }
    }
    journal.write(batch);
    Ok(journal.synced().await?)
}

/// The batch that marks a journal as restored from a backup.
pub fn restored_mark() -> Batch {
    std::mem::take(Batch::default().put(RESTORED, RESTORED_KEY, &true))
}

/// If this is the first start after a restore, sets every undecided job back to its submission, and disowns the
/// attempts that workers still have.
///
/// `restore` cannot do this itself, because the homes may be copied in after it.
pub async fn restart_jobs_if_restored(journal: &Journal, homes: &Path) -> anyhow::Result<()> {
    if journal.get(RESTORED, RESTORED_KEY)?.is_none() {
        return Ok(());
    }
    let backed_up = journal.load(INPUT_HASHES)?.into_iter().collect();
    let (mut batch, mut restored) = (Batch::default(), RestoredFiles { backed_up, hashes: HashMap::new() });
    for id in job_index::unfinished(journal)? {
        let Some(UndecidedJob { mut submission, submitted_at, record_count }) =
            UndecidedJob::read(journal, id)?
        else {
            continue;
        };
        tracing::info!(job = %id, "starting a job again after a restore");
        restored.update_versions(&mut submission, homes).await?;
        submission.findings.first_submitted_at = Some(submitted_at);
        let first = JournalEntry { at: submitted_at, record: Record::Submitted(submission.into()) };
        batch.put(RECORDS, &record_key(id, 0), &first);
        for number in 1..record_count {
            batch.remove(RECORDS, &record_key(id, number));
        }
    }
    for key in restored.backed_up.keys() {
        batch.remove(INPUT_HASHES, key);
    }
    succession::end_history(journal, &mut batch)?;
    batch.remove(RESTORED, RESTORED_KEY);
    journal.write(batch);
    Ok(journal.synced().await?)
}

/// A job that has not yet been decided to commit, fail or be cancelled.
struct UndecidedJob {
    submission: Submission,
    submitted_at: Time,
    record_count: u64,
}

impl UndecidedJob {
    fn read(journal: &Journal, id: JobId) -> anyhow::Result<Option<Self>> {
        let entries = job_index::records(journal, id)?;
        if entries.iter().any(|entry| matches!(entry.record, Record::Decided(_))) {
            return Ok(None);
        }
        let record_count = entries.len() as u64;
        let job = entries.into_iter().next().and_then(|JournalEntry { at, record }| {
            let Record::Submitted(submission) = record else { return None };
            Some(Self { submission: Arc::into_inner(submission)?, submitted_at: at, record_count })
        });
        job.with_context(|| format!("the journal lacks the submission of {id}")).map(Some)
    }
}

/// The hashes of the files that have been read so far, by [`file_key`]. Many jobs may list the same file.
type Hashes = HashMap<String, Option<u128>>;

fn file_key(file: &InputFile) -> String {
    format!("{}/{}@{}", file.location.store, file.location.path, file.version)
}

/// A tenant's home on the coordinator's disk.
struct Home {
    name: String,
    store: Store,
}

impl Home {
    fn open(homes: &Path, tenant: &TenantName) -> Result<Self> {
        let store = Store::open(&StoreConfig::Folder { root: homes.join(tenant.as_str()) })?;
        Ok(Self { name: served_home(tenant), store })
    }

    fn holds(&self, file: &InputFile) -> bool {
        file.location.store == self.name
    }

    /// None if the file cannot be read at its version.
    async fn hash_once(&self, file: &InputFile, hashes: &mut Hashes) -> Option<u128> {
        let key = file_key(file);
        if !hashes.contains_key(&key) {
            let hash =
                self.store.read(file, 0..file.size).try_fold(XxHash3_128::new(), async |mut hash, chunk| {
                    hash.write(&chunk);
                    Ok(hash)
                });
            hashes.insert(key.clone(), hash.await.ok().map(|hash| hash.finish_128()));
        }
        hashes[&key]
    }
}

/// The files in restored homes, beside what the backup says of them.
struct RestoredFiles {
    backed_up: HashMap<String, u128>,
    hashes: Hashes,
}

impl RestoredFiles {
    async fn update_versions(&mut self, submission: &mut Submission, homes: &Path) -> Result<()> {
        let home = Home::open(homes, &submission.tenant)?;
        for list in submission.inputs.values_mut() {
            let mut files: Vec<_> = list.iter().collect();
            for file in &mut files {
                self.update_version(file, &home).await;
            }
            *list = files.into_iter().collect();
        }
        for file in submission.side_files.values_mut() {
            self.update_version(file, &home).await;
        }
        Ok(())
    }

    /// Gives `listed` the version of its restored copy, if that has the same content.
    async fn update_version(&mut self, listed: &mut InputFile, home: &Home) {
        if !home.holds(listed) {
            return;
        }
        // A file or a whole home that is missing or unreadable fails its jobs, and must not stop the coordinator.
        let entry = home.store.stat(&listed.location.path).await.ok().flatten();
        let Some(entry) = entry.filter(|entry| entry.size == listed.size) else { return };
        let copy = InputFile { version: entry.version, ..listed.clone() };
        let is_same = match self.backed_up.get(&file_key(listed)) {
            Some(hash) => home.hash_once(&copy, &mut self.hashes).await == Some(*hash),
            // The backups of release 0.1.0 have no hashes.
            None => local_version::matches_to_the_second(&listed.version, &copy.version),
        };
        if is_same {
            *listed = copy;
        }
    }
}
