//! Helpers for scripts that decide when and how each attempt ends.
//!
//! Of equally free workers, the one with the highest id is filled first. The scripts rely on that.

use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, WorkerId};
use shufflebox_protocol::work::{Orders, Poll};

use crate::worker::report;
use crate::world::{Millis, SimJob, World};

pub const W1: WorkerId = WorkerId(1);
pub const W2: WorkerId = WorkerId(2);
pub const W3: WorkerId = WorkerId(3);
pub const W4: WorkerId = WorkerId(4);
/// A task that takes this long ends only when the script ends it.
pub const ENDLESS: Millis = 10_000_000;

impl World {
    /// Workers of one core, on which the first tasks of the job have started. None of its tasks ends by itself.
    pub fn running(workers: usize, job: SimJob) -> (Self, JobId) {
        let mut world = Self::with_workers(workers, 1);
        let job = world.start(job);
        (world, job)
    }

    /// Submits a job whose tasks do not end by themselves, and lets it be planned.
    pub fn start(&mut self, job: SimJob) -> JobId {
        let job = self.submit(job.taking(ENDLESS));
        self.pause();
        job
    }

    /// Lets messages arrive and stopped attempts go.
    pub fn pause(&mut self) {
        self.run_for(80);
    }

    /// Has the worker's oldest attempt succeed.
    pub fn finish_attempt(&mut self, id: WorkerId) {
        let (&attempt, run) = self.worker(id).running.iter_mut().next().expect("the worker runs an attempt");
        run.fetching = false;
        self.move_attempt(id, attempt);
        self.pause();
    }

    /// Has attempts of this phase succeed until none runs.
    pub fn finish_phase(&mut self, phase: Phase) {
        while let Some((&id, _)) = self.workers.iter().find(|(_, worker)| worker.runs(phase)) {
            self.finish_attempt(id);
        }
    }

    /// Has the worker's oldest attempt fail.
    #[track_caller]
    pub fn fail_attempt(&mut self, id: WorkerId, kind: FailureKind) {
        let (attempt, _) = self.worker(id).running.pop_first().expect("the worker runs an attempt");
        self.worker(id).finished.push(report(attempt, Err(kind.because("it broke"))));
        self.poll(id);
        self.pause();
    }

    /// Has the worker take no new tasks, and say so.
    pub fn drain(&mut self, id: WorkerId) {
        self.worker(id).draining = true;
        self.poll(id);
        self.pause();
    }

    /// Gives the scheduler the worker's poll directly, and gives its orders if it has news. The worker never sees them.
    pub fn exchange(&mut self, id: WorkerId) -> Option<Orders> {
        let poll = self.next_poll(id);
        let sequence = poll.sequence;
        self.drive(|scheduler, now| scheduler.poll(now, poll));
        self.drive(|scheduler, _| scheduler.orders(id, sequence, false)).unwrap()
    }

    /// Gives the scheduler the worker's last poll, whatever it still has, and takes the worker away.
    pub fn leave(&mut self, id: WorkerId) {
        let poll = Poll { leaving: true, ..self.next_poll(id) };
        self.workers.remove(&id);
        self.drive(|scheduler, now| scheduler.poll(now, poll));
    }

    /// The tasks that each worker runs, in the order of the workers' ids.
    pub fn tasks(&self) -> Vec<String> {
        let tasks = self
            .workers
            .values()
            .map(|worker| worker.running.values().map(|run| run.assignment.task.to_string()));
        tasks.map(|tasks| tasks.collect::<Vec<_>>().join(" ")).collect()
    }

    pub fn cancel(&mut self, job: JobId) {
        self.drive(|scheduler, now| scheduler.cancel(now, job)).unwrap().unwrap();
    }
}
