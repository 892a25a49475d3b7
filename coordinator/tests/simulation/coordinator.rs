//! A stand-in for the engine, with a journal that is slow to sync and a store that can be down.
//!
//! There may be two: the leader, and one that it has replaced. The same code runs both, with the deposed one put in
//! the leader's place for the length of an event.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_coordinator::scheduler::{
    Decision, Effect, Job, JournalEntry, Operation, Record, Scheduler, Time,
};
use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, TaskId, WorkerId};
use shufflebox_protocol::store::{StagedFile, Staging};
use shufflebox_protocol::work::{Epoch, Orders};
use url::Url;

use crate::model;
use crate::world::{Event, Millis, WORKER_TIMEOUT, World};

/// In place of a boot: whichever coordinator leads when the message arrives.
const ANY_LEADER: u32 = 0;
const HEARTBEAT: Millis = WORKER_TIMEOUT / 4;

/// What a crash of the coordinator loses.
pub struct SimCoordinator {
    pub scheduler: Scheduler,
    /// Whether it has lost the journal and the stores to a successor. Its writes are then never acknowledged.
    pub is_fenced: bool,
    /// If it is fenced, until when it handles nothing, and when it finds out and stops.
    frozen_until: Millis,
    stops_at: Millis,
    pub awaited_packs: BTreeSet<(JobId, TaskId)>,
    held_polls: BTreeMap<WorkerId, u64>,
    /// The records of each event are written together.
    unsynced: Vec<Vec<Write>>,
    awaiting_sync: Vec<AfterSync>,
}

/// One change to the journal.
enum Write {
    Record(JobId, u64, Box<JournalEntry>),
    /// Lists a worker with its URL, or takes it off the list.
    Worker(WorkerId, Option<Url>),
}

/// What must wait until the journal is on disk.
enum AfterSync {
    Answer(WorkerId, u64, Orders),
    Operation(JobId, Operation),
    Accept(JobId),
}

impl World {
    pub fn start_coordinator(&mut self) {
        self.boots += 1;
        let epoch = Epoch { history: 1, boot: self.boots };
        let scheduler = Scheduler::new(self.settings.clone(), epoch, "secret".into(), self.time());
        let (awaited_packs, held_polls, unsynced, awaiting_sync) = Default::default();
        self.coordinator = Some(SimCoordinator {
            scheduler,
            is_fenced: false,
            frozen_until: 0,
            stops_at: Millis::MAX,
            awaited_packs,
            held_polls,
            unsynced,
            awaiting_sync,
        });
        let jobs: Vec<_> = self.journal.keys().map(|&job| replay(job, &self.records(job))).collect();
        let (policies, workers) = (self.policies.clone(), self.journalled_workers.clone());
        self.drive(|scheduler, now| {
            for (tenant, policy) in policies {
                scheduler.set_policy(now, tenant.parse().unwrap(), policy);
            }
            scheduler.restore(now, jobs);
            scheduler.expect_workers(workers);
        });
    }

    /// Ends the coordinator. Some of what was not yet synced reaches the disk.
    pub fn crash_coordinator(&mut self) {
        if let Some(SimCoordinator { mut unsynced, .. }) = self.coordinator.take() {
            unsynced.truncate(self.random.usize(..=unsynced.len()));
            self.write(unsynced);
        }
    }

    /// Takes the journal and the stores from the leader, which is frozen or cut off and goes on as if it led. Some of
    /// what it had not yet synced reaches the disk first.
    pub fn depose_coordinator(&mut self, frozen_for: Millis, stops_after: Millis) {
        let Some(mut old) = self.coordinator.take() else { return };
        let written = self.random.usize(..=old.unsynced.len());
        self.write(old.unsynced.iter_mut().take(written).map(std::mem::take).collect());
        (old.is_fenced, old.frozen_until, old.stops_at) =
            (true, self.now + frozen_for, self.now + stops_after);
        self.deposed = Some(old);
    }

