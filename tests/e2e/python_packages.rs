//! The dependencies of Python jobs: source distributions, supplied wheels, and packages that cannot work.

use std::path::PathBuf;
use std::time::Duration;

use shufflebox_tests::*;

const WASI: &str = "cp314-abi3-wasi_0_0_0_wasm32";
const LINUX: &str = "cp314-cp314-manylinux_2_28_x86_64";
const PURE: &str = "py3-none-any";

/// The module `triple`, whose `of(n)` gives `TRIPLE(n)`. It declares the little of the stable ABI that it uses.
const TRIPLE_C: &str = r#"
long PyLong_AsLong(void *), from_elsewhere(long);
void *PyLong_FromLong(long), *PyModuleDef_Init(void *);

static void *of(void *module, void *n) { return PyLong_FromLong(TRIPLE(PyLong_AsLong(n))); }

static struct { char *name; void *function; int flags; char *doc; } methods[2] = {{"of", of, /* METH_O */ 8}};
static struct { long base[5]; char *name, *doc; long size; void *methods, *rest[4]; } definition = {
    .base = {1}, .name = "triple", .methods = methods};

__attribute__((visibility("default"))) void *PyInit_triple(void) { return PyModuleDef_Init(&definition); }
"#;

/// The module `letters`, whose `count(text)` gives the number of different bytes. It refuses an empty text.
const LETTERS_CPP: &str = r#"
#include <Python.h>
#include <set>
#include <stdexcept>
#include <string>

static PyObject *count(PyObject *, PyObject *argument) {
    std::string text(PyUnicode_AsUTF8(argument));
    if (text.empty()) throw std::invalid_argument("empty");
    return PyLong_FromSize_t(std::set<char>(text.begin(), text.end()).size());
}

static PyMethodDef methods[2] = {{"count", count, METH_O}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "letters", nullptr, 0, methods};

PyMODINIT_FUNC PyInit_letters() { return PyModuleDef_Init(&definition); }
"#;

#[test]
fn regex_xxhash_and_mmh3_are_built_from_source() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "The quick brown fox jumps over the lazy dog\nαβγ, fax\n");
    scratch.run(job("extensions-python"), "out").ok();
    // As the packages' native builds give them.
    let expected = " fox\t0b242d361fda71bc\tddd650205ca3e7fa24a1cc2e3a8a7651\t776992547\n\
                    αβγ,fax\tce15e948df71ddf7\tae4048b6c992e7b80344cb2cac9174a9\t2145509389\n";
    assert_eq!(scratch.output("out").text(), expected);
}

/// This release asks for a newer Python than the machine's may be, which must not matter.
#[test]
#[ignore = "stress: it compiles NumPy"]
fn numpy_is_built_from_source() {
    let scratch = Scratch::new();
    let mapper = "lambda line: [(line, float(numpy.linalg.norm(numpy.fromstring(line, sep=' '))))]";
    write_project(&scratch, &["numpy==2.6.0"], "numpy", mapper);
    scratch.write("input/a.txt", "3 4\n");
    scratch.run("project", "out").patience(Duration::from_secs(3600)).ok();
    assert_eq!(scratch.output("out").text(), "3 4\t5.0\n");
}

/// Both are in one project, because each set of extension modules costs a build of the runtime.
#[test]
fn a_supplied_wheel_is_linked_beside_a_package_in_cpp() {
    let scratch = Scratch::new();
    let module = triple_module(&scratch, "3 * n");
    write_wheel(&scratch, "project/wheels", ("triple", "1", WASI), "", &[("triple.abi3.so", &module)]);
    write_wheel(&scratch, "project/wheels", ("triple", "2", LINUX), "", &[]);
    let letters = write_source(&scratch, "letters", "letters.cpp", LETTERS_CPP);
    let mapper = "lambda line: [(letters.count(line), triple.of(len(line)))]";
    write_project(&scratch, &["triple", &letters], "letters, triple", mapper);

    scratch.write("input/a.txt", "mississippi\n");
    scratch.run("project", "out").ok();
    assert_eq!(scratch.output("out").text(), "4\t33\n");
    scratch.write("input/a.txt", "\n");
    scratch.run("project", "thrown").fails("threw a C++ exception");
}

#[test]
fn dependencies_are_resolved_for_wasi_from_the_index_that_pip_uses() {
    // Installs the build's own tools, which the index below does not have.
    job("modes-python");
    let scratch = Scratch::new();
    let publish = |name: &str, version: &str, tag: &str, requires: &str| {
        let source = format!("VERSION = {version}");
        write_wheel(
            &scratch,
            "index",
            (name, version, tag),
            requires,
            &[(&format!("{name}.py"), source.as_bytes())],
        );
    };
    let by_platform = "Requires-Dist: helper; sys_platform == 'wasi' and python_version == '3.14'\n\
                       Requires-Dist: native; sys_platform == 'linux'\n";
    publish("parent", "1", PURE, by_platform);
    publish("parent", "2", PURE, "Requires-Dist: native\n");
    publish("native", "1", LINUX, "");
    publish("helper", "7", PURE, "Requires-Python: >=3.14\n");
    write_project(&scratch, &["parent"], "helper, parent", "lambda line: [(parent.VERSION, helper.VERSION)]");
    scratch.write("input/a.txt", "a line\n");
    scratch.run("project", "out").env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", scratch.join("index")).ok();
    assert_eq!(scratch.output("out").text(), "1\t7\n");
}

