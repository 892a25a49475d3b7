//! The files that a guest sees: those bundled in its `.wasm` file, and a streaming job's side files.

use std::fs;
use std::sync::LazyLock;

use serde_json::Value;
use shufflebox_tests::handmade::{Handmade, call};
use shufflebox_tests::*;

use crate::streaming::{as_component, stream};

/// `tests/c/file_shell.c`, as a preview 1 module and as a WASI 0.2 component.
static SHELLS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    xtask::examples::c_toolchain().unwrap();
    let (scratch, source) = (Scratch::new(), root().join("tests/c/file_shell.c"));
    let clang = Cmd::program("clang-19").args(["--target=wasm32-wasi", "-O1", "-o", "shell.wasm"]);
    clang.arg(source).dir(scratch.path()).ok();
    let module = fs::read(scratch.join("shell.wasm")).unwrap();
    [module.clone(), as_component(&module)]
});

/// Appends a section for each file, as the contract describes them.
fn bundled(wasm: &[u8], files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    // LEB128, padded to its full length.
    let length =
        |n: usize| [0, 7, 14, 21, 28].map(|shift| (n >> shift) as u8 & 127 | u8::from(shift < 28) << 7);
    let mut wasm = wasm.to_vec();
    for (path, content) in files {
        let name = format!("shufflebox:file:{}", path.as_ref());
        let section = [&length(name.len()), name.as_bytes(), content.as_ref()].concat();
        wasm.extend([&[0][..], &length(section.len()), &section].concat());
    }
    wasm
}

/// The shell's input for a transcript of what it should print.
fn questions(transcript: &str) -> String {
    transcript.lines().map(|line| format!("{}\n", line.split_once(": ").unwrap().0)).collect()
}

const TRANSCRIPT: &str = "\
ls .: big,both,empty,lib/,lib.txt,many/,side.txt,
ls /lib/: a,deep/,x.txt,
ls lib.txt: Not a directory
cat side.txt: side
cat /lib/deep/../a: first
cat lib/x.txt: side
cat both: side
cat empty: \n\
cat lib/a/b: Not a directory
cat missing: No such file or directory
tail lib/a: st
beyond lib/a: \n\
pread lib/deep/b: e at 0
stat lib/a: file of 5 at 0
stat lib/deep: folder of 0 at 0
reopen side.txt: done
cat ../input/lines: Operation not permitted
cat /lib/../../etc/passwd: Operation not permitted
ls ..: Operation not permitted
cat /etc/passwd: No such file or directory
cat input/lines: No such file or directory
create new: Read-only file system
update side.txt: Read-only file system
truncate side.txt: Read-only file system
write side.txt: refused
mkdir new: Read-only file system
rmdir lib: Read-only file system
unlink side.txt: Read-only file system
rename side.txt: Read-only file system
link side.txt: Read-only file system
symlink side.txt: Read-only file system
touch side.txt: Read-only file system
cat side.txt: side
";