    /// Has the deposed coordinator act, if there is one and it is awake.
    pub fn as_deposed(&mut self, act: impl FnOnce(&mut Self)) {
        self.deposed.take_if(|old| self.now >= old.stops_at);
        if self.deposed.as_ref().is_some_and(|old| self.now >= old.frozen_until) {
            std::mem::swap(&mut self.coordinator, &mut self.deposed);
            act(self);
            std::mem::swap(&mut self.coordinator, &mut self.deposed);
        }
    }

    pub fn tick_deposed(&mut self) {
        self.as_deposed(|world| _ = world.drive(Scheduler::tick));
    }

    /// The boot of the coordinator that a worker's next message goes to. While there are two, it may be either.
    pub fn choose_coordinator(&mut self) -> u32 {
        match &self.deposed {
            Some(old) if self.coordinator.is_none() || self.random.bool() => old.scheduler.epoch().boot,
            _ => ANY_LEADER,
        }
    }

    /// Gives an event to the coordinator of this boot.
    pub fn deliver(&mut self, boot: u32, event: Event) {
        match self.deposed.as_ref().filter(|old| old.scheduler.epoch().boot == boot) {
            Some(old) if self.now < old.frozen_until => self.after(old.frozen_until - self.now, event),
            Some(_) => self.as_deposed(|world| world.coordinator_handles(event)),
            None if boot == self.boots || boot == ANY_LEADER => self.coordinator_handles(event),
            None => {}
        }
    }

    fn write(&mut self, batches: Vec<Vec<Write>>) {
        for write in batches.into_iter().flatten() {
            match write {
                Write::Record(job, number, entry) => self.write_record(job, number, *entry),
                Write::Worker(id, Some(url)) => drop(self.journalled_workers.insert(id, url)),
                Write::Worker(id, None) => drop(self.journalled_workers.remove(&id)),
            }
        }
    }

    fn write_record(&mut self, job: JobId, number: u64, entry: JournalEntry) {
        let records = self.journal.entry(job).or_default();
        assert_eq!(number, records.len() as u64, "records are numbered without gaps");
        records.push(rmp_serde::to_vec_named(&entry).unwrap());
        match entry.record {
            Record::AttemptEnded { status, .. } => {
                assert!(self.durable_ends.insert(status.id), "{} ends twice", status.id);
                self.durable_winners.extend((status.state == AttemptState::Won).then_some(status.id));
            }
            Record::StageStarted(start) => {
                self.durable_stages.extend(start.stage.map(|stage| StageId { job, stage }))
            }
            _ => {}
        }
    }

    /// Gives the scheduler an event, if the coordinator is up.
    pub fn drive<T>(&mut self, event: impl FnOnce(&mut Scheduler, Time) -> T) -> Option<T> {
        let now = self.time();
        let coordinator = self.coordinator.as_mut()?;
        let (boot, totals_before) = (coordinator.scheduler.epoch().boot, coordinator.scheduler.totals());
        let result = event(&mut coordinator.scheduler, now);
        let (mut batch, mut woken, mut operations) = (Vec::new(), BTreeSet::new(), Vec::new());
        for effect in coordinator.scheduler.take_effects() {
            match effect {
                Effect::Record { job, number, entry } => {
                    assert_eq!(entry.at, now, "a record has the time of its event");
                    operations.extend((number == 0).then_some(AfterSync::Accept(job)));
                    batch.push(Write::Record(job, number, entry.into()));
                }
                Effect::WorkerJoined(id, url) => batch.push(Write::Worker(id, Some(url))),
                Effect::WorkerLeft(id) => batch.push(Write::Worker(id, None)),
                Effect::Operation { job, operation, .. } => {
                    operations.push(AfterSync::Operation(job, operation))
                }
                Effect::Wake(worker) => drop(woken.insert(worker)),
                Effect::Packed { job, task, outcome } => {
                    assert!(
                        coordinator.awaited_packs.remove(&(job, task)),
                        "nobody waits for a pack of {task}"
                    );
                    self.packs.push(outcome);
                }
            }
        }
        // Most events are heartbeats and ticks that change nothing, and checking after those would only take time.
        if !batch.is_empty() || coordinator.scheduler.totals() != totals_before {
            coordinator.scheduler.check_invariants();
        }
        if !batch.is_empty() {
            coordinator.unsynced.push(batch);
            if coordinator.unsynced.len() == 1 {
                let delay = if self.is_unlucky() { 300 } else { 2 };
                self.after(delay, Event::Synced { boot });
            }
        }
        operations.into_iter().for_each(|operation| self.once_synced(operation));
        woken.into_iter().for_each(|worker| self.answer_poll(worker, false));
        Some(result)
    }

