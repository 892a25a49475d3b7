//! What the engine does for the scheduler, with a disk that is slow to sync and a store that can be down.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_coordinator::scheduler::{Chore, Command, Decision, Entry, Job, Record, Scheduler, Time};
use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{AttemptId, JobId, WorkerId};
use shufflebox_protocol::store::{StagedFile, Staging};
use shufflebox_protocol::work::Orders;

use crate::model;
use crate::world::{Event, Millis, WORKER_TIMEOUT, World};

const HEARTBEAT: Millis = WORKER_TIMEOUT / 4;

pub struct Coordinator {
    pub scheduler: Scheduler,
    held_polls: BTreeMap<WorkerId, u64>,
    /// The records of each event are written together.
    unsynced: Vec<Vec<(JobId, u64, Entry)>>,
    awaiting_sync: Vec<Effect>,
}

enum Effect {
    Answer(WorkerId, u64, Orders),
    Chore(JobId, Chore),
}

impl World {
    pub fn start_coordinator(&mut self) {
        self.boots += 1;
        let scheduler = Scheduler::new(self.settings.clone(), self.boots, "secret".into(), self.time());
        let (held_polls, unsynced, awaiting_sync) = Default::default();
        self.coordinator = Some(Coordinator { scheduler, held_polls, unsynced, awaiting_sync });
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

    /// Some of what was not yet synced reaches the disk.
    pub fn crash_coordinator(&mut self) {
        if let Some(Coordinator { mut unsynced, .. }) = self.coordinator.take() {
            unsynced.truncate(self.random.usize(..=unsynced.len()));
            self.write(unsynced);
        }
    }

    fn write(&mut self, batches: Vec<Vec<(JobId, u64, Entry)>>) {
        for (job, number, entry) in batches.into_iter().flatten() {
            let records = self.journal.entry(job).or_default();
            assert_eq!(number, records.len() as u64, "records are numbered without gaps");
            records.push(rmp_serde::to_vec_named(&entry).unwrap());
            if let Record::Attempted { status, .. } = entry.record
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
        let result = event(&mut coordinator.scheduler, now);
        let (mut batch, mut woken, mut chores) = (Vec::new(), BTreeSet::new(), Vec::new());
        for command in coordinator.scheduler.take_commands() {
            match command {
                Command::Record { job, number, entry } => batch.push((job, number, entry)),
                Command::Chore { job, chore, .. } => chores.push(Effect::Chore(job, chore)),
                Command::Wake(worker) => drop(woken.insert(worker)),
                Command::Packed { outcome, .. } => self.packs.push(outcome),
            }
        }
        if !batch.is_empty() {
            coordinator.unsynced.push(batch);
            if coordinator.unsynced.len() == 1 {
                let delay = if self.is_unlucky() { 300 } else { 2 };
                self.after(delay, Event::Synced { boot: self.boots });
            }
        }
        chores.into_iter().for_each(|chore| self.once_synced(chore));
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
                self.after(HEARTBEAT, Event::HeartbeatDue { boot, worker, sequence });
            }
            Event::HeartbeatDue { boot, worker, sequence }
                if boot == self.boots && coordinator.held_polls.get(&worker) == Some(&sequence) =>
            {
                self.answer_poll(worker, true);
            }
            Event::Synced { boot } if boot == self.boots => {
                let effects = std::mem::take(&mut coordinator.awaiting_sync);
                let batches = std::mem::take(&mut coordinator.unsynced);
                self.write(batches);
                effects.into_iter().for_each(|effect| self.carry_out(effect));
            }
            Event::ChoreRuns { boot, job, chore } if boot == self.boots => self.run_chore(job, &chore),
            _ => {}
        }
    }

    fn answer_poll(&mut self, worker: WorkerId, due: bool) {
        let Some(coordinator) = &mut self.coordinator else { return };
        let Some(&sequence) = coordinator.held_polls.get(&worker) else { return };
        let Some(orders) = coordinator.scheduler.orders(worker, sequence, due) else { return };
        coordinator.held_polls.remove(&worker);
        if orders.verdicts.is_empty() {
            self.carry_out(Effect::Answer(worker, sequence, orders));
        } else {
            self.once_synced(Effect::Answer(worker, sequence, orders));
        }
    }

    fn once_synced(&mut self, effect: Effect) {
        match &mut self.coordinator {
            Some(coordinator) if !coordinator.unsynced.is_empty() => coordinator.awaiting_sync.push(effect),
            _ => self.carry_out(effect),
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Answer(worker, sequence, orders) => {
                self.send(worker, || Event::OrdersArrive { worker, sequence, orders: orders.clone() });
            }
            Effect::Chore(job, chore) => {
                let delay = if self.is_unlucky() { 500 } else { 2 };
                self.after(delay, Event::ChoreRuns { boot: self.boots, job, chore });
            }
        }
    }

    fn run_chore(&mut self, job: JobId, chore: &Chore) {
        match chore {
            Chore::Split { stage: stage @ 1.., handovers, spent, .. } => {
                self.check_files(job, stage - 1, handovers);
                self.staged.retain(|attempt, _| spent.iter().all(|file| writer(file) != *attempt));
            }
            Chore::Publish { files, .. } => self.publish(job, files),
            Chore::Discard | Chore::DiscardOnly(_) => {
                assert!(!self.published.contains_key(&job), "a published job is discarded");
                self.discarded.insert(job);
            }
            Chore::Sweep => self.staged.retain(|_, owner| *owner != job),
            _ => {}
        }
        let outcome = if self.is_unlucky() {
            Err(FailureKind::StoreUnavailable.because("the store's answer was lost"))
        } else {
            Ok(model::answer(job, &self.jobs[&job].stages, chore))
        };
        self.drive(|scheduler, now| scheduler.chore_done(now, job, outcome));
    }

    fn publish(&mut self, job: JobId, files: &[StagedFile]) {
        let is_commit = |entry: &Entry| matches!(entry.record, Record::Decided(Decision::Commit));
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

    /// There is one from each of the stage's writers, in order, and no worker has deleted it.
    fn check_files(&self, job: JobId, stage: usize, files: &[StagedFile]) {
        let names: Vec<_> = files.iter().map(|file| &file.name[..]).collect();
        let (_, count) = self.jobs[&job].stages[stage].writers();
        assert_eq!(names, (0..count).map(|index| format!("part-{index:05}")).collect::<Vec<_>>());
        assert!(files.iter().all(|file| self.staged.contains_key(&writer(file))), "a winner's file is gone");
    }
}

fn writer(file: &StagedFile) -> AttemptId {
    let Staging::File { path } = &file.staging else { unreachable!("the model stages only files") };
    path.parse().unwrap()
}
