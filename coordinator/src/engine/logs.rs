//! Attempts' logs, as the files `logs/JOB/ATTEMPT.TASK`. They are not synced: losing one harms no job.

use std::io;
use std::path::{Path, PathBuf};

use shufflebox_protocol::api::AttemptLog;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId};

use super::Page;
use crate::error::unless_missing;

#[derive(Clone)]
pub struct Logs(PathBuf);

impl Logs {
    /// Removes what a crash left of jobs that are no longer kept.
    pub fn open(data_dir: &Path, is_kept: impl Fn(JobId) -> bool) -> io::Result<Self> {
        let folder = data_dir.join("logs");
        for job in names(&folder)?.iter().filter_map(|name| name.parse().ok()).filter(|job| !is_kept(*job)) {
            std::fs::remove_dir_all(folder.join(job.to_string()))?;
        }
        Ok(Self(folder))
    }

    fn folder(&self, job: JobId) -> PathBuf {
        self.0.join(job.to_string())
    }

    pub async fn write(&self, job: JobId, task: TaskId, attempt: AttemptId, text: String) {
        let folder = self.folder(job);
        let write = move || {
            std::fs::create_dir_all(&folder)?;
            std::fs::write(folder.join(format!("{attempt}.{task}")), text)
        };
        if let Err(error) = super::blocking(write).await {
            tracing::warn!(%job, %attempt, "cannot keep a log: {error}");
        }
    }

    /// In the order in which the attempts started.
    pub fn read(
        &self,
        job: JobId,
        only: Option<TaskId>,
        from: u64,
        limit: usize,
    ) -> io::Result<Page<AttemptLog>> {
        let folder = self.folder(job);
        let parse = |name: &String| -> Option<(AttemptId, TaskId)> {
            let (attempt, task) = name.split_once('.')?;
            Some((attempt.parse().ok()?, task.parse().ok()?))
        };
        let mut logs: Vec<_> = names(&folder)?.iter().filter_map(parse).collect();
        logs.retain(|(_, task)| only.is_none_or(|only| only == *task));
        logs.sort_unstable();
        // Logs arrive as attempts end, so a place in the list would shift between pages.
        let cursor = |attempt: AttemptId| u64::from(attempt.boot) << 40 | attempt.serial;
        let numbered = logs.into_iter().map(|log| (cursor(log.0), log));
        let page = Page::of(numbered.filter(|(cursor, _)| *cursor >= from), limit);
        let read = |(attempt, task)| {
            let bytes = std::fs::read(folder.join(format!("{attempt}.{task}")))?;
            Ok(AttemptLog { attempt, task, text: String::from_utf8_lossy(&bytes).into() })
        };
        Ok(Page { items: page.items.into_iter().map(read).collect::<io::Result<_>>()?, next: page.next })
    }

    pub async fn remove(&self, job: JobId) {
        if let Err(error) = unless_missing(tokio::fs::remove_dir_all(self.folder(job)).await) {
            tracing::warn!(%job, "cannot remove logs: {error}");
        }
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = unless_missing(std::fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