    fn coordinator_handles(&mut self, event: Event) {
        let Some(coordinator) = &mut self.coordinator else { return };
        match event {
            Event::PollArrives { poll, .. } => {
                let (boot, worker, sequence) =
                    (coordinator.scheduler.epoch().boot, poll.worker, poll.sequence);
                let held = coordinator.held_polls.entry(worker).or_default();
                *held = sequence.max(*held);
                self.drive(|scheduler, now| scheduler.poll(now, *poll));
                self.answer_poll(worker, false);
                self.after(HEARTBEAT, Event::HeartbeatDue { boot, worker, sequence });
            }
            Event::HeartbeatDue { worker, sequence, .. }
                if coordinator.held_polls.get(&worker) == Some(&sequence) =>
            {
                self.answer_poll(worker, true);
            }
            Event::Synced { .. } if coordinator.is_fenced => {}
            Event::Synced { .. } if self.now < self.journal_away_until => {
                self.after(self.journal_away_until - self.now, event)
            }
            Event::Synced { .. } => {
                let waiting = std::mem::take(&mut coordinator.awaiting_sync);
                let batches = std::mem::take(&mut coordinator.unsynced);
                self.write(batches);
                waiting.into_iter().for_each(|action| self.carry_out(action));
            }
            Event::OperationRuns { job, .. } if coordinator.is_fenced => {
                let refusal = FailureKind::StoreUnavailable.because("a successor has the store");
                self.drive(|scheduler, now| scheduler.operation_done(now, job, Err(refusal)));
            }
            Event::OperationRuns { job, operation, .. } => self.run_operation(job, operation),
            _ => {}
        }
    }

    fn answer_poll(&mut self, worker: WorkerId, due: bool) {
        let Some(coordinator) = &mut self.coordinator else { return };
        let Some(&sequence) = coordinator.held_polls.get(&worker) else { return };
        let news = coordinator.scheduler.orders(worker, sequence, false);
        // Only the release of map output may wait for a heartbeat.
        assert!(
            !due || news.as_ref().is_none_or(|it| !it.release.is_empty()),
            "{worker} was not woken for {news:?}"
        );
        let heartbeat = || due.then(|| coordinator.scheduler.orders(worker, sequence, true).unwrap());
        let Some(orders) = news.or_else(heartbeat) else { return };
        coordinator.held_polls.remove(&worker);
        if orders.is_empty() {
            self.carry_out(AfterSync::Answer(worker, sequence, orders));
        } else {
            self.once_synced(AfterSync::Answer(worker, sequence, orders));
        }
    }

    fn once_synced(&mut self, action: AfterSync) {
        match &mut self.coordinator {
            Some(coordinator) if !coordinator.unsynced.is_empty() => coordinator.awaiting_sync.push(action),
            _ => self.carry_out(action),
        }
    }

    fn carry_out(&mut self, action: AfterSync) {
        match action {
            AfterSync::Answer(worker, sequence, orders) => {
                self.send(worker, |_| Event::OrdersArrive { worker, sequence, orders: orders.clone() });
            }
            AfterSync::Operation(job, operation) => {
                let delay = if self.is_unlucky() { 500 } else { 2 };
                let boot = self.scheduler().epoch().boot;
                self.after(delay, Event::OperationRuns { boot, job, operation });
            }
            AfterSync::Accept(job) => _ = self.accepted.insert(job),
        }
    }

