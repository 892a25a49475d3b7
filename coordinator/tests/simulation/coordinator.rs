//! A stand-in for the engine, with a journal that is slow to sync and a store that can be down.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_coordinator::scheduler::{
    Decision, Effect, Job, JournalEntry, Operation, Record, Scheduler, Time,
};
use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId, WorkerId};
use shufflebox_protocol::store::{StagedFile, Staging};
use shufflebox_protocol::work::Orders;

use crate::model;
use crate::world::{Event, Millis, WORKER_TIMEOUT, World};

const HEARTBEAT: Millis = WORKER_TIMEOUT / 4;

/// What a crash of the coordinator loses.
pub struct SimCoordinator {
    pub scheduler: Scheduler,
    pub awaited_packs: BTreeSet<(JobId, TaskId)>,
    held_polls: BTreeMap<WorkerId, u64>,
    /// The records of each event are written together.
    unsynced: Vec<Vec<(JobId, u64, JournalEntry)>>,
    awaiting_sync: Vec<AfterSync>,
}

/// What must wait until the journal is on disk.
enum AfterSync {
    Answer(WorkerId, u64, Orders),
    Operation(JobId, Operation),
}

impl World {
    pub fn start_coordinator(&mut self) {
        self.boots += 1;
        let scheduler = Scheduler::new(self.settings.clone(), self.boots, "secret".into(), self.time());
        let (awaited_packs, held_polls, unsynced, awaiting_sync) = Default::default();
        self.coordinator =
            Some(SimCoordinator { scheduler, awaited_packs, held_polls, unsynced, awaiting_sync });
        let jobs: Vec<_> =
            self.journal.keys().map(|&job| Job::replay(job, &self.records(job)).unwrap()).collect();
        let policies = self.policies.clone();
        self.drive(|scheduler, now| {
            for (tenant, policy) in policies {
                scheduler.set_policy(now, tenant.parse().unwrap(), policy);
            }
            scheduler.restore(now, jobs);
        });
    }

    /// Ends the coordinator. Some of what was not yet synced reaches the disk.
    pub fn crash_coordinator(&mut self) {
        if let Some(SimCoordinator { mut unsynced, .. }) = self.coordinator.take() {
            unsynced.truncate(self.random.usize(..=unsynced.len()));
            self.write(unsynced);
        }
    }

    fn write(&mut self, batches: Vec<Vec<(JobId, u64, JournalEntry)>>) {
        for (job, number, entry) in batches.into_iter().flatten() {
            let records = self.journal.entry(job).or_default();
            assert_eq!(number, records.len() as u64, "records are numbered without gaps");
            records.push(rmp_serde::to_vec_named(&entry).unwrap());
            if let Record::AttemptEnded { status, .. } = entry.record
                && status.state == AttemptState::Won
            {
                self.durable_winners.insert(status.id);
            }
        }
    }

    /// Gives the scheduler an event, if the coordinator is up.
    pub fn drive<T>(&mut self, event: impl FnOnce(&mut Scheduler, Time) -> T) -> Option<T> {
        let now = self.time();
        let coordinator = self.coordinator.as_mut()?;
        let totals_before = coordinator.scheduler.totals();
        let result = event(&mut coordinator.scheduler, now);
        let (mut batch, mut woken, mut operations) = (Vec::new(), BTreeSet::new(), Vec::new());
        for effect in coordinator.scheduler.take_effects() {
            match effect {
                Effect::Record { job, number, entry } => {
                    assert_eq!(entry.at, now, "a record has the time of its event");
                    batch.push((job, number, entry));
                }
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
                self.after(delay, Event::Synced { boot: self.boots });
            }
        }
        operations.into_iter().for_each(|operation| self.once_synced(operation));
        woken.into_iter().for_each(|worker| self.answer_poll(worker, false));
        Some(result)
    }

    pub fn coordinator_handles(&mut self, event: Event) {
        let Some(coordinator) = &mut self.coordinator else { return };
        match event {
            Event::PollArrives(poll) => {
                let (boot, worker, sequence) = (self.boots, poll.worker, poll.sequence);
                let held = coordinator.held_polls.entry(worker).or_default();
                *held = sequence.max(*held);
                self.drive(|scheduler, now| scheduler.poll(now, poll));
                self.answer_poll(worker, false);
                self.after(HEARTBEAT, Event::HeartbeatDue { boot, worker, sequence });
            }
            Event::HeartbeatDue { boot, worker, sequence }
                if boot == self.boots && coordinator.held_polls.get(&worker) == Some(&sequence) =>
            {
                self.answer_poll(worker, true);
            }
            Event::Synced { boot } if boot == self.boots => {
                let waiting = std::mem::take(&mut coordinator.awaiting_sync);
                let batches = std::mem::take(&mut coordinator.unsynced);
                self.write(batches);
                waiting.into_iter().for_each(|action| self.carry_out(action));
            }
            Event::OperationRuns { boot, job, operation } if boot == self.boots => {
                self.run_operation(job, &operation)
            }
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
        if orders.verdicts.is_empty() {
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
                self.send(worker, || Event::OrdersArrive { worker, sequence, orders: orders.clone() });
            }
            AfterSync::Operation(job, operation) => {
                let delay = if self.is_unlucky() { 500 } else { 2 };
                self.after(delay, Event::OperationRuns { boot: self.boots, job, operation });
            }
        }
    }

    fn run_operation(&mut self, job: JobId, operation: &Operation) {
        let name = name_of(operation);
        self.operations.push((self.now, name));
        let outcome = if let Some(kind) = self.store_faults.get(name) {
            Err(kind.clone().because(format_args!("cannot {name}")))
        } else {
            self.change_store(job, operation);
            if self.is_unlucky() {
                Err(FailureKind::StoreUnavailable.because("the store's answer was lost"))
            } else {
                Ok(model::answer(job, &self.jobs[&job].stages, operation))
            }
        };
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
        self.check_files(job, self.jobs[&job].stages.len() - 1, &files);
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
