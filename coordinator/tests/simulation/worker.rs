//! A worker that keeps to the protocol, on a machine that may not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use shufflebox_coordinator::scheduler::Record;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, StageId, WorkerId};
use shufflebox_protocol::sources::SourceList;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::{
    Assignment, Claim, Done, Epoch, EpochRelation, Eviction, Orders, Poll, Report, Resources, Running,
    Shuffle, Verdict, Work,
};
use url::Url;

use crate::model;
use crate::world::{Event, Millis, SimJob, WORKER_TIMEOUT, World};

const POLL_TIMEOUT: Millis = WORKER_TIMEOUT / 3;
/// How long a worker waits before it polls again, after refusing an answer.
const BACKOFF: Millis = 50;

/// A worker's state, and the faults of its machine.
#[derive(Default)]
pub struct SimWorker {
    capacity: Resources,
    /// Always set. It is optional only so that the rest can have defaults.
    url: Option<Url>,
    sequence: u64,
    pub epoch: Epoch,
    /// What each attempt in `running` or `finished` is for, unless it was told to stop.
    claims: BTreeMap<AttemptId, Claim>,
    pub running: BTreeMap<AttemptId, SimAttempt>,
    pub finished: Vec<Report>,
    evicted: Vec<Eviction>,
    pub outputs: BTreeMap<AttemptId, MapOutput>,
    /// The stages of which it keeps what a reducer had fetched when it ended early.
    pub fetched: BTreeSet<StageId>,
    pub draining: bool,

    pub frozen_until: Millis,
    /// Until when it cannot reach the coordinator.
    pub cut_off_until: Millis,
    /// Until when it cannot reach other workers, nor they it.
    pub isolated_until: Millis,
    pub disk_full_until: Millis,
    /// How many times longer than usual its tasks take, less one.
    pub extra_slowness: u64,
    /// Its maps come out wrong.
    pub has_bad_memory: bool,
}

/// An attempt that is running on a worker.
pub struct SimAttempt {
    pub assignment: Assignment,
    started_at: Millis,
    duration: Millis,
    pub fetching: bool,
    /// The list of sources, if it is a reducer and has got one.
    sources: Option<Arc<SourceList>>,
    pub stopped: bool,
    /// What it will have written to the store by its end.
    bytes: u64,
}

impl SimAttempt {
    fn progress(&self, now: Millis) -> f32 {
        ((now - self.started_at) as f32 / self.duration as f32).min(1.0)
    }
}

/// A map's output on a worker's disk.
pub struct MapOutput {
    stage: StageId,
    map: u32,
    digest: u64,
    pub has_won: bool,
    pub is_corrupt: bool,
}

impl SimWorker {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
            && self.finished.is_empty()
            && self.outputs.is_empty()
            && self.fetched.is_empty()
    }

    pub fn runs(&self, phase: Phase) -> bool {
        self.running.values().any(|run| run.assignment.task.phase == phase)
    }
}

impl World {
    pub fn add_worker(&mut self, cores: u32, gib: u64) -> WorkerId {
        self.last_worker += 1;
        let id = WorkerId(self.last_worker);
        let capacity = Resources { cores, memory: Size::gib(gib) };
        self.workers.insert(
            id,
            SimWorker { capacity, url: format!("http://host-{}", id.0).parse().ok(), ..SimWorker::default() },
        );
        self.poll(id);
        id
    }

    pub fn worker(&mut self, id: WorkerId) -> &mut SimWorker {
        self.workers.get_mut(&id).unwrap()
    }

    /// Has the worker throw a job off its full disk: its map output goes, and its attempts there fail.
    pub fn evict(&mut self, id: WorkerId, job: JobId) {
        let failure = FailureKind::Limit { limit: Limit::ScratchBytes }.because("evicted");
        let worker = self.worker(id);
        worker.outputs.retain(|_, output| output.stage.job != job);
        for (attempt, _) in worker.running.extract_if(.., |_, run| run.assignment.job == job) {
            worker.finished.push(report(attempt, Err(failure.clone())));
        }
        worker.evicted.push(Eviction { job, failure });
        self.poll(id);
    }

    pub fn worker_handles(&mut self, id: WorkerId, event: Event) {
        let latest = self.workers[&id].sequence;
        match event {
            Event::OrdersArrive { sequence, orders, .. } if sequence == latest => {
                match self.workers[&id].epoch.relation_to(orders.epoch) {
                    EpochRelation::Same => self.obey(id, orders),
                    EpochRelation::Deposed => {
                        self.after(BACKOFF, Event::PollTimesOut { worker: id, sequence })
                    }
                    // The simulation has one history, so only a new worker, which has nothing, finds it unrelated.
                    EpochRelation::Successor | EpochRelation::Unrelated => {
                        self.worker(id).epoch = orders.epoch;
                        self.poll(id);
                    }
                }
            }
            Event::PollTimesOut { sequence, .. } if sequence == latest => self.poll(id),
            Event::AttemptMoves { attempt, .. } => self.move_attempt(id, attempt),
            _ => {}
        }
    }

