//! Attempts' logs, as the files `logs/JOB/ATTEMPT.TASK`. They are not synced: losing one harms no job.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use shufflebox_protocol::api::AttemptLog;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId};

use super::Page;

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
        let page = Page::of((0..).zip(logs).skip(from as usize), limit);
        let read = |(attempt, task)| {
            let bytes = std::fs::read(folder.join(format!("{attempt}.{task}")))?;
            Ok(AttemptLog { attempt, task, text: String::from_utf8_lossy(&bytes).into() })
        };
        Ok(Page { items: page.items.into_iter().map(read).collect::<io::Result<_>>()?, next: page.next })
    }

    pub async fn remove(&self, job: JobId) {
        match tokio::fs::remove_dir_all(self.folder(job)).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(%job, "cannot remove logs: {error}")
            }
            _ => {}
        }
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect(),
    }
}
