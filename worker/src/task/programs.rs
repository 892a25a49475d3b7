//! A job's code, compiled and linked.

use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::spec::{self, JobSpec};

use super::guest::JobProgram;
use crate::sandbox::{Command, Compiled, Role};

pub enum Programs {
    Job(JobProgram),
    Streaming(Box<Commands>),
}

pub struct Commands {
    pub mapper: Program,
    pub combiner: Option<Program>,
    pub reducer: Option<Program>,
}

pub struct Program {
    pub command: Command,
    /// Its role, and then its arguments.
    pub argv: Vec<String>,
}

impl Programs {
    pub fn load(spec: &JobSpec, compiled: impl Fn(Digest, Role) -> Fallible<Compiled>) -> Fallible<Self> {
        let compiled = |digest: Option<Digest>, role| {
            compiled(digest.ok_or_else(|| FailureKind::Spec.because("the job names no component"))?, role)
        };
        let Some(streaming) = &spec.streaming else {
            return JobProgram::link(compiled(spec.component, Role::Job)?).map(Self::Job);
        };
        let program = |role: &str, given: &spec::Command| {
            let command =
                compiled(given.component, Role::Command).and_then(Command::link).map_err(|mut failure| {
                    failure.message = format!("the {role}: {}", failure.message);
                    failure
                })?;
            Fallible::Ok(Program {
                command,
                argv: [role.into()].into_iter().chain(given.args.clone()).collect(),
            })
        };
        Ok(Self::Streaming(Box::new(Commands {
            mapper: program("mapper", &streaming.mapper)?,
            combiner: streaming.combiner.as_ref().map(|given| program("combiner", given)).transpose()?,
            reducer: streaming.reducer.as_ref().map(|given| program("reducer", given)).transpose()?,
        })))
    }
}
