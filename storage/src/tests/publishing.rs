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
    assert_eq!(home.list("out").unwrap(), []);
    job.publish(&winners).unwrap();
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
    let success: serde_json::Value = serde_json::from_str(&home.text("out/_SUCCESS")).unwrap();
    let xxh3 = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(b"won\n"));
    assert_eq!(
        success["files"][1],
        serde_json::json!({"name": "part-r-00001", "size": 4, "records": 1, "xxh3": xxh3})
    );
    assert!(job.start(0).is_err(), "a late attempt has nowhere to write");
}

#[test]
fn publishing_resumes_from_any_step() {
    for steps in 0..=5 {
        let home = Home::new();
        let (old, new) = (home.job("text", ""), home.job("text", ""));
        old.publish(&[staged(&old, "old"), old.task(2, |_| Ok(())).unwrap().files].concat()).unwrap();
        let files = staged(&new, "new");
        let replaced = home.path(&format!("out/_staging-{}/replaced", new.plan.job));
        let remove = |name| std::fs::remove_file(home.path(name)).unwrap();
        let done_before_the_crash: [&dyn Fn(); 5] = [
            &|| std::fs::rename(home.path("out/_SUCCESS"), &replaced).unwrap(),
            &|| ["out/part-r-00000", "out/part-r-00001", "out/part-r-00002"].into_iter().for_each(remove),
            &|| std::fs::remove_file(&replaced).unwrap(),
            &|| block_on(home.stores.get("home").unwrap().publish(&files[0], "out/part-r-00000")).unwrap(),
            &|| new.publish(&files).unwrap(),
        ];
        done_before_the_crash[..steps].iter().for_each(|step| step());
        new.publish(&files).unwrap();
        assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"], "after {steps}");
        assert_eq!(home.text("out/part-r-00000") + &home.text("out/part-r-00001"), "new\nnew\n");
    }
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
    let check =
        |overwrite, input| block_on(home.job("text", "").output.check(overwrite, &[given(input).location]));
    let first = home.job("text", "");
    let files = staged(&first, "a");
    assert_says(check(true, "in"), "in use by another job");
    first.publish(&files).unwrap();
    assert_says(check(false, "in"), "give --overwrite");
    assert_says(check(true, "out/part-r-00000"), "holds an input");
    check(true, "outer").unwrap();
    home.write("out/notes/mine.txt", "");
    assert_says(check(true, "in"), "holds notes/mine.txt, which no job wrote");
    home.write("out/_SUCCESS", "");
    assert_says(check(true, "in"), "holds _SUCCESS, which no job wrote");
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
    let (failed, next) = (home.job("text", ""), home.job("text", ""));
    let kept = staged(&failed, "a");
    block_on(failed.output.release()).unwrap();
    next.publish(&staged(&next, "b")).unwrap();
    block_on(failed.output.handover(&kept[0])).unwrap();
    block_on(failed.output.discard()).unwrap();
    assert_eq!(home.files_under("out"), ["_SUCCESS", "part-r-00000", "part-r-00001"]);
}

#[test]
fn a_commit_that_is_refused_half_way_leaves_no_part() {
    let home = Home::new();
    let job = home.job("text", "");
    let files = staged(&job, "word");
    home.write("out/part-r-00001/in-the-way", "");
    assert_says(job.publish(&files), "part-r-00001");
    assert!(!home.path("out/part-r-00000").exists() && !home.path("out/_SUCCESS").exists());
}
