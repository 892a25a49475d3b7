//! Taking back capacity that was lent out.
//!
//! A container is taken only if its tenant is better off before than the taker is after, and if the
//! taker then comes first in line. So every preemption makes shares more even, and none is undone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::api::WorkerState;
use shufflebox_protocol::ids::{AttemptId, JobId, TenantName, WorkerId};
use shufflebox_protocol::work::Resources;

use super::Scheduler;
use super::attempts::{Attempt, Ending};
use super::job::Job;

/// Room that one round of preemption has made, and that its takers will get when the victims have stopped.
#[derive(Default)]
struct Promised {
    to_tenant: BTreeMap<TenantName, Resources>,
    on_worker: BTreeMap<WorkerId, Resources>,
}

impl Scheduler {
    pub(super) fn preempt(&mut self) {
        let claims = self.claims();
        let waiting: BTreeSet<_> = claims.iter().map(|job| self.jobs[job].tenant()).collect();
        let mut overdue = BTreeSet::new();
        for (name, tenant) in &mut self.tenants {
            let since = tenant.waiting_since.unwrap_or(self.now);
            let is_overdue = waiting.contains(name) && self.now >= since + self.settings.preempt_after.0;
            tenant.waiting_since = (waiting.contains(name) && !is_overdue).then_some(since);
            overdue.extend(is_overdue.then(|| name.clone()));
        }
        let mut promised = Promised::default();
        for job in claims {
            if overdue.contains(self.jobs[&job].tenant()) {
                self.make_room(job, &mut promised);
            }
        }
        self.place_tasks();
    }

    fn make_room(&mut self, id: JobId, promised: &mut Promised) {
        let job = &self.jobs[&id];
        let (name, container, mut wanted) = (job.tenant().clone(), job.container(), job.pending_containers());
        let has = |scheduler: &Self, promised: &Promised| {
            scheduler.tenants[&name].used + promised.to_tenant.get(&name).copied().unwrap_or_default()
        };
        let to_beat = self.tenants[&name].rank_of_last_container(self.share(has(self, promised) + container));
        if self.tenants.values().all(|other| other.rank_of_last_container(self.share(other.used)) <= to_beat)
        {
            return;
        }
        let mut victims: Vec<_> =
            self.attempts.values().filter(|it| *self.jobs[&it.job].tenant() != name).collect();
        victims.sort_by_key(|attempt| cheapest_first(attempt));
        // Room that is on its way already comes before any new victim.
        let emptying = self.pool.iter().filter(|(_, worker)| !worker.stopping.is_empty());
        let emptying = emptying.flat_map(|(id, worker)| worker.stopping.values().map(move |_| (id, false)));
        let candidates: Vec<_> =
            emptying.chain(victims.iter().map(|attempt| (attempt.worker, true))).collect();

        for (worker, may_evict) in candidates {
            let taker = (&self.jobs[&id], has(self, promised));
            if wanted == 0 || !self.may_grow(taker.0, taker.1) {
                break;
            }
            let taken = promised.on_worker.get(&worker).copied().unwrap_or_default();
            let Some(victims) = self.victims_on(worker, taken, taker).filter(|it| may_evict || it.is_empty())
            else {
                continue;
            };
            for victim in victims {
                self.totals.attempts_preempted += 1;
                self.end(victim, Ending::Stopped);
            }
            promised.on_worker.insert(worker, taken + container);
            let to_tenant = promised.to_tenant.entry(name.clone()).or_default();
            *to_tenant = *to_tenant + container;
            wanted -= 1;
        }
    }

    /// The attempts that must go for one of the job's containers to fit, if it can be done fairly.
    fn victims_on(
        &self,
        id: WorkerId,
        taken: Resources,
        (job, has): (&Job, Resources),
    ) -> Option<Vec<AttemptId>> {
        let worker = self.pool.get(id).filter(|worker| worker.state() == WorkerState::Ready)?;
        if let Some((_, tasks)) = job.open_phase()
            && let Some(next) = tasks.pending().first()
            && !self.suitability(job, tasks.get(*next)?)(id)
        {
            return None;
        }
        let taker = &self.tenants[job.tenant()];
        let taker_before = taker.rank(self.share(has));
        let taker_after = taker.rank_of_last_container(self.share(has + job.container()));

        let mut attempts: Vec<_> = worker.attempts.iter().map(|attempt| &self.attempts[attempt]).collect();
        attempts.sort_by_key(|attempt| cheapest_first(attempt));
        let mut needed =
            attempts.iter().fold(taken + job.container(), |sum, attempt| sum + attempt.container);
        let mut left = BTreeMap::new();
        let mut victims = Vec::new();
        for attempt in attempts {
            if worker.capacity.holds(needed) {
                break;
            }
            let name = self.jobs[&attempt.job].tenant();
            let giver = &self.tenants[name];
            let used = left.entry(name).or_insert(giver.used);
            if giver.rank_of_last_container(self.share(*used)) > taker_after
                && giver.rank(self.share(*used - attempt.container)) > taker_before
            {
                *used = *used - attempt.container;
                needed = needed - attempt.container;
                victims.push(attempt.id);
            }
        }
        worker.capacity.holds(needed).then_some(victims)
    }
}

/// Twins cost nothing to lose, and the youngest attempts least.
fn cheapest_first(attempt: &Attempt) -> impl Ord + use<> {
    (!attempt.speculative, Reverse(attempt.id))
}
