//! Attempts' logs, as the files `logs/JOB/ATTEMPT.TASK`. They are not synced: losing one harms no job.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::api::AttemptLog;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId};
use shufflebox_protocol::units::Size;
use shufflebox_storage::disk_reserve::{DiskSpace, has_spare_inodes};

use super::CursorPage;
use crate::error::unless_missing;

/// The most disk space that one job's logs may take. The limit for each attempt alone would let a job of many tasks
/// fill the disk.
const MAX_JOB_BYTES: Size = Size::mib(256);
/// A file takes at least one block of the disk.
const MIN_FILE_BYTES: u64 = 4096;

/// The folder that holds all jobs' logs.
#[derive(Clone)]
pub struct Logs {
    root: PathBuf,
    /// For each job that has logged since the coordinator started, the bytes of all its logs, dropped ones included.
    job_bytes: Arc<Mutex<HashMap<JobId, u64>>>,
}

impl Logs {
    /// Opens the folder, and removes what a crash left of jobs that are no longer kept.
    pub fn open(data_dir: &Path, is_kept: impl Fn(JobId) -> bool) -> io::Result<Self> {
        let folder = data_dir.join("logs");
        for job in names(&folder)?.iter().filter_map(|name| name.parse().ok()).filter(|job| !is_kept(*job)) {
            std::fs::remove_dir_all(folder.join(job.to_string()))?;
        }
        Ok(Self { root: folder, job_bytes: Arc::default() })
    }

    fn folder(&self, job: JobId) -> PathBuf {
        self.root.join(job.to_string())
    }

    /// Keeps an attempt's log. A failure only logs a warning.
    pub async fn write(&self, job: JobId, task: TaskId, attempt: AttemptId, text: String) {
        let (logs, folder) = (self.clone(), self.folder(job));
        let write = move || {
            let file = folder.join(format!("{attempt}.{task}"));
            // A worker repeats a report until it gets the verdict, and the log must count only once.
            if file.exists() {
                return Ok(());
            }
            let Some(text) = logs.within_job_limit(job, text)? else { return Ok(()) };
            std::fs::create_dir_all(&logs.root)?;
            let space = DiskSpace::measure(&logs.root)?;
            if !space.has_room_for(text.len() as u64) || !has_spare_inodes(&logs.root)? {
                return Err(io::Error::other(format!("the disk is too full ({space})")));
            }
            std::fs::create_dir_all(&folder)?;
            std::fs::write(file, text)
        };
        if let Err(error) = super::blocking(write).await {
            tracing::warn!(%job, %attempt, "cannot keep a log: {error}");
        }
    }

    /// Counts a log towards its job's limit, and gives what to keep of it. The first that passes the limit is replaced
    /// by a notice, and the later ones are dropped.
    fn within_job_limit(&self, job: JobId, text: String) -> io::Result<Option<String>> {
        let is_counted = self.job_bytes.lock().contains_key(&job);
        let stored = if is_counted { 0 } else { stored_bytes(&self.folder(job))? };
        let mut job_bytes = self.job_bytes.lock();
        let total = job_bytes.entry(job).or_insert(stored);
        let was_full = *total > MAX_JOB_BYTES.0;
        *total += MIN_FILE_BYTES.max(text.len() as u64);
        Ok(if was_full {
            None
        } else if *total > MAX_JOB_BYTES.0 {
            Some(format!("[the job has logged {MAX_JOB_BYTES}: this log and the later ones are left out]\n"))
        } else {
            Some(text)
        })
    }

