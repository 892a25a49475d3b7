//! The property that an incremental run gives what a first run would, after seeded changes and faults.

use std::fmt::Write;
use std::fs;

use fastrand::Rng;
use shufflebox_tests::*;

use super::{daily, run_and_compare};

#[test]
fn after_any_changes_and_faults_the_output_is_a_first_runs() {
    let reused: u32 = (0..4).map(|seed| check_history(seed, 12)).sum();
    assert!(reused > 100, "only {reused} tasks were reused, so little has been tested");
}

#[test]
#[ignore = "stress: many histories"]
fn after_many_changes_and_faults_the_output_is_a_first_runs() {
    for seed in 4..100 {
        check_history(seed, 30);
    }
}

/// An input, and the job that is run over it again and again.
struct History {
    scratch: Scratch,
    random: Rng,
    mode: &'static str,
    /// Whether `wordcount` runs in place of the mode's job.
    has_other_code: bool,
    factor: u8,
    start_day: u8,
}

/// Gives how many tasks were reused.
fn check_history(seed: u64, runs: u32) -> u32 {
    let mode = ["sums", "folders", "by-day", "shares"][seed as usize % 4];
    let (scratch, random) = (Scratch::new(), Rng::with_seed(seed));
    let mut history = History { scratch, random, mode, has_other_code: false, factor: 1, start_day: 1 };
    history.scratch.write("side", "a");
    (0..6).for_each(|_| history.write_file());
    let run = |run| {
        eprintln!("seed {seed}, run {run}");
        (0..history.random.u8(..3)).for_each(|_| history.change());
        history.suffer();
        let (maps, reducers, _) = run_and_compare(&history.scratch, history.command());
        maps + reducers
    };
    (0..runs).map(run).sum()
}

impl History {
    fn command(&self) -> Cmd {
        let component = job(if self.has_other_code { "wordcount" } else { "model" });
        (self.scratch.run(component, "out").args(daily(self.mode)))
            .args(["--split-size=300", "--reducers=3", "--skip-bad-records=1000", "--file=side=side"])
            .arg(format!("--param=factor={}", self.factor))
            .arg(format!("--start-time=2026-01-{:02}", self.start_day))
    }

    fn any_path(&mut self) -> String {
        format!("input/{}/{}", self.random.u8(..4), self.random.u8(..4))
    }

    /// Adds a file, or changes one. It may be empty, be packed with others, or make several splits.
    fn write_file(&mut self) {
        let (path, mut log) = (self.any_path(), String::new());
        for _ in 0..[0, 2, 5, 70][self.random.usize(..4)] {
            let (day, number) = (self.random.u8(..3), self.random.u8(..20));
            match self.random.u8(..40) {
                0 => writeln!(log, "a bad record"),
                1 => writeln!(log, "{day}\tclock\t{number}"),
                2 => writeln!(log, "{day}\tindex\t{number}"),
                key => writeln!(log, "{day}\t{}\t{number}", key % 8),
            }
            .unwrap();
        }
        self.scratch.write(path, log);
    }

    fn change(&mut self) {
        let inputs = files_under(self.scratch.join("input"));
        let input = self.scratch.join("input").join(self.random.choice(&inputs).unwrap());
        match self.random.u8(..16) {
            0..3 if inputs.len() > 2 => fs::remove_file(input).unwrap(),
            3..5 if inputs.len() > 2 => {
                let to = self.any_path();
                let to = self.scratch.join(to);
                fs::create_dir_all(to.parent().unwrap()).and_then(|()| fs::rename(input, to)).unwrap();
            }
            5 => self.factor += 1,
            6 => drop(self.scratch.write("side", "a".repeat(self.random.usize(1..4)))),
            7 => self.has_other_code = !self.has_other_code,
            8 | 9 => self.start_day = self.random.u8(1..4),
            _ => self.write_file(),
        }
    }

    /// Perhaps damages what is kept, or has a run fail or die.
    fn suffer(&mut self) {
        let out = self.scratch.join("out");
        let victim = files_under(&out).into_iter().filter(|name| name != "_SUCCESS").collect::<Vec<_>>();
        match (self.random.u8(..8), self.random.choice(victim).map(|name| out.join(name))) {
            (0, Some(victim)) => fs::remove_file(victim).unwrap(),
            (1, Some(victim)) => {
                let length = fs::metadata(&victim).unwrap().len();
                fs::write(victim, vec![b'x'; length as usize]).unwrap();
            }
            (2, _) => {
                let broken = self.scratch.write("input/9/broken.gz", "not gzip");
                self.command().fails("broken.gz");
                fs::remove_file(broken).unwrap();
            }
            (3 | 4, _) => {
                let (mut running, files_seen) = (self.command().spawn(), self.random.usize(1..12));
                let before = files_under(&out);
                let has_begun =
                    || files_under(&out).iter().filter(|it| !before.contains(it)).count() >= files_seen;
                while running.is_running() && !has_begun() {}
                if self.random.bool() {
                    running.kill()
                } else {
                    running.signal(Signal::INT)
                }
                running.wait();
            }
            _ => {}
        }
    }
}
