//! Jobs that share a table, and replace only their own partitions.

use shufflebox_protocol::failure::Place;
use shufflebox_protocol::plan::NamedOutputPlan;

use super::*;
use crate::output::{Manifest, OutputFacts};

/// A table's files, each with its text.
type Table = BTreeMap<String, String>;

/// A job under `--overwrite-partitions`, with what it has staged.
struct Writer<'a> {
    job: Job<'a>,
    files: Vec<StagedFile>,
    facts: OutputFacts,
}

impl<'a> Writer<'a> {
    fn new(home: &'a Home, format: &str, declared: &str) -> Self {
        let mut job = home.job("text", "");
        job.plan.spec.overwrite_partitions = true;
        job.output = job.output.by_partition(true);
        let facts =
            OutputFacts { format: format.parse().ok(), columns: columns(declared), ..Default::default() };
        Self { job, files: Vec::new(), facts }
    }

    /// Runs a task that writes `word` to each folder, such as `dt=1/h=2` or `errors/dt=1`.
    fn task(mut self, index: u32, folders: &[&str], word: &str) -> Self {
        let written =
            self.job.task(index, |output| folders.iter().try_for_each(|it| write_in(output, it, word)));
        self.files.extend(written.unwrap().files);
        self
    }

    fn publish(&self) -> Result<()> {
        block_on(self.job.output.publish(self.files.clone(), self.facts.clone()))
    }
}

fn write_in(output: &mut TaskOutput, folder: &str, word: &str) -> Result<()> {
    let name = folder.split('/').next().filter(|first| !first.contains('=')).unwrap_or_default();
    let tuple: Vec<_> = folder[name.len()..].split(['/', '=']).filter(|it| !it.is_empty()).collect();
    let [folders, keys, values] =
        [key(&tuple), key(&[word]), value("null")].map(|item| batch::BinaryColumn::from_iter([item]));
    output.write_to(name, folders.as_ref(), keys.as_ref(), values.as_ref())
}

fn writer<'a>(home: &'a Home, folders: &[&str], word: &str) -> Writer<'a> {
    Writer::new(home, "text", "").task(0, folders, word)
}

fn manifest(home: &Home) -> Manifest {
    Manifest::parse(home.text("out/_SUCCESS").as_bytes(), "out").unwrap().unwrap()
}

/// The files that the manifest lists, which must be all that are published.
fn table(home: &Home) -> Table {
    let listed: Table = manifest(home)
        .files
        .iter()
        .map(|it| (it.name.clone(), home.text(&format!("out/{}", it.name))))
        .collect();
    let mut present = home.files_under("out");
    present.retain(|name| name != "_SUCCESS" && !crate::path::is_staged(name));
    present.sort();
    assert_eq!(present, Vec::from_iter(listed.keys().cloned()));
    home.list("out").unwrap();
    listed
}

/// Each file's folder and word.
fn summary(home: &Home) -> Vec<String> {
    table(home).iter().map(|(name, text)| format!("{} {}", crate::path::parent(name), text.trim())).collect()
}

fn assert_nothing_staged(home: &Home) {
    let names = std::fs::read_dir(home.path("out")).unwrap().map(|entry| entry.unwrap().file_name());
    let staged: Vec<_> = names.filter(|name| name.to_string_lossy().starts_with("_staging-")).collect();
    assert!(staged.is_empty(), "{staged:?}");
}

/// Leaves the flag of a job that held the lock in another process.
fn leave_flag(home: &Home, job: JobId, machine: &str) {
    let claim =
        serde_json::json!({"machine": machine, "process": i32::MAX, "made_folder": false, "shared": true});
    home.write(&format!("out/_staging-lock-{job}/claim"), claim.to_string());
}

