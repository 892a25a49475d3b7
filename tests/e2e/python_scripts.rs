//! Python scripts that were written for Hadoop Streaming, run unchanged.

use shufflebox_tests::*;

const MAPPER: &str = r#"#!/usr/bin/env python3
import csv
import sys

from cleaning import code_of


def main():
    with open("countries.tsv", newline="") as table:
        countries = dict(csv.reader(table, delimiter="\t"))
    for line in sys.stdin:
        code, amount = line.split(",")
        if code_of(code) in countries:
            print(f"{countries[code_of(code)]}\t{amount.strip()}")
        else:
            sys.stderr.write("reporter:counter:Sales,Unknown country,1\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
"#;

const REDUCER: &str = r#"#!/usr/bin/env python3
import sys
from fractions import Fraction
from itertools import groupby

pairs = (line.rstrip("\n").split("\t") for line in sys.stdin)
for country, group in groupby(pairs, key=lambda pair: pair[0]):
    print(country, sum(Fraction(amount) for _, amount in group), sep="\t")
"#;

const CLEANING: &str = "def code_of(text):\n    return text.strip().upper()\n";

fn run_script(scratch: &Scratch, source: &str) -> Cmd {
    scratch.write("mapper.py", source);
    shufflebox(["run", "--mapper", "mapper.py", "--input", "input", "--output", "out"]).dir(scratch.path())
}

#[test]
fn a_mapper_and_a_reducer_join_with_a_side_file_locally_and_on_a_cluster() {
    let (cluster, scratch) = (Cluster::builder().shared_cache().start(), Scratch::new());
    for (path, source) in [("mapper.py", MAPPER), ("reducer.py", REDUCER), ("cleaning.py", CLEANING)] {
        scratch.write(path, source);
    }
    for (path, content) in [
        ("countries.tsv", "CI\tCôte d'Ivoire\nFR\tFrance\n"),
        ("input/a.csv", "fr,1.5\nci ,2\nxx,7\n"),
        ("input/b.csv", "FR,0.25\nyy,1"),
    ] {
        scratch.write(path, content);
        cluster.write(path, content);
    }
    let flags =
        "--mapper mapper.py --reducer reducer.py --file countries.tsv --input input --no-pack --output";
    let local = shufflebox(["run"]).args(flags.split(' ')).dir(scratch.path());
    local.clone().arg("out").ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "Côte d'Ivoire\t2\nFrance\t7/4\n");
    assert_eq!(output.counters.user["Sales.Unknown country"], 2);

    cluster.command(["submit"]).args(flags.split(' ')).arg("out").dir(scratch.path()).ok();
    cluster.output("out").assert_same_as(&output);

    // Hadoop needs the scripts among the files. An edit needs no compiler, which could not finish in this time.
    scratch.write("cleaning.py", "def code_of(text):\n    return 'FR'\n");
    let as_for_hadoop = ["edited", "--file", "mapper.py", "--file", "reducer.py", "--combiner", "reducer.py"];
    local.args(as_for_hadoop).args(["--compile-time", "1ms"]).ok();
    assert_eq!(scratch.output("edited").text(), "France\t47/4\n");
}

#[test]
fn a_script_sees_its_role_and_its_files_and_can_change_nothing() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", b"caf\xc3\xa9 \xff\n");
    scratch.write("data/stop.txt", "the\n");
    scratch.write("secret.txt", "not given");
    let source = r#"
import os, sys
print(sys.argv, os.environ["map_input_file"], os.environ["limit"], sorted(os.listdir("words")))
print(os.path.getsize("words/stop.txt"), os.path.exists("secret.txt"), os.path.exists("input/a.txt"))
for path, mode in [("words/stop.txt", "a"), ("new", "w"), ("../etc/passwd", "r")]:
    try:
        open(path, mode)
    except OSError as error:
        print(error.strerror)
sys.stdout.writelines(sys.stdin)
"#;
    let flags = ["--mapper-arg", "-v", "--param", "limit=3", "--file", "words/stop.txt=data/stop.txt"];
    run_script(&scratch, source).args(flags).ok();
    let expected = b"['mapper', '-v'] a.txt 3 ['stop.txt']\n4 False False\n\
        Read-only file system\nRead-only file system\nOperation not permitted\ncaf\xc3\xa9 \xff\n";
    assert_eq!(scratch.output("out").bytes().escape_ascii().to_string(), expected.escape_ascii().to_string());
}

#[test]
fn a_script_that_fails_says_why() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "one\n");
    scratch.write("parsing.py", "def parse(line):\n    return int(line)\n");
    let raising = "import sys, parsing\nfor line in sys.stdin:\n    parsing.parse(line)\n";
    (run_script(&scratch, raising).fails("the mapper exited with status 1, on input/a.txt"))
        .saying(r#"File "mapper.py", line 3"#)
        .saying(r#"File "parsing.py", line 2, in parse"#)
        .saying("ValueError: invalid literal for int()");
    run_script(&scratch, "import sys\nsys.exit('no header')\n").fails("no header");
    run_script(&scratch, "import sys\nsys.exit(3)\n").fails("status 3");
    run_script(&scratch, "open('countries.tsv')\n").fails("FileNotFoundError").saying("countries.tsv");
    // It is found while building, before there is a task.
    let refused = run_script(&scratch, "print 'hello'\n").fails("SyntaxError").saying("mapper.py\", line 1");
    assert!(!refused.stderr.contains("s0-map"), "{}", refused.stderr);
}

#[test]
fn scripts_stream_several_times_their_memory() {
    let scratch = Scratch::new();
    // Each of the mapper's lines becomes a thousand, so that the test itself writes little.
    scratch.write("input/a.txt", "x\n".repeat(200));
    scratch.write("reducer.py", "import sys\nprint(sum(len(line) for line in sys.stdin))\n");
    let mapper = "import sys\nfor line in sys.stdin:\n    for _ in range(1000):\n        print('k', 'v' * 997, sep='\\t')\n";
    // The scripts get half of it.
    run_script(&scratch, mapper).args(["--reducer", "reducer.py", "--memory", "96MiB"]).ok();
    assert_eq!(scratch.output("out").text(), "200000000\n");
}
