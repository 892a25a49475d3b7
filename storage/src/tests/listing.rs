use super::*;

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
    let files = block_on(list_input(&home.stores, &["in/b", "in", "in/*"].map(given))).unwrap();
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
        home.stores,
        &[("main".into(), plan)].into(),
        split.unwrap().remove(0).into(),
        LIMITS,
    );
    reader.next(&mut Records::default()).unwrap();
    assert_eq!(reader.source().folders, [("t".into(), "1:2".into()), ("none".into(), String::new())].into());
}

#[test]
fn the_callers_links_are_followed_but_not_in_circles() {
    let home = Home::with(&["in/a", "elsewhere/b"]);
    std::os::unix::fs::symlink("../elsewhere", home.path("in/link")).unwrap();
    let (config, location) = crate::address::resolve(home.path("in").to_str().unwrap()).unwrap();
    let stores = Stores::open(&[(location.store.clone(), config)].into()).unwrap();
    let list = || block_on(list_input(&stores, &[Given { location: location.clone(), shown: "in".into() }]));
    assert_eq!(Vec::from_iter(list().unwrap().iter().map(|file| &file.name)), ["a", "link/b"]);
    std::os::unix::fs::symlink("../in", home.path("elsewhere/back")).unwrap();
    assert_says(list(), "in/link/back cannot be read");
}

#[test]
fn many_double_stars_do_not_multiply_the_matches() {
    let deep = format!("{}a.log", "d/".repeat(12));
    assert_eq!(names(&Home::with(&[&deep]), &format!("{}*.log", "**/".repeat(30))), [deep]);
}
