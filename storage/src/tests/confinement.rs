//! No path and no link leads out of a store.

use std::os::unix::fs::symlink;

use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::failure::FailureKind;

use super::*;
use crate::store::once;
use crate::{fs, path};

/// The store has links to a folder beside it, and to the file in that.
fn home_with_links() -> (Home, PathBuf) {
    let home = Home::with(&["in/a"]);
    let outside = home.dir.path().join("outside");
    std::fs::create_dir(&outside).unwrap();
    std::fs::write(outside.join("secret"), "secret").unwrap();
    symlink(&outside, home.path("folder")).unwrap();
    symlink(outside.join("secret"), home.path("in/file")).unwrap();
    (home, outside)
}

#[test]
fn nothing_outside_can_be_read_written_or_removed() {
    let (home, outside) = home_with_links();
    let store = home.stores.get("home").unwrap();
    let secret = outside.join("secret");
    let real = crate::store::Local::Caller
        .stat(&secret.to_str().unwrap()[1..])
        .unwrap()
        .unwrap()
        .to_input("", "secret");
    for path in
        ["../outside/secret", "in/../../outside/secret", secret.to_str().unwrap(), "folder/secret", "in/file"]
    {
        assert!(home.list(path).is_err(), "{path}");
        let file = InputFile { location: given(path).location, ..real.clone() };
        assert!(block_on(store.read(&file, 0..6).try_collect::<Vec<_>>()).is_err(), "{path}");
        assert!(home.read(&input("lines", ""), &file, 99, LIMITS).is_err(), "{path}");
        // These may act on a link itself.
        drop(block_on(fs::put(store, path, once("changed"))));
        drop(block_on(fs::remove(store, path, true)));
    }
    for glob in ["*/secret", "**/secret", "f*", "*/../../outside/*"] {
        assert!(home.list(glob).is_err(), "{glob}");
    }
    assert!(block_on(fs::put(store, "folder/new/file", once(""))).is_err());
    assert!(block_on(fs::remove(store, "folder", true)).unwrap());
    assert_eq!(std::fs::read_to_string(&secret).unwrap(), "secret");
    assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 1);
}

#[test]
fn a_link_among_the_inputs_is_named_and_not_passed_over() {
    assert_says(home_with_links().0.list("in"), "in/file cannot be read");
}

#[test]
fn output_does_not_follow_a_link() {
    let (home, outside) = home_with_links();
    for folder in ["folder", "folder/out"] {
        assert!(
            block_on(JobOutput::new(&home.stores, given(folder), JobId(1)).unwrap().prepare(true)).is_err()
        );
    }
    assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 1);
}

#[test]
fn a_forged_manifest_removes_nothing_outside_its_folder() {
    let home = Home::with(&["other/a"]);
    home.job("text", "").run(&[]).unwrap();
    home.write("out/_SUCCESS", home.text("out/_SUCCESS").replace("part-r-00000", "../other/a"));
    std::fs::remove_file(home.path("out/part-r-00000")).unwrap();
    assert_says(home.job("text", "").run(&[]), "its list of files is not one that a job makes");
    assert_eq!(home.text("other/a"), "x\n");
}

#[test]
fn a_missing_root_is_neither_empty_nor_made() {
    let home = Home::new();
    let store = home.stores.get("home").unwrap();
    std::fs::remove_dir(home.path("")).unwrap();
    assert_says(block_on(fs::list(store, "", false)), "is it mounted?");
    assert_says(block_on(store.write("a/b", once("x"))), "is it mounted?");
    assert!(!home.path("").exists());
}

#[test]
fn paths_are_cleaned_or_refused() {
    assert_eq!(path::clean("/a//b/./").unwrap(), "a/b");
    for bad in ["a/../b", "a\0b", "a\nb", &"a".repeat(256), &"a/".repeat(3000)] {
        assert_says(path::clean(bad), "cannot use the path");
    }
    assert!(path::is_within("a/b", "a") && path::is_within("a", "") && !path::is_within("ab", "a"));
}

#[test]
fn fs_shows_no_staged_file_and_keeps_no_half_written_one() {
    let home = Home::with(&["out/a"]);
    let store = home.stores.get("home").unwrap();
    std::fs::create_dir(home.path("out/_staging-job-1")).unwrap();
    std::fs::write(home.path("out/_staging-job-1/b"), "abc").unwrap();
    for recursive in [false, true] {
        let entries = block_on(fs::list(store, "out", recursive)).unwrap().unwrap();
        assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry.path)), ["out/a"]);
    }
    assert_eq!(block_on(fs::stat(store, "out/_staging-job-1/b")).unwrap(), None);
    assert_says(block_on(fs::put(store, "out/_staging-job-1/c", once(""))), "reserved");
    assert_says(block_on(fs::remove(store, "out", false)), "not empty");

    let broken = once("half").chain(stream::iter([Err(FailureKind::Stopped.because("cut off"))]));
    assert_says(block_on(fs::put(store, "out/a", broken.boxed())), "cut off");
    assert_eq!((home.text("out/a"), block_on(fs::usage(store, "")).unwrap()), ("x\n".into(), 5));
}
