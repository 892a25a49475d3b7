//! Placing tasks by their [preferences](super::preferences), and bounding the wait for that.

use shufflebox_protocol::ids::{JobId, Phase, TaskId, WorkerId};

use super::Scheduler;
use super::graph::OpenPhase;
use super::job::Job;
use super::placement::LOOK_AHEAD;
use super::preferences::{Place, Preferences, Wait};

impl Scheduler {
    /// Brings the preferences of the running stages up to date with the pool and the time.
    pub(super) fn refresh_preferences(&mut self) {
        let gained_room = self.pool.take_gained_room();
        if self.pool.with_free_core().next().is_none() {
            return;
        }
        let (pool, waits_end) = (&self.pool, self.now - self.settings.locality_wait.0);
        for job in self.jobs.values_mut() {
            let container = job.container();
            for index in &job.incomplete_stages {
                let stage = job.stages.get_mut(index).expect("the stage has started");
                for tasks in [&mut stage.maps, &mut stage.reducers] {
                    let Some((preferences, pending)) = tasks.preferences_and_pending() else { continue };
                    for (id, worker) in gained_room.iter().filter_map(|id| Some((*id, pool.get(*id)?))) {
                        preferences.offer(&worker.host);
                        preferences.offer(&Place::Worker(id));
                    }
                    preferences.prune(pending, |place| {
                        pool.ready_at(place).any(|(_, it)| it.free().holds(container))
                    });
                    match preferences.wait {
                        Wait::Since(since) if since <= waits_end => preferences.wait = Wait::Over,
                        Wait::NotBegun | Wait::Since(_) => {
                            let has_worker = |place: &Place| {
                                pool.ready_at(place).any(|(_, it)| it.capacity.holds(container))
                            };
                            preferences.advance_cursor(pending, has_worker);
                        }
                        Wait::Over => {}
                    }
                }
            }
        }
    }

    /// Finds a pending task of the phase and a worker that it prefers. The worker must have room and pass `is_open`.
    pub(super) fn preferred_room(
        &self,
        job: &Job,
        open: &OpenPhase,
        is_open: impl Fn(WorkerId) -> bool,
    ) -> Option<(TaskId, WorkerId)> {
        open.tasks.preferences()?.candidates().take(LOOK_AHEAD).find_map(|(place, queue)| {
            queue.take(LOOK_AHEAD).filter(|index| open.tasks.pending().contains(index)).find_map(|index| {
                let suits = self.placement_filter(job, open.stage, open.tasks.get(index)?);
                let rooms = (self.pool.ready_at(place)).filter(|(id, worker)| {
                    worker.free().holds(job.container()) && is_open(*id) && suits(*id)
                });
                Some((open.task(index), rooms.max_by_key(|(_, worker)| worker.free().memory)?.0))
            })
        })
    }

    /// The first few pending tasks of the phase that may take any worker now.
    pub(super) fn tasks_for_any_worker(&self, job: &Job, open: &OpenPhase) -> impl Iterator<Item = u32> {
        let pending = open.tasks.pending();
        let waiting = (open.tasks.preferences())
            .filter(|preferences| preferences.wait != Wait::Over && !self.settings.locality_wait.0.is_zero());
        let further_on = waiting.map(Preferences::cursor).filter(|index| pending.contains(index));
        pending.iter().copied().take(LOOK_AHEAD).chain(further_on).filter(move |&index| {
            let Some((preferences, task)) = waiting.zip(open.tasks.get(index)) else { return true };
            let suits = self.placement_filter(job, open.stage, task);
            let mut preferred = preferences.places_of(index).flat_map(|place| self.pool.ready_at(place));
            !preferred.any(|(id, worker)| worker.capacity.holds(job.container()) && suits(id))
        })
    }

    /// Advances the locality wait of each of the job's open phases to `wait`. A wait that has begun is not restarted.
    pub(super) fn advance_waits(&mut self, id: JobId, wait: Wait) {
        let job = self.job_mut(id);
        let open = job
            .open_phases()
            .filter(|open| open.tasks.preferences().is_some() && !open.tasks.pending().is_empty());
        for task in open.map(|open| open.task(0)).collect::<Vec<_>>() {
            let preferences = job.tasks_mut(task).preferences_mut();
            if preferences.wait == Wait::NotBegun || wait == Wait::Over {
                preferences.wait = wait;
            }
        }
    }

    /// Whether the job passes over room that it could have, to wait for workers that its tasks prefer.
    pub(super) fn waits_for_locality(&self, job: &Job) -> bool {
        let is_waiting = |open: OpenPhase| {
            !open.tasks.pending().is_empty()
                && open.tasks.preferences().is_some_and(|it| matches!(it.wait, Wait::Since(_)))
        };
        job.open_phases().any(is_waiting) && self.pool.with_room(job.container()).next().is_some()
    }
}

impl Job {
    /// Makes a reducer prefer the worker on which it was fetching. That worker keeps the fetched segments until the
    /// stage is released.
    pub(super) fn prefer_fetcher(&mut self, task: TaskId, worker: WorkerId) {
        assert_eq!(task.phase, Phase::Reduce, "only reducers fetch");
        let preferences = self.tasks_mut(task).preferences_mut();
        preferences.set(task.index, [Place::Worker(worker)]);
        preferences.wait = Wait::NotBegun;
    }
}
