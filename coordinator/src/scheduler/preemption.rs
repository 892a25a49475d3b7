//! Preemption: stopping attempts of tenants above their fair share, for a tenant that has waited too long.
//!
//! Each tick is one round:
//!
//! 1. **Find the starved tenants,** whose tasks have found no room for `preempt_after`.
//! 2. **List candidate workers** for each of their jobs, the cheapest first. Workers whose attempts are stopping
//!    anyway come before those that need a new victim.
//! 3. **Choose victims** on a candidate until one container fits, or pass it over if that cannot be done fairly.
//! 4. **Stop the victims,** and note the room as promised, so that this round does not count it twice.
//!
//! Nothing is reserved beyond the round: ordinary placement hands out the room once the victims have stopped. Call the
//! starved tenant the taker. A container is preempted only if its tenant's rank with it is higher than the taker's
//! would be with one more, and if the taker then comes first in line. So the room does go to the taker, every
//! preemption makes shares more even, and none is undone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::api::WorkerState;
use shufflebox_protocol::ids::{AttemptId, JobId, TenantName, WorkerId};
use shufflebox_protocol::work::Resources;

use super::Scheduler;
use super::attempts::{AttemptOutcome, RunningAttempt};
use super::job::Job;
use super::preferences::Wait;

/// The room that this round has made so far, which will be free when its victims have stopped.
#[derive(Default)]
struct Promised {
    to_tenant: BTreeMap<TenantName, Resources>,
    on_worker: BTreeMap<WorkerId, Resources>,
}

/// A worker on which preemption may make room for one container.
struct Candidate {
    worker: WorkerId,
    /// False if the worker is listed for an attempt that is already stopping. No further attempt may then be stopped.
    allows_victims: bool,
}

impl Scheduler {
    /// Runs one round of preemption.
    pub(super) fn preempt(&mut self) {
        let waiting = self.jobs_in_line();
        let starved = self.starved_tenants(&waiting);
        let mut promised = Promised::default();
        for job in waiting {
            if starved.contains(self.jobs[&job].tenant()) && !self.waits_for_locality(&self.jobs[&job]) {
                self.make_room(job, &mut promised);
            }
        }
        self.place_tasks();
    }

    /// Step 1: returns the starved tenants and restarts their waits, which gives their victims time to stop.
    fn starved_tenants(&mut self, waiting_jobs: &[JobId]) -> BTreeSet<TenantName> {
        let waiting: BTreeSet<_> = waiting_jobs.iter().map(|job| self.jobs[job].tenant()).collect();
        let mut starved = BTreeSet::new();
        for (name, tenant) in &mut self.tenants {
            let since = tenant.waiting_since.unwrap_or(self.now);
            let is_starved = waiting.contains(name) && self.now >= since + self.settings.preempt_after.0;
            tenant.waiting_since = (waiting.contains(name) && !is_starved).then_some(since);
            starved.extend(is_starved.then(|| name.clone()));
        }
        starved
    }

    /// Steps 2 to 4, for as many of the job's pending containers as is fair.
    fn make_room(&mut self, id: JobId, promised: &mut Promised) {
        let job = &self.jobs[&id];
        let (name, container, mut wanted) = (job.tenant().clone(), job.container(), job.pending_containers());
        let to_tenant = promised.to_tenant.entry(name.clone()).or_default();
        for Candidate { worker, allows_victims } in
            self.candidates(job, self.tenants[&name].used + *to_tenant)
        {
            let (job, has) = (&self.jobs[&id], self.tenants[&name].used + *to_tenant);
            if wanted == 0 || !self.may_grow(job, has) {
                break;
            }
            let on_worker = promised.on_worker.entry(worker).or_default();
            let victims = self.choose_victims(worker, *on_worker, job, has);
            let Some(victims) = victims.filter(|victims| allows_victims || victims.is_empty()) else {
                continue;
            };
            if !victims.is_empty() {
                // End the job's locality wait. If it declined the freed room, the victim's tenant would get it back.
                self.advance_waits(id, Wait::Over);
            }
            for victim in victims {
                self.totals.attempts_preempted += 1;
                self.end_attempt(victim, AttemptOutcome::Stopped);
            }
            *on_worker = *on_worker + container;
            *to_tenant = *to_tenant + container;
            wanted -= 1;
        }
    }

    /// Step 2, for a job whose tenant `has` this much. A worker is listed once for each container that it could free.
    fn candidates(&self, job: &Job, has: Resources) -> Vec<Candidate> {
        // Return early if no tenant ranks high enough to be preempted. On a busy cluster with settled shares, this
        // saves sorting every attempt.
        let taker_after =
            self.tenants[job.tenant()].rank_of_last_container(self.share(has + job.container()));
        if self
            .tenants
            .values()
            .all(|other| other.rank_of_last_container(self.share(other.used)) <= taker_after)
        {
            return Vec::new();
        }
        let emptying = self.pool.iter().flat_map(|(worker, state)| {
            state.stopping.values().map(move |_| Candidate { worker, allows_victims: false })
        });
        let mut others: Vec<_> =
            self.attempts.values().filter(|it| self.jobs[&it.job].tenant() != job.tenant()).collect();
        others.sort_by_key(|attempt| cheapest_first(attempt));
        emptying
            .chain(others.iter().map(|it| Candidate { worker: it.worker, allows_victims: true }))
            .collect()
    }

    /// Step 3: the attempts that must stop for one of the job's containers to fit on the worker, beside the room that
    /// is `promised` there. None if the job cannot use the worker, or the room cannot be made fairly.
    fn choose_victims(
        &self,
        id: WorkerId,
        promised: Resources,
        job: &Job,
        has: Resources,
    ) -> Option<Vec<AttemptId>> {
        let worker = self.pool.get(id).filter(|worker| worker.state() == WorkerState::Ready)?;
        if let Some((stage, next)) =
            job.open_phases().find_map(|it| Some((it.stage, it.tasks.get(*it.tasks.pending().first()?)?)))
            && !self.placement_filter(job, stage, next)(id)
        {
            return None;
        }
        let taker = &self.tenants[job.tenant()];
        let taker_before = taker.rank(self.share(has));
        let taker_after = taker.rank_of_last_container(self.share(has + job.container()));

        let mut attempts: Vec<_> = worker.attempts.iter().map(|attempt| &self.attempts[attempt]).collect();
        attempts.sort_by_key(|attempt| cheapest_first(attempt));
        let mut needed =
            attempts.iter().fold(promised + job.container(), |sum, attempt| sum + attempt.container);
        let mut left = BTreeMap::new();
        let mut victims = Vec::new();
        for attempt in attempts {
            if worker.capacity.holds(needed) {
                break;
            }
            let name = self.jobs[&attempt.job].tenant();
            let giver = &self.tenants[name];
            let used = left.entry(name).or_insert(giver.used);
            let evens_shares = giver.rank_of_last_container(self.share(*used)) > taker_after;
            let taker_goes_first = giver.rank(self.share(*used - attempt.container)) > taker_before;
            if evens_shares && taker_goes_first {
                *used = *used - attempt.container;
                needed = needed - attempt.container;
                victims.push(attempt.id);
            }
        }
        worker.capacity.holds(needed).then_some(victims)
    }
}

/// Orders attempts by the work that stopping them loses: speculative attempts first, and then the youngest.
fn cheapest_first(attempt: &RunningAttempt) -> impl Ord + use<> {
    (!attempt.speculative, Reverse(attempt.id))
}