#[test]
fn jobs_that_are_killed_at_any_step_lose_nothing_of_each_other() {
    const FOLDERS: [&str; 5] = ["dt=1/h=0", "dt=1/h=1", "dt=2/h=0", "errors/dt=1", "errors/dt=2"];
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    for seed in 0..40 {
        let (home, mut random, mut expected) = (Home::new(), fastrand::Rng::with_seed(seed), Table::new());
        // All stage their files before any commits. Their words have one length, so sizes tell no two files apart.
        let mut writers = Vec::new();
        for word in ["a", "b", "c", "d"] {
            let mut writer = Writer::new(&home, "text", "");
            for index in 0..random.u32(1..3) {
                let folders: Vec<_> = FOLDERS.into_iter().filter(|_| random.u8(..3) == 0).collect();
                writer = writer.task(index, &folders, word);
            }
            writers.push((word, writer));
        }

        for (word, Writer { job, files, facts }) in &writers {
            let before = expected.clone();
            let written: Vec<_> =
                files.iter().filter(|file| file.records > 0).map(|file| &file.name).collect();
            expected.retain(|old, _| {
                written.iter().all(|new| crate::path::parent(new) != crate::path::parent(old))
            });
            expected.extend(written.into_iter().map(|name| (name.clone(), format!("{word}\n"))));

            let commit = block_on(job.output.begin_commit(files.clone(), facts.clone())).unwrap().unwrap();
            let mut rounds = commit.rounds();
            rounds.iter_mut().for_each(|round| random.shuffle(round));
            let all = rounds.concat();
            let taken = random.usize(..=all.len());
            all[..taken].iter().for_each(|step| block_on(commit.take(*step)).unwrap());
            leave_flag(&home, job.plan.job, &machine);
            match home.list("out") {
                Ok(_) if taken == 0 => assert_eq!(table(&home), before, "seed {seed}"),
                Ok(_) => assert_eq!((table(&home), taken), (expected.clone(), all.len()), "seed {seed}"),
                refused => assert_says(refused, "is unfinished"),
            }
            match random.u8(..4) {
                0 => block_on(job.output.discard()).unwrap(),
                1 => block_on(job.output.publish(files.clone(), facts.clone())).unwrap(),
                2 => block_on(Writer::new(&home, "text", "").job.output.recover()).unwrap(),
                _ => {}
            }
        }

        // Their coordinators come back in any order, and each finds its commit finished or finishes it.
        random.shuffle(&mut writers);
        for (_, writer) in &writers {
            writer.publish().unwrap();
            assert_eq!(table(&home), expected, "seed {seed}");
        }
        assert_nothing_staged(&home);
    }
}

#[test]
fn jobs_that_start_and_commit_at_once_take_turns() {
    let (home, barrier) = (Home::new(), std::sync::Barrier::new(6));
    std::thread::scope(|threads| {
        for number in 0..6 {
            let (home, barrier) = (&home, &barrier);
            threads.spawn(move || {
                let (own, word) = (format!("dt={number}"), number.to_string());
                let staged = || writer(home, &[&own], &word).task(number + 1, &["dt=all"], &word);
                let writer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(staged));
                barrier.wait();
                writer.unwrap().publish().unwrap();
            });
        }
    });
    let found = summary(&home);
    assert_eq!(found[..6], Vec::from_iter((0..6).map(|number| format!("dt={number} {number}"))));
    assert_eq!((found.len(), manifest(&home).files[6].job), (7, Some(manifest(&home).job)));
    assert_nothing_staged(&home);
}

#[test]
#[ignore = "stress: waits a minute for a lock to expire"]
fn the_lock_of_a_job_that_died_on_another_machine_is_taken_over() {
    let home = Home::new();
    let writer = writer(&home, &["dt=1"], "a");
    leave_flag(&home, JobId(1), "another machine");
    let started = std::time::Instant::now();
    writer.publish().unwrap();
    assert!(started.elapsed().as_secs() >= 60);
    assert_nothing_staged(&home);
}