    fn run_operation(&mut self, job: JobId, operation: Operation) {
        let name = name_of(&operation);
        self.operations.push((self.now, name));
        let outcome = if let Some(kind) = self.store_faults.get(name) {
            Err(kind.clone().because(format_args!("cannot {name}")))
        } else {
            self.change_store(job, &operation);
            if self.is_unlucky() {
                Err(FailureKind::StoreUnavailable.because("the store's answer was lost"))
            } else {
                let mut answer = model::answer(job, &self.jobs[&job].stages, &operation);
                (self.jobs[&job].edit_answer)(&mut answer);
                Ok(answer)
            }
        };
        self.requests.push(operation);
        self.drive(|scheduler, now| scheduler.operation_done(now, job, outcome));
    }

    fn change_store(&mut self, job: JobId, operation: &Operation) {
        match operation {
            Operation::ChooseBoundaries { samples, .. } => {
                assert!(self.jobs[&job].stages.iter().any(|shape| shape.samples as usize == samples.len()));
                assert!(!samples.is_empty(), "boundaries are chosen from no samples");
            }
            Operation::StartStage { dependencies, .. } => {
                dependencies.iter().for_each(|(&stage, files)| self.check_files(job, stage as usize, files));
            }
            Operation::RemoveStageOutput { files, .. } => {
                self.staged.retain(|attempt, _| files.iter().all(|file| writer(file) != *attempt));
            }
            Operation::Publish { files, .. } => self.publish(job, files),
            Operation::Discard | Operation::DiscardOutput(_) | Operation::KeepAndDiscard { .. } => {
                assert!(!self.published.contains_key(&job), "a published job is discarded");
                self.discarded.insert(job);
            }
            Operation::CleanUp => self.staged.retain(|_, owner| *owner != job),
            _ => {}
        }
    }

    fn publish(&mut self, job: JobId, files: &[StagedFile]) {
        let is_commit = |entry: &JournalEntry| matches!(entry.record, Record::Decided(Decision::Commit));
        assert!(self.records(job).iter().any(is_commit), "publishing comes after the commit record");
        assert!(!self.discarded.contains(&job), "a discarded job is published");
        let mut files = files.to_vec();
        files.sort_by_key(|file| file.name.clone());
        if !self.jobs[&job].spec.plan_only {
            self.check_files(job, self.jobs[&job].stages.len() - 1, &files);
        }
        let writers: Vec<_> = files.iter().map(writer).collect();
        assert_eq!(
            *self.published.entry(job).or_insert(writers.clone()),
            writers,
            "publishing rolls forward"
        );
    }

    /// Checks that there is one file from each of the stage's writers, in order, and that no worker has deleted it.
    fn check_files(&self, job: JobId, stage: usize, files: &[StagedFile]) {
        let names: Vec<_> = files.iter().map(|file| file.name.trim_start_matches("folder/")).collect();
        let (_, count) = self.jobs[&job].stages[stage].writers();
        assert_eq!(names, (0..count).map(|index| format!("part-{index:05}")).collect::<Vec<_>>());
        assert!(files.iter().all(|file| self.staged.contains_key(&writer(file))), "a winner's file is gone");
    }
}

/// Rebuilds a job from its records.
pub fn replay(id: JobId, records: &[JournalEntry]) -> Job {
    let mut job = Job::from_first_record(id, &records[0]).unwrap();
    records[1..].iter().for_each(|entry| job.apply(entry));
    job
}

fn name_of(operation: &Operation) -> &'static str {
    match operation {
        Operation::Plan { .. } => "plan",
        Operation::RemoveStageOutput { .. } => "remove a stage's output",
        Operation::StartStage { .. } => "start a stage",
        Operation::ChooseBoundaries { .. } => "choose boundaries",
        Operation::LookUp { .. } => "look up kept results",
        Operation::Publish { .. } => "publish",
        Operation::KeepAndDiscard { .. } => "keep and discard",
        Operation::Discard => "discard",
        Operation::DiscardOutput(_) => "discard the output",
        Operation::CleanUp => "clean up",
    }
}

/// The attempt that staged the file.
fn writer(file: &StagedFile) -> AttemptId {
    let Staging::File { path } = &file.staging else { unreachable!("the model stages only files") };
    path.parse().unwrap()
}