    /// A page of the job's logs, or `only` of one task's, in the order in which the attempts started.
    pub fn read(
        &self,
        job: JobId,
        only: Option<TaskId>,
        from: u64,
        limit: usize,
    ) -> io::Result<CursorPage<AttemptLog>> {
        let folder = self.folder(job);
        let parse = |name: &String| -> Option<(AttemptId, TaskId)> {
            let (attempt, task) = name.split_once('.')?;
            Some((attempt.parse().ok()?, task.parse().ok()?))
        };
        let mut logs: Vec<_> = names(&folder)?.iter().filter_map(parse).collect();
        logs.retain(|(_, task)| only.is_none_or(|only| only == *task));
        logs.sort_unstable();
        // The cursor is the attempt's id: logs arrive as attempts end, so list indexes would shift between pages.
        let cursor = |attempt: AttemptId| u64::from(attempt.boot) << 40 | attempt.serial;
        let numbered = logs.into_iter().map(|log| (cursor(log.0), log));
        let page = CursorPage::of(numbered.filter(|(cursor, _)| *cursor >= from), limit);
        let read = |(attempt, task)| {
            let bytes = std::fs::read(folder.join(format!("{attempt}.{task}")))?;
            Ok(AttemptLog { attempt, task, text: String::from_utf8_lossy(&bytes).into() })
        };
        Ok(CursorPage {
            items: page.items.into_iter().map(read).collect::<io::Result<_>>()?,
            next: page.next,
        })
    }

    /// Removes all of a job's logs.
    pub async fn remove(&self, job: JobId) {
        self.job_bytes.lock().remove(&job);
        if let Err(error) = unless_missing(tokio::fs::remove_dir_all(self.folder(job)).await) {
            tracing::warn!(%job, "cannot remove logs: {error}");
        }
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = unless_missing(std::fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}

/// The bytes that a job had logged before the coordinator started.
fn stored_bytes(folder: &Path) -> io::Result<u64> {
    let size = |name: &String| Ok(MIN_FILE_BYTES.max(std::fs::metadata(folder.join(name))?.len()));
    names(folder)?.iter().map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_jobs_logs_end_with_a_notice_at_its_limit_which_counts_those_of_an_earlier_start() {
        let data_dir = tempfile::tempdir().unwrap();
        let (logs, job) = (Logs::open(data_dir.path(), |_| true).unwrap(), JobId::random());
        std::fs::create_dir_all(logs.folder(job)).unwrap();
        let earlier = std::fs::File::create(logs.folder(job).join("earlier")).unwrap();
        earlier.set_len(MAX_JOB_BYTES.0 - MIN_FILE_BYTES).unwrap();
        let task = TaskId { stage: 0, phase: shufflebox_protocol::ids::Phase::Map, index: 0 };
        for serial in 0..3 {
            logs.write(job, task, AttemptId { boot: 2, serial }, "text".into()).await;
        }
        let kept = logs.read(job, None, 0, 10).unwrap().items;
        assert_eq!((kept.len(), &*kept[0].text), (2, "text"));
        assert!(kept[1].text.contains("left out"));
    }

    #[tokio::test]
    async fn a_log_that_is_reported_again_counts_once() {
        let data_dir = tempfile::tempdir().unwrap();
        let (logs, job) = (Logs::open(data_dir.path(), |_| true).unwrap(), JobId::random());
        let task = TaskId { stage: 0, phase: shufflebox_protocol::ids::Phase::Map, index: 0 };
        for _ in 0..2 {
            logs.write(job, task, AttemptId { boot: 1, serial: 0 }, "text".into()).await;
        }
        assert_eq!(logs.job_bytes.lock()[&job], MIN_FILE_BYTES);
    }

    #[tokio::test]
    async fn a_log_that_arrives_between_pages_repeats_no_other() {
        let data_dir = tempfile::tempdir().unwrap();
        let (logs, job) = (Logs::open(data_dir.path(), |_| true).unwrap(), JobId::random());
        let task = TaskId { stage: 0, phase: shufflebox_protocol::ids::Phase::Map, index: 0 };
        let write = |serial: u64| logs.write(job, task, AttemptId { boot: 1, serial }, serial.to_string());
        write(2).await;
        write(3).await;
        let first = logs.read(job, None, 0, 1).unwrap();
        write(1).await;
        let second = logs.read(job, None, first.next.unwrap(), 1).unwrap();
        assert_eq!([&first.items[0].text, &second.items[0].text], ["2", "3"]);
    }
}
