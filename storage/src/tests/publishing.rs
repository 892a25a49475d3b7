mod partitions;

use super::*;

/// Two parts that hold `word`, staged.
fn staged(job: &Job, word: &str) -> Vec<StagedFile> {
    let task =
        |index| job.task(index, |output| write(output, &[(key(&[word]), value("null"))])).unwrap().files;
    [task(0), task(1)].concat()
}

#[test]
fn only_winners_are_published_and_success_lists_them() {
    let home = Home::new();
    let job = home.job("text", "");
    let (_losers, winners) = (staged(&job, "lost"), staged(&job, "won"));
    assert_says(home.list("out"), "out is unfinished");
    job.publish(&winners).unwrap();
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
    let success: serde_json::Value = serde_json::from_str(&home.text("out/_SUCCESS")).unwrap();
    let xxh3 = format!("{:016x}", twox_hash::XxHash3_64::oneshot(b"won\n"));
    assert_eq!(
        success["files"][1],
        serde_json::json!({"name": "part-r-00001", "size": 4, "records": 1, "xxh3": xxh3})
    );
    assert!(job.start(0).is_err(), "a late attempt has nowhere to write");
}

#[test]
fn a_commit_that_the_first_release_began_is_finished() {
    for steps in 1..=4 {
        let home = Home::new();
        let (old, new) = (home.job("text", ""), home.job("text", ""));
        old.publish(&[staged(&old, "old"), old.task(2, |_| Ok(())).unwrap().files].concat()).unwrap();
        let files = staged(&new, "new");
        let replaced = home.path(&format!("out/_staging-{}/replaced", new.plan.job));
        let remove = |name| std::fs::remove_file(home.path(name)).unwrap();
        let publish = || block_on(home.stores.get("home").unwrap().publish(&files[0], "out/part-r-00000"));
        let done_before_the_crash: [&dyn Fn(); 4] = [
            &|| std::fs::rename(home.path("out/_SUCCESS"), &replaced).unwrap(),
            &|| ["out/part-r-00000", "out/part-r-00001", "out/part-r-00002"].into_iter().for_each(remove),
            &|| std::fs::remove_file(&replaced).unwrap(),
            &|| assert!(publish().unwrap()),
        ];
        done_before_the_crash[..steps].iter().for_each(|step| step());
        new.publish(&files).unwrap();
        assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"], "after {steps}");
        assert_eq!(home.text("out/part-r-00000") + &home.text("out/part-r-00001"), "new\nnew\n");
    }
}

#[test]
fn an_old_file_of_the_same_size_does_not_pass_for_a_new_one_that_was_lost() {
    let home = Home::new();
    let (old, new) = (home.job("text", ""), home.job("text", ""));
    old.publish(&staged(&old, "old")).unwrap();
    let files = staged(&new, "new");
    block_on(new.output.begin_commit(files.clone(), Default::default())).unwrap();
    block_on(new.output.remove(&files[1..])).unwrap();
    assert_says(new.publish(&files), "has lost the staged file part-r-00001");
    assert_says(home.list("out"), "out is unfinished");
}

#[test]
fn an_intent_cannot_move_files_from_outside_its_staging_folder() {
    let home = Home::with(&["secret"]);
    let job = home.job("text", "");
    let files = staged(&job, "a");
    block_on(job.output.begin_commit(files, Default::default())).unwrap();
    block_on(job.output.discard()).unwrap();
    let intent = format!("out/_staging-{}/intent", job.plan.job);
    let mut json: serde_json::Value = serde_json::from_str(&home.text(&intent)).unwrap();
    json["add"][0]["staging"]["file"]["path"] = "secret".into();
    std::fs::write(home.path(&intent), json.to_string()).unwrap();
    assert_says(block_on(home.job("text", "").output.recover()), "has a damaged commit");
    assert!(home.path("secret").exists());
}

#[test]
fn a_lost_staged_file_leaves_the_earlier_output_alone() {
    let home = Home::new();
    let (old, new) = (home.job("text", ""), home.job("text", ""));
    old.publish(&staged(&old, "old")).unwrap();
    let files = staged(&new, "new");
    block_on(new.output.remove(&files[1..])).unwrap();
    assert_says(new.publish(&files), "has lost the staged file part-r-00001");
    block_on(new.output.discard()).unwrap();
    assert_eq!((home.files_under("out").len(), home.text("out/part-r-00000")), (3, "old\n".into()));
}

