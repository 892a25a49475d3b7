use super::*;
use crate::listing::Writers;

fn names(home: &Home, path: &str) -> Vec<String> {
    home.list(path).unwrap().into_iter().map(|file| file.name).collect()
}

#[test]
fn a_folder_is_read_recursively_in_name_order_without_hidden_files() {
    let home =
        Home::with(&["in/b", "in/a.txt", "in/a/z z", "in/_x", "in/.y", "in/_t/c", "in/_SUCCESS", "in/d#1"]);
    assert_eq!(names(&home, "in"), ["a/z z", "a.txt", "b", "d#1"]);
    assert_eq!(home.list("in").unwrap()[0].shown, "in/a/z z");
    assert_eq!(names(&home, "in/_x"), ["_x"]);
    assert_eq!(names(&home, "in/_t"), ["c"]);
}

#[test]
fn globs_match_a_name_at_a_time() {
    let home =
        Home::with(&["in/dt=1/a.log", "in/dt=1/b.txt", "in/dt=2/x/c.log", "in/dt=2/_d.log", "in/[x]/e.log"]);
    assert_eq!(names(&home, "in/dt=*/*.log"), ["dt=1/a.log"]);
    assert_eq!(names(&home, "in/dt=[2-9]"), ["dt=2/x/c.log"]);
    assert_eq!(names(&home, "in/dt=?/{a,b}.*"), ["dt=1/a.log", "dt=1/b.txt"]);
    assert_eq!(names(&home, "in/**/*.log"), ["[x]/e.log", "dt=1/a.log", "dt=2/x/c.log"]);
    assert_eq!(names(&home, "in/[x]/*"), ["e.log"]);
    assert_eq!(home.list("in/*/a.log").unwrap()[0].shown, "in/dt=1/a.log");
}

#[test]
fn a_file_that_is_matched_twice_is_read_once() {
    let home = Home::with(&["in/a", "in/b"]);
    let files = block_on(list_input(&home.stores, &["in/b", "in", "in/*"].map(given), Default::default()))
        .unwrap()
        .files;
    assert_eq!(Vec::from_iter(files.iter().map(|file| &file.shown)), ["in/b", "in/a"]);
}

#[test]
fn what_matches_nothing_is_refused_but_an_empty_folder_is_not() {
    let home = Home::with(&["in/_a"]);
    assert_eq!(home.list("in").unwrap(), []);
    assert_says(home.list("on"), "on does not exist");
    assert_says(home.list("in/*.txt"), "in/*.txt matches nothing");
    assert_says(home.list("in/[a"), "unclosed character class");
}

#[test]
fn a_record_knows_the_fields_on_its_path() {
    let home = Home::with(&["in/t=1%3A2/plain/none=__HIVE_DEFAULT_PARTITION__/a=b.txt"]);
    let (files, plan) = (home.list("in").unwrap(), InputPlan::default());
    let split = splits::plan(
        &[splits::Input { name: "main", plan: &plan, files: &files }],
        &StagePlan::default(),
        &JobSpec::default(),
        1,
    );
    let mut reader = SplitReader::new(
        Arc::new(home.stores),
        &[("main".into(), plan)].into(),
        split.unwrap().remove(0).into(),
        LIMITS,
    );
    reader.next(&mut Records::default()).unwrap();
    assert_eq!(reader.source().folders, [("t".into(), "1:2".into())].into());
}

#[test]
fn the_callers_links_are_followed_but_not_in_circles() {
    let home = Home::with(&["in/a", "elsewhere/b"]);
    std::os::unix::fs::symlink("../elsewhere", home.path("in/link")).unwrap();
    let (config, location) = crate::address::resolve(home.path("in").to_str().unwrap()).unwrap();
    let stores = Stores::open(&[(location.store.clone(), config)].into()).unwrap();
    let list = || {
        block_on(list_input(
            &stores,
            &[UserPath { location: location.clone(), shown: "in".into() }],
            Default::default(),
        ))
        .map(|it| it.files)
    };
    assert_eq!(Vec::from_iter(list().unwrap().iter().map(|file| &file.name)), ["a", "link/b"]);
    std::os::unix::fs::symlink("../in", home.path("elsewhere/back")).unwrap();
    assert_says(list(), "in/link/back cannot be read");
}

#[test]
fn many_double_stars_do_not_multiply_the_matches() {
    let deep = format!("{}a.log", "d/".repeat(12));
    assert_eq!(names(&Home::with(&[&deep]), &format!("{}*.log", "**/".repeat(30))), [deep]);
}

#[test]
fn what_is_hidden_follows_spark() {
    let home =
        Home::with(&["in/_src=a/x", "in/y._COPYING_", "in/dt=1_$folder$", "in/.a=b/z", "in/_temporary/0/z"]);
    assert_eq!(names(&home, "in"), ["_src=a/x"]);
    assert_eq!(names(&home, "in/*"), ["_src=a/x"]);
}

