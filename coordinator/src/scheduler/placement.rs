//! Placement: choosing the next task to start, and the worker for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use shufflebox_protocol::ids::{JobId, Phase, StageId, TaskId, WorkerId};
use shufflebox_protocol::sources::SourceList;
use shufflebox_protocol::work::{Shuffle, ShuffleSource, Work};

use super::Scheduler;
use super::job::Job;
use super::pool::RegisteredWorker;
use super::preferences::Wait;
use super::stage::Stage;
use super::tasks::TaskState;

/// How far down a job's queue to look, if the first tasks avoid every worker that has room.
pub(super) const LOOK_AHEAD: usize = 16;

impl Scheduler {
    /// Starts pending tasks until none finds room.
    pub(super) fn place_tasks(&mut self) {
        loop {
            self.refresh_preferences();
            let mut passed_over = Vec::new();
            let placement = self.next_placement(&mut passed_over);
            passed_over.into_iter().for_each(|job| self.advance_waits(job, Wait::Since(self.now)));
            let Some((id, task, worker)) = placement else { return };
            let job = self.job_mut(id);
            if let Some((preferences, _)) = job.tasks_mut(task).preferences_and_pending() {
                preferences.rotate();
            }
            let work = job.pending_packs.remove(&task).unwrap_or_else(|| self.work(id, task));
            self.start_attempt(id, task, work, worker);
        }
    }

    /// Chooses the next task and its worker, from the first job in line that can place one. Jobs ahead of it that had
    /// room but declined it are added to `passed_over`.
    pub(super) fn next_placement(&self, passed_over: &mut Vec<JobId>) -> Option<(JobId, TaskId, WorkerId)> {
        // On a full cluster these two checks end the search early.
        self.pool.with_free_core().next()?;
        let line: Vec<_> = self.jobs_in_line().iter().map(|job| &self.jobs[job]).collect();
        line.iter().find_map(|job| self.pool.with_room(job.container()).next())?;
        let mut reserved = BTreeSet::new();
        for job in line {
            if let Some((task, worker)) = self.find_room(job, &reserved) {
                return Some((job.id, task, worker));
            }
            if self.pool.with_room(job.container()).any(|worker| !reserved.contains(&worker)) {
                passed_over.push(job.id);
            }
            // The job fits nowhere now. Keep one worker from the jobs behind it, so that the worker empties. Otherwise
            // small containers would take each bit of room as it comes free, and starve large ones.
            let container = job.container();
            reserved.extend(self.pool.short_of_memory(container).find(|id| {
                let fits_once_emptier = |it: &RegisteredWorker| it.capacity.holds(container);
                !reserved.contains(id) && self.pool.get(*id).is_some_and(fits_once_emptier)
            }));
        }
        None
    }

    /// One of the job's pending tasks, and a worker outside `reserved` that has room for it. Replay packs go first.
    fn find_room(&self, job: &Job, reserved: &BTreeSet<WorkerId>) -> Option<(TaskId, WorkerId)> {
        let rooms = || self.pool.with_room(job.container()).filter(|worker| !reserved.contains(worker));
        let roomiest = rooms().next()?;
        if let Some(task) = job.pending_packs.keys().next() {
            return Some((*task, roomiest));
        }
        job.open_phases().find_map(|open| {
            self.preferred_room(job, &open, |worker| !reserved.contains(&worker)).or_else(|| {
                self.tasks_for_any_worker(job, &open).find_map(|index| {
                    let suits = self.placement_filter(job, open.stage, open.tasks.get(index)?);
                    Some((open.task(index), rooms().find(|worker| suits(*worker))?))
                })
            })
        })
    }

    /// Makes a test of whether the task may run on a worker.
    ///
    /// A task avoids the workers that its stage excludes and, less strongly, those on which it has failed. If that
    /// rules out every worker that is large enough, the least avoided ones are allowed.
    pub(super) fn placement_filter<'a>(
        &self,
        job: &'a Job,
        stage: u32,
        task: &'a TaskState,
    ) -> impl Fn(WorkerId) -> bool + use<'a> {
        let objection = move |worker| (job.excludes(stage, worker), task.avoids(worker));
        let mut mildest = (true, true);
        for worker in self.pool.large_enough(job.container()) {
            mildest = mildest.min(objection(worker));
            if mildest == (false, false) {
                break;
            }
        }
        move |worker| objection(worker) == mildest
    }

    /// What a worker must be told to run the task.
    pub(super) fn work(&mut self, id: JobId, task: TaskId) -> Work {
        let job = self.jobs.get_mut(&id).expect("the job is known");
        match task.phase {
            Phase::Describe => {
                let mut spec = job.submission.spec.clone();
                Arc::make_mut(&mut spec).start_time = Some(job.start_time());
                Work::Describe { tenant: job.tenant().clone(), spec, sizes: job.sizes().into() }
            }
            Phase::Inspect => Work::Inspect(job.inspected_inputs().into()),
            Phase::Sample => Work::Sample(job.split(task).into()),
            Phase::Map => Work::Map(job.split(task).into()),
            Phase::Reduce => {
                let Stage { ref maps, digest, .. } = job.stages[&task.stage];
                let (maps, timeout) = (maps.count(), self.settings.worker_timeout);
                let sources = self.sources(StageId { job: id, stage: task.stage });
                let sources_version = sources.map_or(0, |list| list.version());
                Work::Reduce(Arc::new(Shuffle { sources_version, maps, digest, timeout }))
            }
        }
    }

    /// The workers that have the stage's map output. None while a map has no winner, or a source has yet to rejoin.
    pub fn sources(&mut self, id: StageId) -> Option<Arc<SourceList>> {
        let stage = self.jobs.get_mut(&id.job)?.stages.get_mut(&id.stage)?;
        // A source that has yet to rejoin is always in `unconfirmed_wins`, so checking those first usually saves
        // building an incomplete list.
        let is_absent = |worker: &WorkerId| self.pool.get(*worker).is_none();
        let may_be_whole = stage.maps.all_won() && !stage.unconfirmed_wins.keys().any(is_absent);
        if stage.source_list.is_none() && may_be_whole {
            let source = |&worker| Some(ShuffleSource { worker, url: self.pool.get(worker)?.url.clone() });
            let sources = stage.sources.keys().map(source).collect::<Option<_>>()?;
            stage.source_list = Some(Arc::new(SourceList::new(sources)));
        }
        stage.source_list.clone()
    }

    /// Whether any ready worker could hold the job's container, if it were idle.
    pub(super) fn fits_some_worker(&self, job: &Job) -> bool {
        self.pool.large_enough(job.container()).next().is_some()
    }

    /// What the job waits for, if it has tasks that no worker could hold.
    pub(super) fn lack_of_capacity(&self, job: &Job) -> Option<String> {
        let container = job.container();
        if job.pending_containers() == 0 || self.fits_some_worker(job) {
            return None;
        }
        Some(match self.pool.largest() {
            Some(largest) => format!(
                "a worker with {} of memory: the largest has {largest}, so lower --memory or add one",
                container.memory
            ),
            None if self.pool.iter().any(|(_, worker)| worker.bad_certificate) => {
                "a worker whose certificate covers the host that it advertises: see the workers' logs".into()
            }
            None if self.pool.iter().next().is_some() => "a worker: all are draining or set aside".into(),
            None => "a worker: the cluster has none".into(),
        })
    }
}
