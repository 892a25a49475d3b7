//! Building Python jobs: what goes into the component, what a task then sees, and how mistakes are shown.

use std::fs;

use shufflebox_tests::*;

/// A project whose `job.py` ends with this code, and an input of one line.
fn project(code: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a line\n");
    edit(&scratch, code);
    scratch
}

fn edit(scratch: &Scratch, code: &str) {
    scratch.write("project/job.py", format!("from shufflebox import *\n{code}\n"));
}

fn build(scratch: &Scratch, project: &str) -> Cmd {
    shufflebox(["build", project]).dir(scratch.path())
}

fn component(scratch: &Scratch, project: &str) -> Vec<u8> {
    fs::read(scratch.path().join(build(scratch, project).ok().line())).unwrap()
}

#[test]
fn an_edit_compiles_nothing() {
    let scratch = project("job = Job(Stage())");
    scratch.run("project", "first").ok();
    edit(&scratch, "job = Job(Stage(map=lambda line: [(line.upper(), 1)]))");
    // No compiler could finish in this time.
    scratch.run("project", "second").args(["--compile-time", "1ms"]).ok();
    assert_eq!(scratch.output("second").text(), "A LINE\t1\n");
}

#[test]
fn no_task_compiles_the_jobs_modules() {
    let scratch = project(
        "import sys, helper, package.inner\n\
         def modules(line):\n    for name in ('job', 'helper', 'package.inner'):\n        \
         spec = sys.modules[name].__spec__\n        \
         spec.loader.source_to_code = None\n        yield name, bool(spec.loader.get_code(name))\n\
         job = Job(Stage(map=modules))",
    );
    for module in ["helper.py", "package/__init__.py", "package/inner.py"] {
        scratch.write(format!("project/{module}"), "VALUE = 1\n");
    }
    scratch.run("project", "out").ok();
    assert_eq!(scratch.output("out").text(), "job\ttrue\nhelper\ttrue\npackage.inner\ttrue\n");
}

#[test]
fn the_same_source_gives_the_same_bytes_in_any_folder() {
    let scratch = project("import fractions, helper\njob = Job(Stage())");
    scratch.write("project/helper.py", "NAMES = {'a', 'b', 'c'}\n");
    for name in ["job.py", "helper.py"] {
        scratch.write(format!("else where/{name}"), fs::read(scratch.join("project").join(name)).unwrap());
    }
    scratch.write("else where/notes.txt", "No module reads this.");
    assert!(component(&scratch, "project") == component(&scratch, "else where"));
}

#[test]
fn a_file_that_is_read_on_import_is_bundled_and_watched() {
    let scratch = project(
        "def words(line):\n    from lazy import WORD\n    yield WORD, __import__('os').path.exists('secret.txt')\n\
         job = Job(Stage(map=words))",
    );
    scratch.write(
        "project/lazy.py",
        "import pathlib\nWORD = pathlib.Path(__file__).with_name('word.txt').read_text()",
    );
    scratch.write("project/secret.txt", "No module reads this.");
    for word in ["old", "newer"] {
        scratch.write("project/word.txt", word);
        scratch.run("project", word).ok();
        assert_eq!(scratch.output(word).text(), format!("{word}\tfalse\n"));
    }
}

#[test]
fn mistakes_fail_the_build_as_python_prints_them() {
    let scratch = project("def broken(:\n    pass");
    let syntax = "  File \"job.py\", line 2\n    def broken(:\n               ^\nSyntaxError: invalid syntax";
    build(&scratch, "project").fails(syntax);
    edit(&scratch, "import no_such_module");
    let stderr = build(&scratch, "project").fails("No module named 'no_such_module'").stderr;
    assert_eq!(stderr.matches("File \"").count(), 1, "{stderr}");
    edit(&scratch, "work = Job(Stage())");
    build(&scratch, "project").fails("job.py must define `job`");
    // The sandbox's Python decides what is valid, however old this machine's is.
    edit(&scratch, "type Word = str\njob = Job(Stage(name=t'a'.strings[0]))");
    build(&scratch, "project").ok();
}

#[test]
fn the_standard_library_imports_as_the_task_runs_and_gives_way_to_the_project() {
    let scratch = project(
        r#"import importlib, string
def use(line):
    load = importlib.import_module
    yield load("fractions").Fraction(3, 6).denominator, load("statistics").median([1, 5, 9])
    yield load("xml.etree.ElementTree").fromstring("<a b='c'/>").get("b"), load("email.utils").parseaddr("A <a@b>")[1]
    yield load("sqlite3").connect(":memory:").execute("select 6 * 7").fetchone(), load("json.tool").__name__
    yield string.OWN, "é".encode("cp1252").hex()
job = Job(Stage(map=use))"#,
    );
    scratch.write("project/string.py", "OWN = 'own'\n");
    scratch.run("project", "out").ok();
    assert_eq!(scratch.output("out").text(), "2\t5\nc\ta@b\n42\tjson.tool\nown\te9\n");
}

#[test]
fn what_a_module_draws_as_it_loads_is_the_same_in_every_task() {
    let scratch = project(
        "import os, random, uuid
DRAWN = random.random(), random.Random().random(), os.urandom(8).hex(), uuid.uuid4().hex, hash('a')
def draw(line):
    yield 'loading', DRAWN
    yield 'running', os.urandom(8)
    yield 'seeded', random.random()
job = Job(Stage(map=draw, reduce=lambda when, values: [(when, len(set(values)))]))",
    );
    scratch.write("input/b.txt", "another\n");
    scratch.run("project", "out").args(["--no-pack", "--reducers", "1"]).ok();
    assert_eq!(scratch.output("out").text(), "loading\t1\nrunning\t2\nseeded\t2\n");
}

#[test]
fn a_wrong_result_shows_the_authors_line_and_none_of_the_interpreters() {
    let scratch = project(
        "def returns(line):
    return (line, 'b'), (1, 2)
def misfits(line):
    yield line, 'many'
class Counted:
    count: int
JOBS = {
    'return': Job(Stage(map=returns)),
    'column': Job(Stage(map=misfits, columns={'word': 'text', 'count': 'int'}), output_format='parquet'),
    'dataset': lines().map(lambda line: (line,)).write(Counted),
}
job = lambda params: JOBS[params['mode']]",
    );
    for (mode, message, frame) in [
        ("return", "say `yield key, value` in place of `return`", "line 2, in returns"),
        ("column", "count", "line 5, in misfits\n    yield line, 'many'"),
        ("dataset", "count", "line 11, in write"),
    ] {
        let run = scratch.run("project", "out").args(["--param", &format!("mode={mode}")]).fails(message);
        let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        assert!(unindented(&run.stderr).contains(&unindented(frame)), "{}", run.stderr);
        assert!(run.stderr.matches("File \"").count() == 1 && !run.stderr.contains("_Py"), "{}", run.stderr);
    }
}