#[test]
fn a_successor_takes_its_jobs_lock_from_a_leader_that_is_frozen_or_far_away() {
    for machine in [&*rustix::system::uname().nodename().to_string_lossy(), "another machine"] {
        let home = Home::new();
        let writer = writer(&home, &["dt=1"], "a");
        let (job, process) = (writer.job.plan.job, std::os::unix::process::parent_id());
        let claim =
            serde_json::json!({"machine": machine, "process": process, "made_folder": false, "shared": true});
        for folder in [format!("_staging-{job}"), format!("_staging-lock-{job}.1-0")] {
            home.write(&format!("out/{folder}/claim"), claim.to_string());
        }
        writer.publish().unwrap();
        assert_eq!(summary(&home), ["dt=1 a"]);
        assert_nothing_staged(&home);
    }
}

#[test]
fn other_partitions_keep_their_versions_and_an_empty_job_changes_none() {
    let home = Home::new();
    writer(&home, &[], "").publish().unwrap();
    writer(&home, &["dt=1", "dt=2", "errors/dt=2"], "old").task(1, &["dt=2"], "old").publish().unwrap();
    let first = home.list("out/dt=1").unwrap();
    let mut second = writer(&home, &["dt=2", "dt=3"], "new");
    second.facts.counters.output_records = 2;
    second.publish().unwrap();
    assert_eq!(manifest(&home).facts.counters.output_records, 2);
    writer(&home, &[], "").publish().unwrap();
    assert_eq!(summary(&home), ["dt=1 old", "dt=2 new", "dt=3 new", "errors/dt=2 old"]);
    assert_eq!(home.list("out/dt=1").unwrap(), first);
}

#[test]
fn a_new_column_is_taken_and_a_conflict_is_refused_with_the_difference() {
    let cases = [
        ("csv", "csv", "c:date,a:int", Ok("a:int,b:text,c:date")),
        ("text", "text", "a:int,b:text,c:date", Ok("a:int,b:text,c:date")),
        ("csv", "jsonl", "a:int,b:text", Err("has the format csv, and the job writes jsonl")),
        ("parquet", "parquet", "a:float,b:text", Err("the table has a:int, and the job has a:float")),
        ("jsonl", "jsonl", "A:int", Err("the table has a:int, and the job has A:int")),
        ("jsonl", "jsonl", "", Err("the job has no declared columns")),
        ("text", "text", "b:text,a:int", Err("a new column must come last")),
        ("csv:header=false", "csv:header=false", "a:int,b:text,c:date", Err("the same fields in every row")),
    ];
    for (old_format, format, declared, expected) in cases {
        let home = Home::new();
        let new = Writer::new(&home, format, declared).task(0, &["dt=2"], "new");
        Writer::new(&home, old_format, "a:int,b:text").task(0, &["dt=1"], "old").publish().unwrap();
        let early = block_on(new.job.output.check_fit(&new.facts, true));
        match expected {
            Ok(joint) => {
                early.and(new.publish()).unwrap();
                assert_eq!(manifest(&home).facts.columns, columns(joint));
            }
            Err(difference) => {
                assert_says(early, difference);
                assert_says(new.publish(), difference);
                assert_eq!(summary(&home), ["dt=1 old"]);
            }
        }
    }
}

#[test]
fn a_named_output_keeps_its_layout_through_jobs_that_do_not_write_it() {
    let home = Home::new();
    let with_errors = |folder: &str, declared: &str| {
        let mut writer = writer(&home, &[folder], "a");
        let layout = NamedOutputPlan { format: "jsonl".parse().unwrap(), columns: columns(declared) };
        writer.facts.named_outputs.insert("errors".into(), layout);
        writer.publish()
    };
    with_errors("errors/dt=1", "a:int").unwrap();
    writer(&home, &["dt=2"], "a").publish().unwrap();
    assert_says(with_errors("errors/dt=3", "a:text"), "other columns in the named output \"errors\"");
    assert_says(
        writer(&home, &["errors/dt=3"], "a").publish(),
        "in the format jsonl, and the job writes text",
    );
}

#[test]
fn records_outside_the_tables_folders_are_refused() {
    let home = Home::new();
    writer(&home, &["dt=1"], "old").publish().unwrap();
    for folder in ["", "errors"] {
        let job = Writer::new(&home, "text", "").job;
        assert_says(job.task(0, |output| write_in(output, folder, "a")), "with no folder");
    }
    let deeper = writer(&home, &["dt=1/h=0"], "new").publish();
    assert_says(deeper, "in the folders dt=…, and the job writes it in the folders dt=…/h=…");
    assert_eq!(summary(&home), ["dt=1 old"]);
}

