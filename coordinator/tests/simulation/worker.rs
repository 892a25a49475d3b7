//! A worker that keeps to the protocol, on a machine that may not.

use std::collections::BTreeMap;

use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::{AttemptId, Phase, StageId, WorkerId};
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::{
    Assignment, Done, Orders, Poll, Report, Resources, Running, Shuffle, Verdict, Work,
};

use crate::model;
use crate::world::{Event, Millis, WORKER_TIMEOUT, World};

const POLL_TIMEOUT: Millis = WORKER_TIMEOUT / 3;

#[derive(Default)]
pub struct Worker {
    capacity: Resources,
    sequence: u64,
    pub running: BTreeMap<AttemptId, Run>,
    finished: Vec<Report>,
    pub outputs: BTreeMap<AttemptId, MapOutput>,
    pub draining: bool,

    pub frozen_until: Millis,
    /// From the coordinator.
    pub cut_off_until: Millis,
    /// From other workers.
    pub isolated_until: Millis,
    pub disk_full_until: Millis,
    /// How many times longer than usual its tasks take, less one.
    pub extra_slowness: u64,
    /// Its maps come out wrong.
    pub has_bad_memory: bool,
}

pub struct Run {
    pub assignment: Assignment,
    started_at: Millis,
    duration: Millis,
    pub fetching: bool,
    stopped: bool,
}

pub struct MapOutput {
    stage: StageId,
    map: u32,
    digest: u64,
    pub has_won: bool,
    pub is_corrupt: bool,
}

impl Worker {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.finished.is_empty() && self.outputs.is_empty()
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
        self.workers.insert(id, Worker { capacity, ..Worker::default() });
        self.poll(id);
        id
    }

    pub fn worker(&mut self, id: WorkerId) -> &mut Worker {
        self.workers.get_mut(&id).unwrap()
    }

    pub fn worker_handles(&mut self, id: WorkerId, event: Event) {
        let latest = self.workers[&id].sequence;
        match event {
            Event::OrdersArrive { sequence, orders, .. } if sequence == latest => self.obey(id, orders),
            Event::PollTimesOut { sequence, .. } if sequence == latest => self.poll(id),
            Event::AttemptMoves { attempt, .. } => self.move_attempt(id, attempt),
            _ => {}
        }
    }

    fn poll(&mut self, id: WorkerId) {
        let now = self.now;
        let worker = self.worker(id);
        worker.sequence += 1;
        let running = worker.running.iter().map(|(&attempt, run)| Running {
            attempt,
            container: run.assignment.container,
            progress: ((now - run.started_at) as f32 / run.duration as f32).min(1.0),
            fetching: run.fetching,
        });
        let mut holding: Vec<_> = worker.outputs.values().map(|output| output.stage).collect();
        holding.sort();
        holding.dedup();
        let poll = Poll {
            worker: id,
            sequence: worker.sequence,
            url: "http://worker".parse().unwrap(),
            capacity: worker.capacity,
            draining: worker.draining,
            leaving: worker.draining && worker.is_empty(),
            running: running.collect(),
            finished: worker.finished.clone(),
            holding,
        };
        self.send(id, || Event::PollArrives(poll.clone()));
        self.after(POLL_TIMEOUT, Event::PollTimesOut { worker: id, sequence: poll.sequence });
        if poll.leaving {
            self.workers.remove(&id);
        }
    }

    fn obey(&mut self, id: WorkerId, orders: Orders) {
        for Verdict { attempt, won } in orders.verdicts {
            let worker = self.workers.get_mut(&id).unwrap();
            worker.finished.retain(|report| report.attempt != attempt);
            if let Some(output) = worker.outputs.get_mut(&attempt).filter(|_| won) {
                assert!(self.durable_winners.contains(&attempt), "a crash could undo the win of {attempt}");
                output.has_won = true;
            } else if !won {
                worker.outputs.remove(&attempt);
                self.staged.remove(&attempt);
            }
        }
        for assignment in orders.start {
            self.start_attempt(id, assignment);
        }
        for attempt in orders.stop {
            if let Some(run) = self.worker(id).running.get_mut(&attempt) {
                run.stopped = true;
                let delay = self.random.u64(1..50);
                self.after(delay, Event::AttemptMoves { worker: id, attempt });
            }
        }
        let is_kept =
            |attempt: &_, stage| !orders.discard.contains(attempt) && !orders.release.contains(&stage);
        self.worker(id).outputs.retain(|attempt, output| is_kept(attempt, output.stage));
        self.poll(id);
    }

    fn start_attempt(&mut self, id: WorkerId, assignment: Assignment) {
        let attempt = assignment.attempt;
        assert!(self.started.insert(attempt), "{attempt} is started twice");
        let usual = match assignment.task.phase {
            Phase::Describe => 10,
            _ => self.random.u64(self.jobs[&assignment.job].task_time.clone()),
        };
        let (started_at, fetching) = (self.now, matches!(assignment.work, Work::Reduce(_)));
        let worker = self.worker(id);
        let duration = usual * (1 + worker.extra_slowness);
        worker.running.insert(attempt, Run { assignment, started_at, duration, fetching, stopped: false });
        let used =
            worker.running.values().fold(Resources::default(), |sum, run| sum + run.assignment.container);
        assert!(worker.capacity.holds(used), "{id} is over its capacity");
        self.after(
            if fetching { duration / 2 } else { duration },
            Event::AttemptMoves { worker: id, attempt },
        );
    }

    /// A reducer spends half its time fetching.
    fn move_attempt(&mut self, id: WorkerId, attempt: AttemptId) {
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
                match self.fetch(id, StageId { job, stage: task.stage }, shuffle) {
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
        self.worker(id).finished.push(Report {
            attempt,
            outcome,
            cpu_time: Span::seconds(0),
            log: String::new(),
        });
        self.poll(id);
    }

    fn complete(&mut self, id: WorkerId, assignment: &Assignment) -> Fallible<Done> {
        let Assignment { attempt, job, task, .. } = *assignment;
        let worker = self.workers.get_mut(&id).unwrap();
        let mut done = model::success(&self.jobs[&job].stages, assignment);
        if self.now < worker.disk_full_until {
            return Err(FailureKind::Disk.because("no space left"));
        } else if self.jobs[&job].bug == Some(task) && done != Done::Packed {
            return Err(FailureKind::Guest.because("a bug"));
        }
        match &mut done {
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

    fn fetch(&self, by: WorkerId, stage: StageId, shuffle: &Shuffle) -> Result<(), FailureKind> {
        let is_isolated = |id| self.now < self.workers[&id].isolated_until;
        let mut digests = BTreeMap::new();
        for worker in shuffle.sources.iter().map(|source| source.worker) {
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
