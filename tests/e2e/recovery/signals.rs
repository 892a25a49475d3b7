//! Processes that are killed, frozen or asked to leave.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use shufflebox_protocol::api::{AttemptState, AttemptStatus};
use shufflebox_protocol::ids::{Phase, WorkerId};
use shufflebox_tests::*;

use super::{Table, Throw, flip_a_byte};

const PHASES: [(u32, Phase); 6] = [
    (0, Phase::Describe),
    (0, Phase::Map),
    (0, Phase::Reduce),
    (1, Phase::Sample),
    (1, Phase::Map),
    (1, Phase::Reduce),
];
/// Just past the workers' time-out.
const LONG_FREEZE: Duration = Duration::from_millis(1100);

impl Table {
    /// None if the job finished before one was seen.
    pub fn running_attempt(&self, throw: &Throw, (stage, phase): (u32, Phase)) -> Option<AttemptStatus> {
        wait_for("the phase", || {
            let mut running = self.attempts(throw).into_iter().filter(|it| it.state == AttemptState::Running);
            let found = running.find(|it| (it.task.stage, it.task.phase) == (stage, phase));
            (found.is_some() || self.status(throw).state.is_finished()).then_some(found)
        })
    }

    fn worker(&mut self, id: WorkerId) -> Option<&mut Server> {
        let url = block_on(self.client.workers()).unwrap().into_iter().find(|worker| worker.id == id)?.url;
        self.cluster.workers.iter_mut().find(|worker| url.trim_end_matches('/') == worker.url())
    }
}

/// Runs jobs until the fault has struck in each phase: while an attempt of it was still to end.
/// `fault` gets that attempt's worker, and says when it struck.
fn in_every_phase(fault: impl Fn(&mut Table, &Throw, WorkerId) -> Option<SystemTime>) {
    let mut table = Table::new(2);
    for phase in PHASES {
        wait_until("a fault to strike in its phase", || {
            let mut throw = table.throw();
            let victim = table.running_attempt(&throw, phase);
            let struck_at = victim.and_then(|victim| fault(&mut table, &throw, victim.worker));
            table.check(&mut throw);
            let in_phase =
                table.attempts(&throw).into_iter().filter(|it| (it.task.stage, it.task.phase) == phase);
            struck_at.is_some_and(|at| {
                in_phase.filter_map(|it| it.finished_at).any(|end| SystemTime::from(end) > at)
            })
        });
    }
    table.check_workers_are_clean();
}

#[test]
fn a_worker_is_killed_in_every_phase() {
    in_every_phase(|table, _, id| {
        let worker = table.worker(id)?;
        worker.kill();
        let at = SystemTime::now();
        worker.restart();
        Some(at)
    });
}

#[test]
fn a_worker_is_frozen_in_every_phase_and_comes_back() {
    in_every_phase(|table, _, id| {
        let client = table.client.clone();
        let worker = table.worker(id)?;
        worker.freeze();
        let at = SystemTime::now();
        let is_known = || block_on(client.workers()).unwrap().iter().any(|worker| worker.id == id);
        wait_until("the worker to be lost", || !is_known());
        worker.thaw();
        wait_until("the worker to rejoin", is_known);
        Some(at)
    });
}

#[test]
fn the_coordinator_is_killed_in_every_phase() {
    in_every_phase(|table, _, _| {
        table.cluster.coordinator.kill();
        let at = SystemTime::now();
        table.cluster.coordinator.restart();
        Some(at)
    });
}

#[test]
fn the_coordinator_is_frozen_in_every_phase() {
    in_every_phase(|table, _, _| {
        table.cluster.coordinator.freeze();
        let at = SystemTime::now();
        sleep(LONG_FREEZE);
        table.cluster.coordinator.thaw();
        Some(at)
    });
}

#[test]
fn a_commit_that_is_cut_short_rolls_forward() {
    let mut table = Table::new(2);
    let many_parts = |command: Cmd| command.args(["--reducers", "30"]);
    let scratch = super::input();
    many_parts(scratch.run(job("wordcount"), "out")).ok();
    let mut round = 0;
    wait_until("a kill in the middle of a commit", || {
        round += 1;
        let output = format!("parts-{round}");
        let mut submit = many_parts(table.cluster.submit(job("wordcount"), "input", &output)).spawn();
        let folder = table.on_disk(&output);
        // Publishing takes milliseconds, so there is no time to sleep.
        while !folder.join("part-r-00000").exists() && submit.is_running() {
            std::thread::yield_now();
        }
        table.cluster.coordinator.kill();
        let was_cut_short = !folder.join("_SUCCESS").exists();
        table.cluster.coordinator.restart();
        submit.wait().exited_with(0);
        Output::read(folder).assert_same_as(&scratch.output("out"));
        was_cut_short
    });
}

#[test]
fn finished_maps_outlive_the_coordinator() {
    // With the default time-out, no worker is late.
    let mut table = Table::on(Cluster::builder().workers(2).shared_cache().start());
    let mut throw = table.throw();
    table.running_attempt(&throw, (0, Phase::Reduce));
    table.cluster.coordinator.restart();
    table.check(&mut throw);
    let attempts = table.attempts(&throw).into_iter();
    let maps =
        attempts.filter(|it| (it.task.stage, it.task.phase, it.state) == (0, Phase::Map, AttemptState::Won));
    assert_eq!(maps.count(), super::INPUT_FILES);
}

#[test]
fn a_worker_drains_while_another_joins() {
    let mut table = Table::on(Cluster::builder().shared_cache().start());
    let mut throw = table.throw();
    table.running_attempt(&throw, (0, Phase::Map));
    table.cluster.workers[0].terminate();
    table.cluster.add_worker(|worker| worker);
    table.cluster.workers[0].wait_for_exit().exited_with(0);
    table.check(&mut throw);
    assert!(table.attempts(&throw).iter().all(|attempt| attempt.state != AttemptState::Lost));
    table.check_workers_are_clean();
}

#[test]
#[ignore = "stress: 200 jobs under random faults"]
fn two_hundred_random_rounds() {
    let mut table = Table::new(3);
    for round in 0..200 {
        eprintln!("round {round}");
        let random = &mut fastrand::Rng::with_seed(round);
        let mut throw = table.throw();
        // A third could strike the same task again, which rightly fails its job.
        for _ in 0..2 {
            sleep(Duration::from_millis(random.u64(..200)));
            random_fault(&mut table.cluster, random);
        }
        table.check(&mut throw);
        table.check_workers_are_clean();
    }
}

fn random_fault(cluster: &mut Cluster, random: &mut fastrand::Rng) {
    let is_worker = random.u8(..3) > 0;
    let server = if is_worker { &mut cluster.workers[random.usize(..3)] } else { &mut cluster.coordinator };
    match random.u8(..6) {
        0 | 1 => {
            server.freeze();
            sleep(LONG_FREEZE.mul_f64(1.5 * random.f64()));
            server.thaw();
        }
        2 => {
            server.terminate();
            server.wait_for_exit().exited_with(0);
            server.restart();
        }
        3 if is_worker => {
            let folder = server.data_dir().join("shuffle");
            files_under(&folder).iter().for_each(|name| flip_a_byte(&folder.join(name)));
        }
        _ => server.restart(),
    }
}