    /// The worker's next poll, which is not yet sent.
    pub fn next_poll(&mut self, id: WorkerId) -> Poll {
        let now = self.now;
        let worker = self.worker(id);
        worker.sequence += 1;
        let running = worker.running.iter().map(|(&attempt, run)| Running {
            attempt,
            container: run.assignment.container,
            progress: run.progress(now),
            fetching: run.fetching,
            written_bytes: (run.bytes as f32 * run.progress(now)) as u64,
        });
        let mut holding: Vec<_> = worker.outputs.values().map(|output| output.stage).collect();
        holding.extend(&worker.fetched);
        holding.sort();
        holding.dedup();
        Poll {
            worker: id,
            sequence: worker.sequence,
            epoch: worker.epoch,
            claims: worker
                .claims
                .values()
                .filter(|it| it.attempt.boot < worker.epoch.boot)
                .copied()
                .collect(),
            url: worker.url.clone().unwrap(),
            capacity: worker.capacity,
            draining: worker.draining,
            confinement: Default::default(),
            bad_certificate: false,
            leaving: worker.draining && worker.is_empty(),
            running: running.collect(),
            finished: worker.finished.clone(),
            holding,
            evicted: worker.evicted.clone(),
        }
    }

    pub fn poll(&mut self, id: WorkerId) {
        let poll = self.next_poll(id);
        self.send(id, |world| Event::PollArrives {
            boot: world.choose_coordinator(),
            poll: poll.clone().into(),
        });
        self.after(POLL_TIMEOUT, Event::PollTimesOut { worker: id, sequence: poll.sequence });
        if poll.leaving {
            self.workers.remove(&id);
        }
    }

    fn obey(&mut self, id: WorkerId, orders: Orders) {
        self.worker(id).evicted.clear();
        for Verdict { attempt, won } in orders.verdicts {
            let worker = self.workers.get_mut(&id).unwrap();
            worker.finished.retain(|report| report.attempt != attempt);
            worker.claims.remove(&attempt);
            if let Some(output) = worker.outputs.get_mut(&attempt).filter(|_| won) {
                assert!(self.durable_winners.contains(&attempt), "a crash could undo the win of {attempt}");
                output.has_won = true;
            } else if !won {
                worker.outputs.remove(&attempt);
                // Winners are forgotten only once their job is cleaned up, and has no staged files.
                let was_staged = self.staged.remove(&attempt).is_some();
                assert!(
                    !(was_staged && self.durable_winners.contains(&attempt)),
                    "the winner {attempt} deletes its file"
                );
            }
        }
        for assignment in orders.start {
            self.start_attempt(id, assignment);
        }
        for attempt in orders.stop {
            self.worker(id).claims.remove(&attempt);
            if let Some(run) = self.worker(id).running.get_mut(&attempt) {
                run.stopped = true;
                let delay = self.random.u64(1..50);
                self.after(delay, Event::AttemptMoves { worker: id, attempt });
            }
        }
        let is_kept =
            |attempt: &_, stage| !orders.discard.contains(attempt) && !orders.release.contains(&stage);
        self.worker(id).outputs.retain(|attempt, output| is_kept(attempt, output.stage));
        self.worker(id).fetched.retain(|stage| !orders.release.contains(stage));
        self.poll(id);
    }

    fn start_attempt(&mut self, id: WorkerId, assignment: Assignment) {
        let attempt = assignment.attempt;
        if let Work::Describe { spec, .. } = &assignment.work {
            assert!(spec.start_time.is_some(), "a job is described with no time for its clock");
        }
        assert!(self.started.insert(attempt), "{attempt} is started twice");
        let Assignment { job, task, .. } = assignment;
        let is_durable = match task.phase {
            Phase::Describe => self.journal.contains_key(&job),
            Phase::Inspect => self.records(job).iter().any(|it| matches!(it.record, Record::Planned(_))),
            _ => self.durable_stages.contains(&StageId { job, stage: task.stage }),
        };
        assert!(is_durable, "{task} starts on records that a crash could undo");
        *self.runs.entry((job, task)).or_default() += 1;
        let usual = match assignment.task.phase {
            Phase::Describe => 10,
            _ => self.random.u64(self.jobs[&assignment.job].task_time.clone()),
        };
        let job = &self.jobs[&assignment.job];
        let writes = job.stages[assignment.task.stage as usize].writers().0 == assignment.task.phase;
        let bytes = if writes { job.task_bytes } else { 0 };
        let (started_at, fetching) = (self.now, matches!(assignment.work, Work::Reduce(_)));
        let sources = fetching.then(|| self.ask_for_sources(&assignment)).flatten();
        let worker = self.worker(id);
        let duration = usual * (1 + worker.extra_slowness);
        let ran_for = Span(Duration::from_millis(duration / 2));
        worker.claims.insert(attempt, Claim { attempt, job: assignment.job, task, ran_for });
        worker.running.insert(
            attempt,
            SimAttempt { assignment, started_at, duration, fetching, sources, stopped: false, bytes },
        );
        let used =
            worker.running.values().fold(Resources::default(), |sum, run| sum + run.assignment.container);
        assert!(worker.capacity.holds(used), "{id} is over its capacity");
        self.after(
            if fetching { duration / 2 } else { duration },
            Event::AttemptMoves { worker: id, attempt },
        );
    }

