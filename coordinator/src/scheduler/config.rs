//! What an operator can set about scheduling, recovery and clean-up.

use std::time::Duration;

use serde::Deserialize;
use shufflebox_protocol::units::Span;

/// The `[scheduling]` table of the coordinator's configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulerConfig {
    /// A worker that is silent for this long is lost.
    pub worker_timeout: Span,
    /// A job that no worker can hold fails after this long.
    pub no_capacity_timeout: Span,
    /// How long a tenant below its share waits before it takes containers from others.
    pub preempt_after: Span,
    /// How old an attempt must be before it can get a speculative attempt.
    pub speculate_after: Span,
    /// How long a phase declines free workers while it waits for workers that have its tasks' input.
    pub locality_wait: Span,
    /// How long a worker that keeps failing tasks gets no new ones.
    pub set_aside_time: Span,
    /// How long planning and clean-up go on trying a store that is down.
    pub store_timeout: Span,
    /// How long the input of a failed job's last tasks is kept, for replay.
    pub keep_failed_data_for: Span,
    /// How long a finished job's status and logs are kept.
    pub keep_jobs_for: Span,
    /// How many finished jobs are kept for each tenant.
    pub keep_jobs: u32,
    /// The most stages that a job may have.
    pub max_stages: u32,
    /// The most splits, and so map tasks, that a stage may have.
    pub max_splits: u32,
    /// The most reducers that a stage may have.
    pub max_reducers: u32,
    /// How long publishing goes on trying. A cluster never gives up, but somebody is waiting for a `run` to end.
    #[serde(skip)]
    pub publish_timeout: Option<Span>,
    /// Whether jobs resume after this process dies. False for `shufflebox run`.
    #[serde(skip)]
    pub resumes_jobs: bool,
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        Self {
            worker_timeout: Span::seconds(10),
            no_capacity_timeout: Span::seconds(600),
            preempt_after: Span(Duration::from_millis(500)),
            speculate_after: Span(Duration::from_millis(500)),
            locality_wait: Span::seconds(1),
            set_aside_time: Span::seconds(60),
            store_timeout: Span::seconds(600),
            keep_failed_data_for: Span::seconds(3600),
            keep_jobs_for: Span::seconds(7 * 86_400),
            keep_jobs: 10_000,
            max_stages: 1000,
            max_splits: 2_000_000,
            max_reducers: 100_000,
            publish_timeout: None,
            resumes_jobs: true,
        }
    }
}

impl SchedulerConfig {
    /// Refuses values that no cluster could work with, naming the setting.
    pub fn check(&self) -> Result<(), String> {
        if self.worker_timeout.0 < Duration::from_millis(500) {
            return Err("worker_timeout must be at least 500ms".into());
        }
        let counts = [
            ("keep_jobs", self.keep_jobs),
            ("max_stages", self.max_stages),
            ("max_splits", self.max_splits),
            ("max_reducers", self.max_reducers),
        ];
        match counts.iter().find(|(_, count)| *count == 0) {
            Some((name, _)) => Err(format!("{name} must be at least 1")),
            None => Ok(()),
        }
    }
}
