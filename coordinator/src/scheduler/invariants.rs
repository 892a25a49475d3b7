//! The check of the invariants that the [parent module](super) lists, for tests.

use std::collections::BTreeSet;

use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::ids::{AttemptId, Phase};
use shufflebox_protocol::work::Resources;

use super::lifecycle::Lifecycle;
use super::stage::Stage;
use super::{Job, Scheduler};

impl Scheduler {
    /// Panics if an invariant does not hold. It looks at every attempt, so it is too slow for a cluster to call.
    pub fn check_invariants(&self) {
        self.check_workers();
        assert_eq!(self.next_placement(&mut Vec::new()), None, "a task waits that could start");
        let (mut running, mut winners) = (0, 0);
        for job in self.jobs.values() {
            running += job.running.len();
            self.check_attempts(job);
            if job.lifecycle() != Lifecycle::Done {
                self.check_tasks(job);
                job.stages.values().for_each(check_map_output);
                check_graph(job);
                winners +=
                    job.ended_attempts.iter().filter(|attempt| attempt.state == AttemptState::Won).count();
            }
        }
        assert_eq!(running, self.attempts.len(), "each attempt is listed by one job");
        assert_eq!(winners, self.winners.len(), "the winners are those of the jobs that are not cleaned up");
        for (name, tenant) in &self.tenants {
            let attempts = self.jobs.values().filter(|job| job.tenant() == name).flat_map(|job| &job.running);
            assert_eq!(
                tenant.used,
                self.containers_of(attempts),
                "the use of {name} is that of its attempts"
            );
        }
    }

    fn containers_of<'a>(&self, attempts: impl IntoIterator<Item = &'a AttemptId>) -> Resources {
        attempts.into_iter().fold(Resources::default(), |sum, id| sum + self.attempts[id].container)
    }

    fn check_workers(&self) {
        let (mut attempts, mut capacity) = (0, Resources::default());
        for (id, worker) in self.pool.iter() {
            let running = self.containers_of(&worker.attempts);
            assert!(worker.capacity.holds(running), "{id} is given more than its capacity");
            let used = worker.stopping.values().fold(running, |sum, stopping| sum + stopping.container);
            assert_eq!(worker.used, used, "the use of {id} is that of its attempts");
            assert!(
                worker.attempts.iter().all(|it| self.attempts[it].worker == id),
                "{id} lists another's attempt"
            );
            attempts += worker.attempts.len();
            capacity = capacity + worker.capacity;
        }
        assert_eq!(attempts, self.attempts.len(), "each attempt is listed by one worker");
        assert_eq!(capacity, self.pool.capacity(), "the cluster's capacity is that of its workers");
        let is_in_use = |host| self.pool.iter().any(|(_, worker)| &worker.host == host);
        assert!(self.pool.hosts().all(is_in_use), "a host is listed after its last worker has gone");
    }

    fn check_attempts(&self, job: &Job) {
        let bytes: u64 = job.running.iter().map(|id| self.attempts[id].counted_bytes()).sum();
        assert_eq!(job.running_bytes, bytes, "what a job is writing is what its attempts are");
        for attempt in job.running.iter().map(|id| &self.attempts[id]).filter(|attempt| !attempt.is_pack()) {
            let (id, task) = (attempt.id, attempt.task);
            assert!(job.admitted && job.lifecycle() == Lifecycle::Running, "{id} runs, and its job does not");
            assert!(!job.has_completed(task.stage), "{id} runs {task}, whose stage is complete");
            let state = job.tasks(task.stage, task.phase).and_then(|tasks| tasks.get(task.index));
            let state = state.expect("an attempt's task exists");
            assert!(state.running.contains(&id) && state.winner.is_none(), "{task} does not wait for {id}");
            let mut others = state.running.iter().filter(|other| **other != id);
            assert!(
                state.running.len() <= 2 && others.all(|other| self.attempts[other].worker != attempt.worker),
                "{task} has too many attempts, or two on one worker"
            );
        }
    }

    fn check_tasks(&self, job: &Job) {
        let attempts = job.running.iter().map(|id| &self.attempts[id]).filter(|attempt| !attempt.is_pack());
        let running: BTreeSet<_> = attempts.map(|attempt| attempt.task).collect();
        let stages = job.stages.keys().chain(job.describe_tasks.keys());
        for (stage, phase) in stages.flat_map(|&stage| Phase::ALL.map(|phase| (stage, phase))) {
            let Some(tasks) = job.tasks(stage, phase) else { continue };
            let running = running.iter().filter(|task| (task.stage, task.phase) == (stage, phase)).count();
            let counted = tasks.pending().len() + running + tasks.won() as usize;
            assert_eq!(counted, tasks.count() as usize, "each {phase:?} task is pending, running or won");
        }
    }
}

fn check_graph(job: &Job) {
    let Some(plan) = &job.plan else { return };
    for (&index, stage) in &job.stages {
        assert!(index < plan.settled(), "the provisional stage {index} has started");
        assert_eq!(
            job.incomplete_stages.contains(&index),
            !stage.is_complete(),
            "stage {index} is listed wrongly"
        );
        for earlier in plan.graph().dependencies(index) {
            assert!(
                job.has_completed(earlier),
                "stage {index} has started before stage {earlier} is complete"
            );
            let Stage { stage_output, output_size, .. } = &job.stages[&earlier];
            let is_removed = stage_output.is_empty() && output_size.bytes > 0;
            assert!(stage.is_complete() || !is_removed, "stage {index} reads output that is removed");
        }
    }
}

fn check_map_output(stage: &Stage) {
    let held = || stage.sources.values().flatten();
    let expected = stage.maps.iter().filter(|task| task.winner.is_some() && stage.shuffles()).count();
    assert_eq!(held().count(), expected, "each winning map's output is on one worker");
    let has_won = |map: &u32| stage.maps.get(*map).is_some_and(|task| task.winner.is_some());
    assert!(held().all(has_won), "a worker is a source for a map with no winner");
    assert!(stage.sources.values().all(|maps| !maps.is_empty()), "a source has no map output");
    assert!(
        stage.unconfirmed_wins.keys().all(|it| stage.sources.contains_key(it)),
        "a lost source is waited for"
    );
}
