//! A job's code, compiled and linked.

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::spec::{self, JobSpec};

use super::guest::JobProgram;
use crate::sandbox::{Compiled, FileTree, Role, WasiCommand};

/// A job's code: one component for the guest contract, or commands for streaming mode.
pub enum Programs {
    Job(JobProgram),
    Streaming(Box<StreamingPrograms>),
}

/// The commands of a streaming job.
pub struct StreamingPrograms {
    pub mapper: StreamingProgram,
    pub combiner: Option<StreamingProgram>,
    pub reducer: Option<StreamingProgram>,
}

/// One command of a streaming job, with its arguments.
pub struct StreamingProgram {
    pub command: WasiCommand,
    pub bundled_files: FileTree,
    /// Its role, and then its arguments.
    pub argv: Vec<String>,
}

impl Programs {
    pub fn load(
        spec: &JobSpec,
        compiled: impl Fn(Digest, Role) -> Result<(Compiled, FileTree)>,
    ) -> Result<Self> {
        let compiled = |digest: Option<Digest>, role| {
            compiled(digest.ok_or_else(|| FailureKind::Spec.because("the job names no component"))?, role)
        };
        let Some(streaming) = &spec.streaming else {
            let (code, bundled_files) = compiled(spec.component, Role::Job)?;
            return JobProgram::link(code, bundled_files).map(Self::Job);
        };
        let program = |role: &str, given: &spec::StreamingCommand| {
            let (command, bundled_files) = compiled(given.component, Role::Command)
                .and_then(|(code, bundled_files)| Ok((WasiCommand::link(code)?, bundled_files)))
                .map_err(|mut failure| {
                    failure.message = format!("the {role}: {}", failure.message);
                    failure
                })?;
            Result::<_>::Ok(StreamingProgram {
                command,
                bundled_files,
                argv: [role.into()].into_iter().chain(given.args.clone()).collect(),
            })
        };
        Ok(Self::Streaming(Box::new(StreamingPrograms {
            mapper: program("mapper", &streaming.mapper)?,
            combiner: streaming.combiner.as_ref().map(|given| program("combiner", given)).transpose()?,
            reducer: streaming.reducer.as_ref().map(|given| program("reducer", given)).transpose()?,
        })))
    }
}
