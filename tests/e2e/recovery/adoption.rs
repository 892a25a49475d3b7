//! Attempts that carry on while the coordinator is killed and started again.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::ids::Phase;
use shufflebox_tests::handmade::Handmade;
use shufflebox_tests::*;

use super::{Table, Throw};

/// A cluster whose workers are never late.
fn patient_table() -> Table {
    Table::on(Cluster::builder().workers(2).config("scheduling.worker_timeout = '1m'").shared_cache().start())
}

impl Table {
    fn throw_without_speculation(&mut self) -> Throw {
        self.throw_with(|submit| submit.arg("--no-speculation"))
    }

    /// Waits until the job has come to a phase of its first stage.
    fn await_phase(&self, throw: &Throw, phase: Phase) {
        wait_until("the phase", || self.attempts(throw).iter().any(|attempt| attempt.task.phase == phase));
    }

    fn signal_runners(&self, signal: Signal) {
        for runner in self.cluster.workers.iter().flat_map(Server::runners) {
            let _ = kill_process(Pid::from_raw(runner as i32).unwrap(), signal);
        }
    }

    /// How many attempts have ended on the workers, by their own count.
    fn attempts_on_workers(&self) -> usize {
        let metrics = self.cluster.workers.iter().map(|worker| {
            let request = self.client.http().get(format!("{}/metrics", worker.url()));
            block_on(async { request.bearer_auth(&self.cluster.join_token).send().await?.text().await })
                .unwrap()
        });
        let counts = |text: String| {
            let lines = text.lines().filter(|line| line.contains("attempts_total{"));
            lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
        };
        metrics.map(counts).sum()
    }
}

#[test]
fn maps_and_reducers_outlive_the_coordinator_and_none_runs_again() {
    let mut table = patient_table();
    for phase in [Phase::Map, Phase::Reduce] {
        wait_until("an attempt to be adopted", || {
            let ran_before = table.attempts_on_workers();
            let mut throw = table.throw_without_speculation();
            table.await_phase(&throw, phase);
            // While their runners are stopped, the attempts cannot end.
            table.signal_runners(Signal::STOP);
            let mut caught = table.attempts(&throw);
            caught.retain(|it| (it.task.phase, it.state) == (phase, AttemptState::Running));
            table.cluster.coordinator.restart();
            table.signal_runners(Signal::CONT);
            table.check(&mut throw);

            let attempts = table.attempts(&throw);
            let tasks: BTreeSet<_> = attempts.iter().map(|attempt| attempt.task).collect();
            assert!(attempts.iter().all(|attempt| attempt.state == AttemptState::Won), "{attempts:#?}");
            assert_eq!(
                (attempts.len(), table.attempts_on_workers() - ran_before),
                (tasks.len(), tasks.len())
            );
            caught.iter().any(|caught| attempts.iter().any(|winner| winner.id == caught.id))
        });
    }
    table.check_workers_are_clean();
}

#[test]
fn a_task_that_finishes_while_no_coordinator_runs_is_not_run_again() {
    // The memory that it fills shows that it has all that it needs from the coordinator.
    let slow = "(drop (memory.grow (i32.const 1024)))
        (memory.fill (i32.const 0x400000) (i32.const 1) (i32.const 0x4000000))
        (local.set $i (i32.const 2000000000))
        (loop (br_if 0 (local.tee $i (i32.sub (local.get $i) (i32.const 1)))))
        (call $emit_one)";
    let quick = "(call $emit_one)";
    for (phase, map, reduce, tasks_before) in [(Phase::Map, slow, quick, 1), (Phase::Reduce, quick, slow, 2)]
    {
        let (mut table, mount) = (patient_table(), Scratch::new());
        // A home that the coordinator serves could not be written without it.
        table.cluster.command(["store", "add", "mount", &format!("file://{}", mount.path().display())]).ok();
        table.cluster.command(["tenant", "set", "default", "--home", "mount/home"]).ok();
        table.cluster.write("in.txt", "a line\n");
        let job = Handmade::mapping(map).reducing(reduce).save(&table.cluster.scratch, "job");
        let id =
            table.cluster.submit(job, "in.txt", "out").args(["--detach", "--no-speculation"]).ok().line();
        let phases = |table: &Table| {
            let attempts = block_on(table.client.attempts(id.parse().unwrap())).unwrap();
            Vec::from_iter(attempts.iter().map(|attempt| attempt.task.phase))
        };
        let has_finished = |table: &Table| table.attempts_on_workers() > tasks_before;
        wait_until("the task to start", || phases(&table).contains(&phase));
        wait_until("it to fill its memory", || {
            let mut runners = table.cluster.workers.iter().flat_map(Server::runners);
            runners.any(|pid| status_field(pid, "RssAnon:") > Some(64 << 10)) || has_finished(&table)
        });

        table.cluster.coordinator.kill();
        wait_until("it to finish", || has_finished(&table));
        table.cluster.coordinator.restart();
        assert_eq!(table.cluster.wait(&id).failure, None);
        assert_eq!(table.cluster.output("out").text(), "k\t1\n");
        assert_eq!(phases(&table), [Phase::Describe, Phase::Map, Phase::Reduce]);
        assert_eq!(table.attempts_on_workers(), 3);
    }
}

#[test]
fn workers_give_up_their_attempts_for_a_restored_coordinator_and_join_a_new_one() {
    let mut table = patient_table();
    let data_dir = table.cluster.coordinator.data_dir().to_owned();
    let [file, homes] = ["backup", "homes"].map(|name| table.cluster.scratch.join(name));
    let coordinator =
        |action| shufflebox(["coordinator", action]).arg(&file).arg("--data-dir").arg(&data_dir);
    let mut throw = table.throw_without_speculation();
    table.await_phase(&throw, Phase::Map);
    table.cluster.coordinator.kill();
    coordinator("backup").ok();
    fs::rename(data_dir.join("homes"), &homes).unwrap();
    fs::remove_dir_all(&data_dir).unwrap();
    coordinator("restore").ok();
    fs::rename(&homes, data_dir.join("homes")).unwrap();
    table.cluster.coordinator.restart();
    table.check(&mut throw);
    let metrics = table.cluster.request(&table.cluster.admin_token, "GET /metrics").ask().text;
    assert!(metrics.contains("shufflebox_attempts_adopted_total 0\n"), "{metrics}");

    // A new journal starts with a lower boot than the workers have followed.
    table.cluster.coordinator.kill();
    fs::remove_dir_all(&data_dir).unwrap();
    table.cluster.coordinator.restart();
    let mut table = Table::on(table.cluster);
    let mut throw = table.throw();
    table.check(&mut throw);
    table.check_workers_are_clean();
}