    /// Takes an attempt to its end, or a reducer to the end of its fetching, which is half of its time.
    pub fn move_attempt(&mut self, id: WorkerId, attempt: AttemptId) {
        let Some(mut run) = self.worker(id).running.remove(&attempt) else { return };
        let Assignment { job, task, .. } = run.assignment;
        if self.jobs[&job].poison == Some(task) {
            self.workers.remove(&id);
            return;
        }
        // An attempt that is told to stop may finish all the same.
        let outcome = match &run.assignment.work {
            _ if run.stopped && (run.fetching || self.random.bool()) => {
                Err(FailureKind::Stopped.because("stopped"))
            }
            Work::Reduce(shuffle) if run.fetching => {
                let Some(sources) = run.sources.clone().or_else(|| self.ask_for_sources(&run.assignment))
                else {
                    self.worker(id).running.insert(attempt, run);
                    return self.after(200, Event::AttemptMoves { worker: id, attempt });
                };
                match self.fetch(id, StageId { job, stage: task.stage }, shuffle, &sources) {
                    Ok(()) => {
                        self.after(run.duration / 2, Event::AttemptMoves { worker: id, attempt });
                        run.fetching = false;
                        self.worker(id).running.insert(attempt, run);
                        return self.poll(id);
                    }
                    Err(kind) => Err(kind.because("cannot fetch")),
                }
            }
            _ => self.complete(id, &run.assignment),
        };
        self.worker(id).fetched.extend(run.fetching.then_some(StageId { job, stage: task.stage }));
        self.worker(id).finished.push(report(attempt, outcome));
        self.poll(id);
    }

    fn complete(&mut self, id: WorkerId, assignment: &Assignment) -> Result<Done> {
        let Assignment { attempt, job, task, .. } = *assignment;
        let worker = self.workers.get_mut(&id).unwrap();
        let mut done = model::success(&self.jobs[&job].stages, assignment);
        if self.now < worker.disk_full_until {
            return Err(FailureKind::Disk.because("no space left"));
        } else if self.jobs[&job].bug == Some(task) && done != Done::Packed {
            return Err(FailureKind::Guest.because("a bug"));
        }
        if let Done::Ran(result) = &mut done {
            let SimJob { task_bytes, edit_result, .. } = self.jobs[&job];
            result.stage_output.iter_mut().for_each(|file| file.size = task_bytes);
            result.counters.shuffle_bytes = if task.phase == Phase::Reduce { task_bytes } else { 0 };
            result.counters.output_bytes = task_bytes * result.files.len() as u64;
            edit_result(task, result);
        }
        match &mut done {
            Done::Inspected(found) => **found = self.jobs[&job].inspection.clone(),
            Done::Ran(result) if result.digest == 0 => drop(self.staged.insert(attempt, job)),
            Done::Ran(result) => {
                result.digest ^= u64::from(worker.has_bad_memory);
                let (stage, map, digest) = (StageId { job, stage: task.stage }, task.index, result.digest);
                worker
                    .outputs
                    .insert(attempt, MapOutput { stage, map, digest, has_won: false, is_corrupt: false });
            }
            _ => {}
        }
        Ok(done)
    }

    /// None if the coordinator is down or has no list, so that the reducer must ask again.
    fn ask_for_sources(&mut self, reducer: &Assignment) -> Option<Arc<SourceList>> {
        self.coordinator.as_mut()?.scheduler.sources(StageId { job: reducer.job, stage: reducer.task.stage })
    }

    fn fetch(
        &self,
        by: WorkerId,
        stage: StageId,
        shuffle: &Shuffle,
        sources: &SourceList,
    ) -> Result<(), FailureKind> {
        let is_isolated = |id| self.now < self.workers[&id].isolated_until;
        let mut digests = BTreeMap::new();
        for worker in sources.workers().iter().map(|source| source.worker) {
            let source = (self.workers.get(&worker).filter(|source| source.frozen_until <= self.now))
                .filter(|_| worker == by || !(is_isolated(worker) || is_isolated(by)))
                .ok_or(FailureKind::SourceUnreachable { worker })?;
            for (&attempt, output) in source.outputs.iter().filter(|(_, it)| it.stage == stage && it.has_won)
            {
                if output.is_corrupt {
                    return Err(FailureKind::MapCorrupt { worker, map: output.map, attempt });
                }
                digests.insert(output.map, Shuffle::digest_term(output.map, output.digest));
            }
        }
        let maps: Vec<_> = (0..shuffle.maps).filter(|map| !digests.contains_key(map)).collect();
        if !maps.is_empty() {
            return Err(FailureKind::MapsMissing { maps });
        }
        assert_eq!(digests.into_values().fold(0, u64::wrapping_add), shuffle.digest, "outputs are mixed");
        Ok(())
    }
}

pub fn report(attempt: AttemptId, outcome: Result<Done>) -> Report {
    Report { attempt, outcome, cpu_time: Span::seconds(1), log: String::new() }
}
