//! The command line, as a user meets it.

mod on_a_cluster;
mod on_one_machine;
mod sync;

use std::fs;

use shufflebox_tests::{Cmd, Scratch, root, shufflebox};

/// Would set a terminal's title and colour, and turn its text around.
const HOSTILE: &str = "\x1b]0;title\x07\x1b[31m\u{9b}1m\u{202e}end";

#[track_caller]
fn assert_spelled_out(printed: &str) {
    assert!(printed.contains(r"\u001b]0;title\u0007\u001b[31m\u009b1m\u202eend"), "{printed}");
    assert!(!printed.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{printed:?}");
}

/// With stdout and stderr on a pseudo-terminal, whose content becomes its stdout.
fn on_a_terminal(command: Cmd, arguments: &str) -> Cmd {
    let line = format!("exec \"$BINARY\" {arguments}");
    let script = ["sh", "-c", "BINARY=$1 exec script --quiet --return --command \"$0\" /dev/null", &line];
    command.under(script).env("TERM", "xterm").env("SHELL", "/bin/sh")
}

fn bare() -> Cmd {
    shufflebox([""; 0])
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_mistake() {
    let job = "run job.wasm --input a --output b";
    for (arguments, named) in [
        ("", "Usage"),
        ("rnu", "rnu"),
        ("run", "JOB"),
        ("run job.wasm --output b", "--input"),
        ("run job.wasm --input a", "--output"),
        (&format!("{job} --memory lots"), "not a size"),
        (&format!("{job} --param pattern"), "NAME=VALUE"),
        (&format!("{job} --limit patience=3"), "no limit \"patience\""),
        (&format!("{job} --limit memory=1GiB"), "give --memory 1GiB"),
        (&format!("{job} --limit cpu_time=3"), "not a length of time"),
        (&format!("{job} --input-format xml"), "not an input format"),
        (&format!("{job} --start-time noon"), "such as 2026-01-01"),
        (&format!("{job} --workers 0"), "--workers"),
        (&format!("{job} --reducer 3"), "--reducer"),
        ("status 12", "not a job id"),
        ("jobs", "SHUFFLEBOX_URL"),
        ("jobs --url 127.0.0.1:1", "http://"),
        ("coordinator", "--data-dir"),
        ("new a --lang cobol", "python"),
    ] {
        bare().args(arguments.split_whitespace()).outcome().exited_with(2).saying(named);
    }
}

#[test]
fn the_reference_has_every_command_and_flag() {
    let page = fs::read_to_string(root().join("docs/command-line.md")).unwrap();
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        assert!(page.contains(command.trim()), "{command}");
        let help = bare().args(command.split_whitespace()).arg("--help").ok().stdout;
        let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        for flag in words.filter(|word| word.starts_with("--") && *word != "--version") {
            assert!(page.contains(flag), "{command} {flag}");
        }
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names =
            listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
        commands.extend(names.map(|name| format!("{command} {name}")));
    }
}

#[test]
fn only_submit_offers_a_digest_as_its_job() {
    let offers = |command| shufflebox([command, "--help"]).ok().stdout.contains("digest");
    assert!(offers("submit") && !offers("run"));
}

#[test]
fn bash_completes_flags() {
    let scratch = Scratch::new();
    let script = scratch.write("script", shufflebox(["completions", "bash"]).ok().stdout);
    let complete = r#"source "$0"; COMP_WORDS=(shufflebox run --over); COMP_CWORD=2
        _shufflebox shufflebox --over run; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        Cmd::program("bash").args(["-c", complete]).arg(script).ok().line(),
        "--overwrite --overwrite-partitions"
    );
}
