//! The inputs and expected outputs in `tests/cases`.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{Cluster, Output, Scratch, assert_counters_add_up, files_under, root};

/// How a case's output is compared with its answer. `tests/cases/README.md` explains each way.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Compare {
    InOrder,
    AnyOrder,
    Files,
}

/// One folder of `tests/cases`: a job's flags, its input, and the output or failure that is expected.
#[derive(Clone, Debug, Deserialize)]
pub struct Case {
    /// The name of its folder.
    #[serde(skip)]
    pub name: String,
    /// The name of the Rust example that it is for.
    pub job: String,
    /// The flags that the job needs beyond its input and output.
    pub args: Vec<String>,
    compare: Option<Compare>,
    /// For a case that must fail, what the message must hold.
    fails_naming: Option<String>,
}

impl Case {
    /// Every case, in name order.
    pub fn all() -> Vec<Self> {
        let files = files_under(root().join("tests/cases"));
        files.iter().filter_map(|file| file.strip_suffix("/case.json")).map(Self::named).collect()
    }

    /// Reads `tests/cases/NAME/case.json`.
    pub fn named(name: &str) -> Self {
        let text = fs::read(root().join("tests/cases").join(name).join("case.json")).unwrap();
        Self { name: name.into(), ..serde_json::from_slice(&text).unwrap() }
    }

    /// The folder that relative paths in `args` start from.
    pub fn folder(&self) -> PathBuf {
        root().join("tests/cases").join(&self.name)
    }

    /// Checks a job with `shufflebox run`. A case that must fail has no output.
    pub fn run(&self, job: &Path) -> Option<Output> {
        let scratch = Scratch::new();
        let command = crate::run(job, "input", scratch.join("out")).args(&self.args).dir(self.folder());
        if let Some(text) = &self.fails_naming {
            command.fails(text);
            assert_eq!(files_under(scratch.path()), [""; 0], "{} left files", self.name);
            return None;
        }
        command.ok();
        Some(self.check(scratch.output("out")))
    }

    /// Checks a job on a cluster, in a new folder of the admin's home.
    pub fn submit(&self, job: &Path, cluster: &Cluster) -> Option<Output> {
        let remote = format!("{}-{}", self.name, fastrand::u32(..));
        let output = format!("{remote}/out");
        cluster.put(self.folder(), &remote);
        let mut command = cluster.submit(job, &format!("{remote}/input"), &output);
        for (index, arg) in self.args.iter().enumerate() {
            let side_file = index > 0 && self.args[index - 1] == "--file";
            command =
                command.arg(if side_file { arg.replace('=', &format!("={remote}/")) } else { arg.clone() });
        }
        if let Some(text) = &self.fails_naming {
            command.fails(text);
            let listing = cluster.command(["fs", "ls", "--recursive", &remote]).ok().stdout;
            assert!(!listing.contains("part-"), "{} left files:\n{listing}", self.name);
            return None;
        }
        command.ok();
        Some(self.check(cluster.output(&output)))
    }

    fn check(&self, output: Output) -> Output {
        let lines = |bytes: &[u8]| -> Vec<String> {
            bytes.split_inclusive(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string()).collect()
        };
        let expected = |name: &str| lines(&fs::read(self.folder().join(name)).unwrap());
        let sorted = |mut lines: Vec<String>| {
            lines.sort();
            lines
        };
        match self.compare.expect("a case that succeeds says how to compare") {
            Compare::InOrder => assert_eq!(lines(&output.bytes()), expected("expected.txt"), "{}", self.name),
            Compare::AnyOrder => {
                assert_eq!(sorted(lines(&output.bytes())), sorted(expected("expected.txt")), "{}", self.name);
            }
            Compare::Files => {
                assert_eq!(
                    Vec::from_iter(output.files.keys().cloned()),
                    files_under(self.folder().join("expected"))
                );
                for (name, bytes) in &output.files {
                    assert_eq!(lines(bytes), expected(&format!("expected/{name}")), "{}: {name}", self.name);
                }
            }
        }
        assert_counters_add_up(&output.counters);
        output
    }
}