#[test]
fn a_folder_in_use_is_refused() {
    let home = Home::new();
    let check = |overwrite| block_on(home.job("text", "").output.check(overwrite));
    let first = home.job("text", "");
    let files = staged(&first, "a");
    assert_says(check(true), "in use by another job");
    first.publish(&files).unwrap();
    assert_says(check(false), "give --overwrite");
    check(true).unwrap();
    home.write("out/notes/mine.txt", "");
    assert_says(check(true), "holds notes/mine.txt, which no job wrote");
    home.write("out/_SUCCESS", "");
    assert_says(check(true), "holds _SUCCESS, which no job wrote");
}

#[test]
fn a_failed_job_leaves_things_as_they_were() {
    let home = Home::with(&["in"]);
    for existed in [false, true] {
        let job = home.job("text", "");
        staged(&job, "a");
        block_on(job.output.discard()).unwrap();
        assert_eq!((home.path("out").exists(), home.files_under("out").len()), (existed, 0));
        std::fs::create_dir_all(home.path("out")).unwrap();
    }
}

#[test]
fn a_released_folder_is_free_and_keeps_its_staged_files() {
    let home = Home::new();
    let (failed, mut next) = (home.job("text", ""), home.job("text", ""));
    next.output = next.output.resumable(true);
    let kept = staged(&failed, "a");
    block_on(failed.output.release()).unwrap();
    next.publish(&staged(&next, "b")).unwrap();
    block_on(failed.output.stage_output(&kept[0])).unwrap();
    block_on(failed.output.discard()).unwrap();
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
}

#[test]
fn a_commit_that_is_refused_half_way_keeps_the_new_files_for_the_next_job() {
    let home = Home::new();
    let job = home.job("text", "");
    let files = staged(&job, "word");
    home.write("out/part-r-00001/in-the-way", "");
    assert_says(job.publish(&files), "The new output is kept");
    block_on(job.output.discard()).unwrap();
    assert_says(home.list("out"), "out is unfinished");
    assert_says(block_on(home.job("text", "").output.recover()), "cannot finish an earlier job's commit");

    std::fs::remove_dir_all(home.path("out/part-r-00001")).unwrap();
    assert_says(block_on(home.job("text", "").output.prepare(false)), "already holds a job's output");
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
}

#[test]
fn a_restored_job_runs_again_whatever_a_copy_caught_of_its_commit() {
    for (published, lost) in [(0, 0), (1, 0), (2, 0), (0, 2), (1, 1)] {
        let home = Home::new();
        let (old, new) = (home.job("text", ""), home.job("text", ""));
        old.publish(&[staged(&old, "old"), old.task(2, |_| Ok(())).unwrap().files].concat()).unwrap();
        let files = staged(&new, "new");
        block_on(new.output.begin_commit(files.clone(), Default::default())).unwrap();
        if published > 0 {
            std::fs::remove_file(home.path("out/_SUCCESS")).unwrap();
        }
        for file in &files[..published] {
            block_on(home.stores.get("home").unwrap().publish(file, &format!("out/{}", file.name))).unwrap();
        }
        block_on(new.output.remove(&files[2 - lost..])).unwrap();

        block_on(new.output.prepare_after_restore(true, chrono::Utc::now())).unwrap();
        if published == 0 && lost > 0 {
            assert_eq!(home.text("out/part-r-00000"), "old\n");
        }
        new.publish(&staged(&new, "new")).unwrap();
        assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
        assert_eq!(home.text("out/part-r-00000") + &home.text("out/part-r-00001"), "new\nnew\n");
    }
}

#[test]
fn a_failed_job_that_kept_data_removes_the_folder_that_it_made() {
    let home = Home::new();
    let job = home.job("text", "");
    let files = staged(&job, "a");
    block_on(job.output.remove(&files)).unwrap();
    block_on(job.output.release()).unwrap();
    assert_says(home.list("out"), "out is unfinished");
    block_on(job.output.discard()).unwrap();
    assert_says(home.list("out"), "out does not exist");
}

#[test]
fn a_commit_is_finished_even_if_its_job_could_not_give_up_its_claim() {
    let home = Home::new();
    let job = home.job("text", "");
    block_on(job.output.begin_commit(staged(&job, "a"), Default::default())).unwrap();
    block_on(home.job("text", "").output.resumable(true).recover()).unwrap();
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
}