#[test]
fn a_table_with_a_log_is_refused_however_it_is_named() {
    let tables = [
        ("t is a Delta Lake table", "t/_delta_log/00000.json", "t/dt=1"),
        ("t is a Hudi table", "t/.hoodie/hoodie.properties", "t/2026/01"),
        ("t is an Iceberg table", "t/metadata/v1.metadata.json", "t/data/dt=1"),
    ];
    for (refusal, log, folder) in tables {
        let (file, glob) = (format!("{folder}/a.parquet"), format!("{folder}/*.parquet"));
        let home = Home::with(&[log, &file, "plain/data/a.parquet"]);
        for input in ["", "t", "t/*", "**/*.parquet", folder, &file, &glob] {
            assert_says(home.list(input), refusal);
        }
        assert_eq!((names(&home, log).len(), names(&home, "plain").len()), (1, 1));
    }
}

/// Stages a job that writes to `out/day=1`, `out/day=2` and the named output `out/errors`.
fn staged_in_folders(home: &Home) -> (Job<'_>, Vec<StagedFile>) {
    let job = home.job("text", "");
    let written = job.task(0, |output| {
        for (name, folder) in [("", key(&["day", "1"])), ("", key(&["day", "2"])), ("errors", key(&[]))] {
            let [folders, keys, values] =
                [folder, key(&["k"]), value("1")].map(|it| batch::BinaryColumn::from_iter([it]));
            output.write_to(name, folders.as_ref(), keys.as_ref(), values.as_ref())?;
        }
        Ok(())
    });
    (job, written.unwrap().files)
}

const WAYS_TO_DAY_1: [&str; 7] = ["", "out", "o*", "out/day=1", "out/day=*", "*/day=*/part-*", "**/part-*"];

#[test]
fn an_unfinished_output_is_refused_however_it_is_named() {
    let home = Home::with(&["other/day=1/part-r-00000"]);
    let (job, files) = staged_in_folders(&home);
    for input in ["", "out", "o*", "out/day=*", "*/day=1", "*/day=*/part-*"] {
        assert_says(home.list(input), "out is unfinished");
    }
    let commit = block_on(job.output.begin_commit(files, Default::default())).unwrap().unwrap();
    commit.rounds()[0].iter().for_each(|step| block_on(commit.take(*step)).unwrap());
    for input in WAYS_TO_DAY_1.into_iter().chain(["out/errors", "out/day=1/part-r-00000"]) {
        assert_says(home.list(input), "out is unfinished");
    }
}

#[test]
fn an_output_that_differs_from_its_manifest_is_refused_however_it_is_named() {
    type Damage = fn(&Home);
    let damages: [(&str, Damage); 4] = [
        ("day=1/part-r-00000 is missing", |home| {
            std::fs::remove_file(home.path("out/day=1/part-r-00000")).unwrap()
        }),
        ("day=1/part-r-00000 has 1 bytes, and _SUCCESS says 4", |home| {
            drop(home.write("out/day=1/part-r-00000", "k"))
        }),
        ("it holds day=1/part-r-00007, which", |home| drop(home.write("out/day=1/part-r-00007", "k\t1\n"))),
        ("cannot read the manifest out/_SUCCESS", |home| {
            home.write("out/_SUCCESS", &home.text("out/_SUCCESS")[..100]);
        }),
    ];
    for (refusal, damage) in damages {
        let home = Home::new();
        let (job, files) = staged_in_folders(&home);
        job.publish(&files).unwrap();
        assert_eq!(names(&home, "out"), ["day=1/part-r-00000", "day=2/part-r-00000"]);
        assert_eq!(names(&home, "out/errors"), ["part-r-00000"]);
        damage(&home);
        WAYS_TO_DAY_1.into_iter().for_each(|input| assert_says(home.list(input), refusal));
        if !refusal.contains("manifest") {
            assert_eq!(names(&home, "out/day=2"), ["part-r-00000"], "the rest is whole");
        }
        home.write("out/_SUCCESS", "");
        assert!(names(&home, "out").contains(&"day=2/part-r-00000".into()), "as another tool's");
    }
}

#[test]
fn a_named_output_is_checked_only_where_it_is_read() {
    let home = Home::new();
    let (job, files) = staged_in_folders(&home);
    job.publish(&files).unwrap();
    std::fs::remove_file(home.path("out/errors/part-r-00000")).unwrap();
    assert_eq!(names(&home, "out").len(), 2);
    for input in ["out/errors", "out/errors/part-*", "*/errors"] {
        assert_says(home.list(input), "errors/part-r-00000 is missing");
    }
}

#[test]
fn the_folder_of_a_job_that_has_staged_nothing_yet_is_unfinished() {
    let home = Home::with(&["days/1/a", "days/_hidden/a"]);
    let list = |input, output| {
        let writers = Writers { own: None, unfinished: &[given(output).location] };
        block_on(list_input(&home.stores, &[given(input)], writers)).map(|listing| listing.files.len())
    };
    for input in ["days", "days/2", "days/*", "days/[12]/a", "days/2/errors", "**/a"] {
        assert_says(list(input, "days/2"), "is unfinished");
    }
    assert_eq!(
        [list("days/1", "days/2"), list("days/[01]", "days/2"), list("days", "days/_new")],
        [Ok(1), Ok(1), Ok(1)]
    );
}
