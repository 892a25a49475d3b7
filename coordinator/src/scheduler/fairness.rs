//! Weighted dominant resource fairness: who gets the next container.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use shufflebox_protocol::api::Policy;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::work::Resources;

use super::job::Job;
use super::storage_quota::QuotaLeft;
use super::{Scheduler, Time};

/// The tolerance in comparing shares. They are quotients of floats, and three tenths must not come out above 0.3.
const ROUNDING: f64 = 1e-9;

/// What a tenant is entitled to, and what it has at the moment.
#[derive(Default)]
pub struct TenantAllocation {
    /// Its weight, guarantee and limits.
    pub policy: Policy,
    /// The containers of its running attempts.
    pub used: Resources,
    /// The serial number of its latest attempt. Of two tenants with equal rank, the lower goes first.
    pub last_served: u64,
    /// When its tasks began to wait for room, if they are waiting.
    pub waiting_since: Option<Time>,
    /// What is left of its storage quota. None if it has no quota, or none has been measured yet.
    pub(super) quota_left: Option<QuotaLeft>,
}

impl TenantAllocation {
    /// The tenant's rank if it held `share`. The lowest rank is served first. Below its guarantee a tenant ranks
    /// from -1 to 0; otherwise its rank is its share divided by its weight.
    pub fn rank(&self, share: f64) -> f64 {
        if share + ROUNDING < self.policy.guaranteed_share {
            share / self.policy.guaranteed_share - 1.0
        } else {
            share / self.policy.weight
        }
    }

    /// The rank just below `share`. The higher it is, the easier the tenant's last container is to preempt. It differs
    /// from [`Self::rank`] for a container that exactly fills the guarantee, which must be safe from preemption.
    pub fn rank_of_last_container(&self, share: f64) -> f64 {
        self.rank(share - 2.0 * ROUNDING)
    }
}

impl Scheduler {
    /// The dominant share of `used`: the larger of its fractions of the cluster's cores and memory.
    pub(super) fn share(&self, used: Resources) -> f64 {
        let all = self.pool.capacity();
        let cores = f64::from(used.cores) / f64::from(all.cores.max(1));
        cores.max(used.memory.0 as f64 / all.memory.0.max(1) as f64)
    }

    /// Whether the job's tenant, which has `used`, stays within its `max_share` with one more of the job's containers.
    /// A first container is always allowed.
    pub(super) fn may_grow(&self, job: &Job, used: Resources) -> bool {
        let max_share = self.tenants[job.tenant()].policy.max_share;
        used.cores == 0 || self.share(used + job.container()) <= max_share + ROUNDING
    }

    /// The jobs that want a container and may have one, in the order in which they are served: by their tenant's rank,
    /// then by priority, then by their own share. Ties go to whoever has waited longest, so that nobody waits for ever.
    pub(super) fn jobs_in_line(&self) -> Vec<JobId> {
        let mut line: Vec<_> =
            (self.jobs.values().filter(|job| job.pending_containers() > 0 && self.fits_some_worker(job)))
                .map(|job| (job, &self.tenants[job.tenant()]))
                .map(|(job, tenant)| {
                    let between_tenants = (tenant.rank(self.share(tenant.used)), tenant.last_served);
                    let share = self.share(job.container()) * job.running.len() as f64;
                    let priority = Reverse(job.submission.spec.priority);
                    ((between_tenants, priority, share, job.last_served, job.submitted_at), job.id)
                })
                .collect();
        line.sort_by(|a, b| a.partial_cmp(b).expect("ranks are numbers"));
        // A job that waits for room within its tenant's maximum is not passed by smaller ones.
        let mut at_maximum = BTreeSet::new();
        line.retain(|(_, job)| {
            let job = &self.jobs[job];
            if !self.may_grow(job, self.tenants[job.tenant()].used) {
                at_maximum.insert(job.tenant());
            }
            !at_maximum.contains(job.tenant())
        });
        line.into_iter().map(|(_, job)| job).collect()
    }
}