#[test]
fn c_jobs_read_and_list_their_files_and_can_neither_write_nor_leave() {
    let big: Vec<u8> = (0..2_500_000).map(|n| (n % 251) as u8).collect();
    let sum = big.iter().fold(0u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    // More than C's buffer for a listing holds.
    let many: Vec<_> = (0..500).map(|n| format!("{n:020}")).collect();
    let transcript = format!("{TRANSCRIPT}sum big: {sum}\nls many: {},\n", many.join(","));
    let mut files: Vec<_> = many.iter().rev().map(|name| (format!("many/{name}"), &b""[..])).collect();
    let small =
        [("lib.txt", ""), ("lib/deep/b", "second"), ("lib/a", "first"), ("both", "own"), ("empty", "")];
    files.extend(small.map(|(path, text)| (path.into(), text.as_bytes())));
    files.push(("big".into(), &big));

    let (cluster, scratch) = (Cluster::builder().shared_cache().start(), Scratch::new());
    let input = questions(&transcript) + "inode lib/a\ninode lib\n";
    for (path, content) in [("input/lines", &*input), ("t/dt=1/side.txt", "side")] {
        scratch.write(path, content);
        cluster.write(path, content);
    }
    let side_files = ["t/dt=1/side.txt", "both=t/dt=1/side.txt", "lib/x.txt=t/dt=1/side.txt"];
    let side_files = side_files.map(|file| format!("--file={file}"));
    for (shell, name) in SHELLS.iter().zip(["module", "component"]) {
        let mapper = scratch.write(format!("{name}.wasm"), bundled(shell, &files));
        stream(&scratch, &mapper, name).args(&side_files).ok();
        let text = scratch.output(name).text();
        assert_eq!(text.split_once("inode").unwrap().0, transcript, "{name}");

        let submit =
            cluster.command(["submit", "--input", "input", "--output", name, "--detach", "--mapper"]);
        let id = submit.arg(&mapper).args(&side_files).ok().line();
        cluster.wait(&id);
        cluster.output(name).assert_same_as(&scratch.output(name));
        // Its own cache is empty, so all comes from the pack.
        let replay = cluster.command(["replay", &id, "s0-map-0", "--cache-dir"]).arg(scratch.join("cache"));
        assert_eq!(replay.json::<Value>()["counters"]["output_bytes"], text.len());
    }
    scratch.output("module").assert_same_as(&scratch.output("component"));
    assert_eq!(fs::read_to_string(scratch.join("t/dt=1/side.txt")).unwrap(), "side");
}

#[test]
fn c_jobs_hold_only_so_many_files_and_have_no_folder_without_any() {
    let scratch = Scratch::new();
    scratch.write("input/lines", "hoard lines\n");
    let [module, component] = [0, 1].map(|index| scratch.write(format!("{index}.wasm"), &SHELLS[index]));
    for (shell, output) in [(&module, "module"), (&component, "component")] {
        stream(&scratch, shell, output).ok();
        // This is what C makes of a path with no preopened folder.
        assert_eq!(scratch.output(output).text(), "hoard lines: Capabilities insufficient\n");
    }
    stream(&scratch, &module, "out").args(["--file", "input/lines"]).ok();
    assert_eq!(scratch.output("out").text(), "hoard lines: No file descriptors available\n");
}

/// A job that emits the first byte of its file `key`, or else `k`.
fn reading_job(scratch: &Scratch) -> Vec<u8> {
    let imports = r#"
        (import "wasi_snapshot_preview1" "path_open"
            (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))"#;
    let map = call("$read_key", &[512, 520]) + "(call $emit_one)";
    let items = r#"
        (data (i32.const 512) "key") (data (i32.const 520) "\01\01\00\00\01\00\00\00")
        (func $read_key (param $path i32) (param $buffers i32)
            (br_if 0 (call $open (i32.const 3) (i32.const 0) (local.get $path) (i32.const 3) (i32.const 0)
                (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 528)))
            (drop (call $read (i32.load (i32.const 528)) (local.get $buffers) (i32.const 1) (i32.const 532))))"#;
    scratch.write("input/lines", "a line\n");
    fs::read(Handmade::mapping(map).importing(imports).with(items).save(scratch, "runtime")).unwrap()
}

#[test]
fn an_edit_of_a_bundled_file_compiles_nothing() {
    let scratch = Scratch::new();
    let runtime = reading_job(&scratch);
    let run = |key: &str| {
        let job = scratch.write("job.wasm", bundled(&runtime, &[("key", key)]));
        scratch.run(job, "out").args(["--overwrite", "--cache-dir", "cache"])
    };
    let cached = || files_under(scratch.join("cache"));
    run("a").ok();
    assert_eq!(scratch.output("out").text(), "a\t1\n");
    // The runtime's code, and an archive for each version of the files. No compiler could finish in this time.
    for (key, entries) in [("b", 3), ("c", 4), ("a", 4)] {
        run(key).args(["--compile-time", "1ms"]).ok();
        assert_eq!((scratch.output("out").text(), cached().len()), (format!("{key}\t1\n"), entries));
    }
    // Either can be evicted without the other.
    for entry in cached() {
        fs::remove_file(scratch.join("cache").join(entry)).unwrap();
        for key in ["a", "b", "c"] {
            run(key).ok();
            assert_eq!(scratch.output("out").text(), format!("{key}\t1\n"));
        }
    }
}

#[test]
fn a_job_does_not_see_its_side_files_as_files() {
    let scratch = Scratch::new();
    let job = scratch.write("job.wasm", bundled(&reading_job(&scratch), &[("other", "")]));
    scratch.run(job, "out").args(["--file", "key=input/lines"]).ok();
    assert_eq!(scratch.output("out").text(), "k\t1\n");
}

#[test]
fn bad_bundles_are_refused_with_the_cause() {
    let scratch = Scratch::new();
    let runtime = reading_job(&scratch);
    let run = |wasm: &[u8]| scratch.run(scratch.write("job.wasm", wasm), "out");
    let with = |paths: &[&str]| bundled(&runtime, &paths.iter().map(|path| (path, "x")).collect::<Vec<_>>());
    for path in ["", "/a", "a/", "a//b", "./a", "a/../b", "a\0"] {
        run(&with(&[path])).fails("is not a plain relative path");
    }
    run(&with(&[&"a".repeat(256)])).fails("is too long");
    run(&with(&["a", "b", "a"])).fails(r#""a" is there twice"#);
    run(&with(&["a/b", "a.txt", "a"])).fails(r#""a" is both a file, and a folder of "a/b""#);
    let many: Vec<_> = (0..=20_000).map(|n| (n.to_string(), "")).collect();
    run(&bundled(&runtime, &many)).fails("bundles more than 20000 files");
    run(with(&["a"]).split_last().unwrap().1).fails("not valid WebAssembly");
}

#[test]
fn side_files_that_a_command_could_not_open_are_refused() {
    let scratch = Scratch::new();
    scratch.write("input/a", "a line\n");
    let idle = scratch.write("idle.wasm", wat::parse_str(r#"(module (func (export "_start")))"#).unwrap());
    let run = |files: &[&str]| {
        stream(&scratch, &idle, "out").args(files.iter().map(|file| format!("--file={file}")))
    };
    run(&["..=input/a"]).fails(r#"opens a side file by its name, but ".." is not a plain relative path"#);
    run(&["input/a", "a/b.txt=input/a"]).fails(r#""a" is both a file, and a folder"#);
    run(&["input/a", "other/a"]).fails("input/a and other/a are both named a");
    run(&["input/b"]).fails("input/b").saying("does not exist");
}