#[test]
fn a_wheel_that_cannot_work_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    let tag = "cp312-cp312-wasi_0_0_0_wasm32";
    write_wheel(&scratch, "project/wheels", ("dated", "1", tag), "", &[]);
    refused(&scratch, "dated", "dated").saying(tag).saying("for another platform or Python");

    let module = triple_module(&scratch, "from_elsewhere(n)");
    write_wheel(&scratch, "project/wheels", ("triple", "1", WASI), "", &[("triple.abi3.so", &module)]);
    refused(&scratch, "triple", "triple").saying("symbols which the runtime lacks: from_elsewhere");
}

#[test]
fn a_source_that_cannot_work_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    let client = write_source(&scratch, "client", "client.c", "#include <libpq-fe.h>\n");
    let message = refused(&scratch, "client", &client).saying("system library").saying("libpq-fe.h").stderr;
    let log = message.lines().find_map(|line| line.strip_prefix("The build's output is in ")).unwrap();
    assert!(std::fs::read_to_string(log).unwrap().contains("client.c:1"));

    scratch
        .write("rusty/pyproject.toml", "[build-system]\nrequires = ['maturin']\nbuild-backend = 'maturin'\n");
    let rusty = format!("rusty @ file://{}", pack_source(&scratch, "rusty").display());
    refused(&scratch, "rusty", &rusty).saying("written in Rust");
}

fn refused(scratch: &Scratch, name: &str, requirement: &str) -> Outcome {
    write_project(scratch, &[requirement], name, "None");
    shufflebox(["build", "project"])
        .dir(scratch.path())
        .fails(&format!("The package {name} cannot work in a job"))
}

fn write_project(scratch: &Scratch, dependencies: &[&str], imports: &str, mapper: &str) {
    scratch.write("project/pyproject.toml", format!("[project]\ndependencies = {dependencies:?}\n"));
    let source =
        format!("import {imports}\nfrom shufflebox import Job, Stage\njob = Job(Stage(map={mapper}))\n");
    scratch.write("project/job.py", source);
}

/// Built with the system's Clang, so that it owes nothing to the builder's own compiler.
fn triple_module(scratch: &Scratch, expression: &str) -> Vec<u8> {
    xtask::examples::c_toolchain().unwrap();
    scratch.write("triple.c", format!("#define TRIPLE(n) {expression}\n{TRIPLE_C}"));
    let compile = ["--target=wasm32-wasip1", "-fPIC", "-O1", "-c", "triple.c"];
    Cmd::program("clang-19").args(compile).dir(scratch.path()).ok();
    let link = [
        "--experimental-pic",
        "-shared",
        "--unresolved-symbols=import-dynamic",
        "triple.o",
        "-o",
        "triple.so",
    ];
    Cmd::program("wasm-ld-19").args(link).dir(scratch.path()).ok();
    std::fs::read(scratch.join("triple.so")).unwrap()
}

/// `metadata` holds further lines for the wheel's `METADATA`.
fn write_wheel(
    scratch: &Scratch,
    folder: &str,
    (name, version, tag): (&str, &str, &str),
    metadata: &str,
    files: &[(&str, &[u8])],
) {
    let (content, info) = (Scratch::new(), format!("{name}-{version}.dist-info"));
    let metadata = format!("Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n{metadata}");
    content.write(format!("{info}/METADATA"), metadata);
    content
        .write(format!("{info}/WHEEL"), format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"));
    content.write(format!("{info}/RECORD"), "");
    for (path, bytes) in files {
        content.write(path, bytes);
    }
    let wheel = scratch.write(format!("{folder}/{name}-{version}-{tag}.whl"), "");
    let zip = Cmd::program("python3").args(["-m", "zipfile", "--create"]).arg(wheel).arg(info);
    zip.args(files.iter().map(|(path, _)| path)).dir(content.path()).ok();
}

/// Writes a source distribution with one extension module, and gives the requirement that names it.
fn write_source(scratch: &Scratch, name: &str, file: &str, source: &str) -> String {
    scratch.write(format!("{name}/{file}"), source);
    let extension = format!("Extension('{name}', ['{file}'], extra_compile_args=['-march=native'])");
    let setup =
        format!("from setuptools import *\nsetup(name='{name}', version='1', ext_modules=[{extension}])\n");
    scratch.write(format!("{name}/setup.py"), setup);
    format!("{name} @ file://{}", pack_source(scratch, name).display())
}

fn pack_source(scratch: &Scratch, name: &str) -> PathBuf {
    scratch.write(format!("{name}/PKG-INFO"), format!("Metadata-Version: 2.2\nName: {name}\nVersion: 1\n"));
    let archive = scratch.join(format!("{name}-1.tar.gz"));
    Cmd::program("tar").arg("-czf").arg(&archive).arg(name).dir(scratch.path()).ok();
    archive
}
