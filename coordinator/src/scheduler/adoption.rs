//! Adoption: carrying on with the attempts that an earlier coordinator started, after a restart or a takeover.
//!
//! The journal has no running attempts, but it lists the workers. The scheduler expects those back, and each one's first
//! poll makes a [`Claim`] for every attempt that it still runs or has finished meanwhile.
//!
//! ```text
//! start ── every expected worker is back, or a short wait ends ─── `worker_timeout` passes ──▶
//!       restored jobs start no task     │    claims are still taken       │ the absent workers are forgotten
//! ```
//!
//! | A claim must not be adopted if | What prevents that |
//! |---|---|
//! | It follows from records that the journal lacks | Orders wait for the journal, so no worker has such an attempt |
//! | An earlier coordinator ended it | The journal then has a record of its end, since orders wait for the journal |
//! | Its worker may yet be told that it lost, and delete its files | A poll counts only if it has this epoch, and from then on its worker refuses older ones |
//! | This coordinator has turned it down once | Only a worker's first poll is searched for claims |
//! | The journal was restored from a backup | That starts a new history, and expects no worker |

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::ids::{AttemptId, Phase, StageId, WorkerId};
use shufflebox_protocol::work::{Claim, Poll};
use url::Url;

use super::attempts::Delivery;
use super::lifecycle::Lifecycle;
use super::{Effect, Scheduler, Time};

/// The longest that restored jobs wait for workers, however long `worker_timeout` is.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// What the scheduler keeps while workers from before its start may still come back.
pub struct Rejoin {
    /// When the wait began.
    pub since: Time,
    /// The workers that the journal lists, and that have not polled yet.
    expected: BTreeMap<WorkerId, Url>,
    /// The listed workers by URL. A new worker at one of these URLs shows that the old one has gone.
    by_url: BTreeMap<Url, WorkerId>,
    /// The attempts of running jobs that ended without winning.
    ended: HashSet<AttemptId>,
    /// The attempts that have been adopted so far.
    adopted: HashSet<AttemptId>,
}

impl Rejoin {
    pub fn new(since: Time) -> Self {
        let (expected, by_url, ended, adopted) = Default::default();
        Self { since, expected, by_url, ended, adopted }
    }
}

impl Scheduler {
    /// Expects the journal's workers to rejoin. Call it after [`Self::restore`]. The restored jobs start no task until
    /// those workers have reported their attempts, or a short wait has passed.
    pub fn expect_workers(&mut self, workers: BTreeMap<WorkerId, Url>) {
        let Some(rejoin) = self.rejoin.as_mut().filter(|_| !workers.is_empty()) else { return };
        rejoin.by_url = workers.iter().map(|(id, url)| (url.clone(), *id)).collect();
        rejoin.expected = workers;
        for job in self.jobs.values_mut().filter(|job| job.lifecycle() == Lifecycle::Running) {
            job.awaits_workers = job.admitted;
            // A job that is queued now may have run before, and may be admitted before its workers rejoin.
            let ended = job.ended_attempts.iter().filter(|attempt| attempt.state != AttemptState::Won);
            rejoin.ended.extend(ended.map(|attempt| attempt.id));
        }
    }

    /// Whether the token is that of an attempt which a worker may be about to claim.
    pub fn may_adopt_token(&self, token: &str) -> bool {
        self.rejoin.as_ref().is_some_and(|rejoin| !rejoin.expected.is_empty())
            && self.attempt_of_token(token).is_some_and(|id| self.is_unaccounted_for(id))
    }

    /// Whether an earlier coordinator started the attempt, and nothing more is known of it.
    fn is_unaccounted_for(&self, id: AttemptId) -> bool {
        id.boot < self.epoch.boot
            && !self.attempts.contains_key(&id)
            && !self.winners.contains(&id)
            && self.rejoin.as_ref().is_some_and(|rejoin| !rejoin.ended.contains(&id))
    }

