//! Finding room for pending tasks.

use std::collections::BTreeSet;
use std::sync::Arc;

use shufflebox_protocol::ids::{JobId, Phase, TaskId, WorkerId};
use shufflebox_protocol::work::{Shuffle, Source, Work};

use super::Scheduler;
use super::job::Job;
use super::pool::Worker;
use super::tasks::Task;

/// How far down a job's queue to look, if the first tasks avoid every worker that has room.
const LOOK_AHEAD: usize = 16;

impl Scheduler {
    pub(super) fn place_tasks(&mut self) {
        while let Some((job, task, worker)) = self.next_placement() {
            let work = self.job_mut(job).pending_packs.remove(&task).unwrap_or_else(|| self.work(job, task));
            self.start(job, task, work, worker);
        }
    }

    fn next_placement(&self) -> Option<(JobId, TaskId, WorkerId)> {
        self.pool.with_free_core().next()?;
        let claims: Vec<_> = self.claims().iter().map(|job| &self.jobs[job]).collect();
        claims.iter().find_map(|job| self.pool.with_room(job.container()).next())?;
        let mut reserved = BTreeSet::new();
        for job in claims {
            if let Some((task, worker)) = self.find_room(job, &reserved) {
                return Some((job.id, task, worker));
            }
            // Less deserving jobs must leave it one worker, or small containers would starve large ones.
            let container = job.container();
            reserved.extend(self.pool.with_free_core().find(|id| {
                let is_filling = |it: &Worker| it.capacity.holds(container) && !it.free().holds(container);
                !reserved.contains(id) && self.pool.get(*id).is_some_and(is_filling)
            }));
        }
        None
    }

    fn find_room(&self, job: &Job, reserved: &BTreeSet<WorkerId>) -> Option<(TaskId, WorkerId)> {
        let rooms = || self.pool.with_room(job.container()).filter(|worker| !reserved.contains(worker));
        let roomiest = rooms().next()?;
        if let Some(task) = job.pending_packs.keys().next() {
            return Some((*task, roomiest));
        }
        let (phase, tasks) = job.open_phase()?;
        tasks.pending().iter().take(LOOK_AHEAD).find_map(|&index| {
            let suits = self.suitability(job, tasks.get(index)?);
            Some((TaskId { stage: job.stage_index(), phase, index }, rooms().find(|worker| suits(*worker))?))
        })
    }

    /// A task keeps away from the workers that its stage shuns, and then from those that failed it,
    /// each for as long as that leaves it any.
    pub(super) fn suitability<'a>(
        &self,
        job: &'a Job,
        task: &'a Task,
    ) -> impl Fn(WorkerId) -> bool + use<'a> {
        let objection = move |worker| (job.shuns(worker), task.avoids(worker));
        let mut mildest = (true, true);
        for worker in self.pool.large_enough(job.container()) {
            mildest = mildest.min(objection(worker));
            if mildest == (false, false) {
                break;
            }
        }
        move |worker| objection(worker) == mildest
    }

    pub(super) fn work(&mut self, id: JobId, task: TaskId) -> Work {
        let job = self.jobs.get_mut(&id).expect("the job is known");
        let (stage, index) = (task.stage as usize, task.index as usize);
        match task.phase {
            Phase::Describe => {
                let mut spec = job.submission.spec.clone();
                Arc::make_mut(&mut spec).start_time.get_or_insert(job.submitted_at);
                Work::Describe { tenant: job.tenant().clone(), spec }
            }
            Phase::Sample => Work::Sample(job.stages[stage].sample_splits[index].clone()),
            Phase::Map => Work::Map(job.stages[stage].map_splits[index].clone()),
            Phase::Reduce => {
                let stage = &mut job.stages[stage];
                let source = |&worker| Some(Source { worker, url: self.pool.get(worker)?.url.clone() });
                let shuffle = stage.shuffle.get_or_insert_with(|| {
                    Arc::new(Shuffle {
                        sources: stage.sources.keys().filter_map(source).collect(),
                        maps: stage.maps.count(),
                        digest: stage.digest,
                        timeout: self.settings.worker_timeout,
                    })
                });
                Work::Reduce(shuffle.clone())
            }
        }
    }

    /// Whether any worker could hold the job's container, if it were idle.
    pub(super) fn could_hold(&self, job: &Job) -> bool {
        self.pool.large_enough(job.container()).next().is_some()
    }

    /// What the job waits for, if it has tasks that no worker could hold.
    pub(super) fn lack_of_capacity(&self, job: &Job) -> Option<String> {
        let container = job.container();
        if job.pending_containers() == 0 || self.could_hold(job) {
            return None;
        }
        Some(match self.pool.largest() {
            Some(largest) => format!(
                "a worker with {} of memory: the largest has {largest}, so lower --memory or add one",
                container.memory
            ),
            None if self.pool.iter().next().is_some() => "a worker: all are draining or set aside".into(),
            None => "a worker: the cluster has none".into(),
        })
    }
}