#[test]
fn lists_of_skipped_records_stay_as_long_as_their_jobs_data() {
    let home = Home::new();
    let skipping = |folder: &str| {
        let mut writer = writer(&home, &[folder], "a");
        let place = Place::Record { file: "in".into(), offset: 0 };
        writer.files.extend(writer.job.task(1, |output| output.skipped(&place, "bad", "")).unwrap().files);
        writer.publish().unwrap();
        format!("_skipped/{}/part-r-00001.jsonl", writer.job.plan.job)
    };
    let lists = ["dt=1", "dt=2", "dt=1"].map(skipping);
    assert_eq!(lists.map(|list| table(&home).contains_key(&list)), [false, true, true]);
}

#[test]
fn a_folder_that_is_not_one_table_of_ours_is_refused() {
    let prepare = |home: &Home| block_on(Writer::new(home, "text", "").job.output.prepare(false));
    assert_says(prepare(&Home::with(&["out/_SUCCESS", "out/dt=1/a"])), "holds _SUCCESS, which no job wrote");
    assert_says(prepare(&Home::with(&["out/dt=1/a"])), "holds dt=1/a, which no job wrote");

    let home = Home::new();
    writer(&home, &["dt=1"], "old").publish().unwrap();
    let late = writer(&home, &["dt=2"], "new");
    let first_release = serde_json::json!({"version": 1, "job": JobId(1), "files": manifest(&home).files});
    home.write("out/_SUCCESS", first_release.to_string());
    assert_says(late.publish(), "the manifest of an earlier release");
    std::fs::remove_file(home.path("out/_SUCCESS")).unwrap();
    assert_says(late.publish(), "holds dt=1/part-r-00000");
}

#[test]
fn a_job_that_replaces_the_whole_table_shares_it_with_none() {
    let home = Home::new();
    let sharing = writer(&home, &["dt=1"], "a");
    let whole = home.job("text", "");
    assert_says(block_on(whole.output.prepare(true)), "in use by another job");
    sharing.publish().unwrap();
    let files = staged(&whole, "b");
    assert_says(block_on(Writer::new(&home, "text", "").job.output.prepare(false)), "in use by another job");
    whole.publish(&files).unwrap();
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
}

#[test]
fn a_partition_of_a_table_is_no_output_folder() {
    let home = Home::new();
    let check =
        |folder: &str| block_on(JobOutput::new(&home.stores, given(folder), JobId(1)).unwrap().check(true));
    check("out/dt=1").unwrap();
    let first = writer(&home, &["dt=1/h=0", "errors/dt=1"], "a");
    assert_says(check("out/dt=1"), "is a partition of a table");
    first.publish().unwrap();
    for folder in ["out/dt=1", "out/dt=2/h=0", "out/errors/dt=2"] {
        assert_says(check(folder), "give --output out --overwrite-partitions");
    }
    check("out/another/dt=1").unwrap();
}

#[test]
fn a_restored_job_that_gives_up_its_commit_spares_the_other_partitions() {
    let home = Home::new();
    writer(&home, &["dt=1", "dt=2"], "old").publish().unwrap();
    let mut new = writer(&home, &["dt=2"], "new");
    block_on(new.job.output.begin_commit(new.files.clone(), new.facts.clone())).unwrap();
    std::fs::remove_file(home.path("out/_SUCCESS")).unwrap();
    block_on(new.job.output.remove(&std::mem::take(&mut new.files))).unwrap();

    let long_ago = chrono::DateTime::UNIX_EPOCH;
    block_on(new.job.output.prepare_after_restore(false, long_ago)).unwrap();
    assert_eq!(summary(&home), ["dt=1 old"]);
    new.task(0, &["dt=2"], "new").publish().unwrap();
    assert_eq!(summary(&home), ["dt=1 old", "dt=2 new"]);
}