    /// Notes a worker's first poll, and says whether the worker was expected, so that its claims count.
    pub(super) fn note_arrival(&mut self, poll: &Poll) -> bool {
        let Some(rejoin) = &mut self.rejoin else { return false };
        let was_expected = rejoin.expected.remove(&poll.worker).is_some();
        if let Some(&predecessor) = rejoin.by_url.get(&poll.url).filter(|_| !was_expected)
            && rejoin.expected.remove(&predecessor).is_some()
        {
            self.effects.push(Effect::WorkerLeft(predecessor));
        }
        if rejoin.expected.is_empty() {
            self.release_jobs();
        }
        was_expected
    }

    /// Ends the waits for absent workers as they time out: first releases the jobs, and later forgets the workers.
    pub(super) fn tick_rejoin(&mut self) {
        let Some(rejoin) = &self.rejoin else { return };
        let (waited, timeout) = (self.since(rejoin.since), self.settings.worker_timeout.0);
        if waited >= LONGEST_HOLD.min(timeout / 2) {
            self.release_jobs();
        }
        if let Some(rejoin) = self.rejoin.take_if(|_| waited > timeout) {
            self.effects.extend(rejoin.expected.into_keys().map(Effect::WorkerLeft));
            self.lose_output_on(|pool, worker| pool.get(worker).is_none());
        }
    }

    fn release_jobs(&mut self) {
        self.jobs.values_mut().for_each(|job| job.awaits_workers = false);
    }

    /// Makes a claimed attempt a running one, if its task still has a use for it. Otherwise it stays unknown, and so is
    /// stopped or told that it lost.
    pub(super) fn adopt(&mut self, worker: WorkerId, claim: &Claim, is_fetching: bool) {
        if !self.is_adoptable(worker, claim, is_fetching) {
            return;
        }
        let Claim { attempt: id, job, task, ran_for } = *claim;
        if task.phase == Phase::Map {
            // The loss of a map's output has no record, so a second run of the map is the first sign of it.
            self.lose_maps(StageId { job, stage: task.stage }, &[task.index].into());
        }
        let work = self.work(job, task);
        let mut attempt = self.new_attempt(id, job, task, work, worker);
        attempt.delivery = Delivery::Seen;
        attempt.set_fetching(is_fetching);
        // No attempt is older than its job, whatever its worker's clock says.
        attempt.started_at = self.now - ran_for.0.min(self.since(self.jobs[&job].submitted_at));
        self.totals.attempts_adopted += 1;
        self.rejoin.as_mut().expect("only a rejoining worker has claims").adopted.insert(id);
        self.add_attempt(attempt);
    }

    fn is_adoptable(&self, worker: WorkerId, claim: &Claim, is_fetching: bool) -> bool {
        let Claim { attempt: id, task, .. } = *claim;
        let Some(job) = self.jobs.get(&claim.job) else { return false };
        let Some(state) = job.tasks(task.stage, task.phase).and_then(|tasks| tasks.get(task.index)) else {
            return false;
        };
        let stage = job.stages.get(&task.stage);
        let was_adopted = |winner| self.rejoin.as_ref().is_some_and(|it| it.adopted.contains(&winner));
        let is_wanted = match (task.phase, stage) {
            // A later attempt than the journal's winner is a second run. An adopted winner is merely a twin that came first.
            (Phase::Map, Some(stage)) if stage.shuffles() => {
                state.winner.is_none_or(|winner| winner < id && !was_adopted(winner))
            }
            // A fetching reducer would hold a container that the missing maps may need.
            (Phase::Reduce, Some(stage)) if is_fetching && !stage.maps.all_won() => false,
            _ => !state.has_won(),
        };
        let may_run_beside = match state.running[..] {
            [] => true,
            [other] => self.attempts[&other].worker != worker,
            _ => false,
        };
        self.is_unaccounted_for(id)
            && job.admitted
            && job.lifecycle() == Lifecycle::Running
            && !job.has_completed(task.stage)
            && is_wanted
            && may_run_beside
            && self.pool.get(worker).is_some_and(|worker| worker.free().holds(job.container()))
    }
}
