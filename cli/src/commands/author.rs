//! `new`, `build` and `doctor`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::json;
use shufflebox_worker::Runners;

use crate::project::tools::Check;
use crate::project::{LANGUAGES, Language, Project, write_if_changed};
use crate::terminal::{Out, say};

fn language() -> impl TypedValueParser<Value = &'static Language> {
    PossibleValuesParser::new(LANGUAGES.iter().map(|language| language.name))
        .try_map(|name| LANGUAGES.iter().copied().find(|language| language.name == name).ok_or("unknown"))
}

// The arguments of `new`.
#[derive(clap::Args)]
pub struct New {
    /// A folder that is new or empty. Its name is the job's
    dir: PathBuf,
    /// The job's language
    #[arg(long, value_parser = language(), default_value = "rust")]
    lang: &'static Language,
}

impl New {
    pub fn run(self, out: Out) -> Result<()> {
        let project = Project::create(&self.dir, self.lang)?;
        let dir = self.dir.display();
        say(format_args!(
            "Made a word count in {dir}. To run it:\n  shufflebox run {dir} --input FILE --output DIR"
        ));
        out.show_json(&json!({ "project": project.dir.to_string_lossy(), "language": self.lang.name }))
    }
}

// The arguments of `build`.
#[derive(clap::Args)]
pub struct Build {
    /// The project
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Copy the component to this file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Build {
    pub fn run(self, out: Out) -> Result<()> {
        let mut component = Project::open(&self.dir)?.build(false)?;
        if let Some(copy) = self.output {
            write_if_changed(&copy, &std::fs::read(component)?)?;
            component = copy;
        }
        out.show(&json!({ "component": component.to_string_lossy() }), |_| component.display())
    }
}

// The arguments of `doctor`.
#[derive(clap::Args)]
pub struct Doctor {
    /// Check only this language, and fail if it cannot be built
    #[arg(long, value_parser = language())]
    lang: Option<&'static Language>,
}

impl Doctor {
    pub fn run(self, out: Out) -> Result<ExitCode> {
        #[derive(Serialize)]
        struct Finding {
            language: &'static str,
            #[serde(flatten)]
            check: Check,
        }
        let languages = self.lang.as_ref().map_or(LANGUAGES, std::slice::from_ref);
        let findings = languages.iter().flat_map(|language| {
            (language.checks)().into_iter().map(|check| Finding { language: language.name, check })
        });
        let confinement = self.lang.is_none().then(|| Finding { language: "any", check: confinement() });
        let findings: Vec<Finding> = findings.chain(confinement).collect();
        out.list(&findings, ["LANGUAGE", "NEEDS", "FOUND"], |Finding { language, check }| {
            let found =
                check.found.clone().unwrap_or_else(|| format!("missing. Install it with: {}", check.install));
            [(*language).into(), check.name.into(), found]
        })?;
        let lacking = self.lang.is_some() && findings.iter().any(|finding| finding.check.found.is_none());
        Ok(if lacking { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// What would confine a job's runner here, found by starting one.
fn confinement() -> Check {
    let found = Runners::new(true).hello().ok().map(|hello| hello.confinement.to_string());
    Check {
        name: "confinement",
        found,
        install: "a kernel or a container that allows seccomp, or else pass --unconfined".into(),
    }
}
