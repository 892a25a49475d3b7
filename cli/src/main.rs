//! The `shufflebox` command.

mod commands;
mod connection;
mod follow;
mod job_args;
mod local_compiler;
mod parser;
mod process;
mod project;
mod report;
mod scratch;
mod terminal;
mod user_cache;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    author, cluster, component, coordinator, fs, jobs, look, replay, run, store, submit, tenant, worker,
};
use crate::connection::Remote;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// MapReduce for WebAssembly components, on one machine or on a cluster.
#[derive(Parser)]
#[command(name = "shufflebox", version, args_override_self = true, max_term_width = 110)]
#[command(after_help = "SHUFFLEBOX_URL and SHUFFLEBOX_TOKEN name the cluster.")]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 900)]
    json: bool,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Make a job's project
    New(author::New),
    /// Build a project into a component, and print its path
    Build(author::Build),
    /// Check which languages this machine can build, and how it confines jobs
    Doctor(author::Doctor),
    /// Print the first rows of a file or a folder, in any format
    Head(look::Local<look::Head>),
    /// Print the columns of a file or a folder, or a type for its rows
    Schema(look::Local<look::Schema>),
    /// Run a job on this machine
    Run(Box<run::Args>),
    /// Run a job on a cluster
    #[command(after_help = "JOB may also be the digest of a component on the cluster.")]
    Submit(Box<Remote<submit::Args>>),
    /// List jobs, the newest first
    Jobs(Remote<jobs::List>),
    /// Show a job's stages, counters and any failure
    Status(Remote<jobs::Status>),
    /// Wait for a job to finish, with progress
    Wait(Remote<submit::Wait>),
    /// Print what a job's tasks logged
    Logs(Remote<jobs::Logs>),
    /// Cancel a job
    Cancel(Remote<jobs::Cancel>),
    /// Run one task of a cluster's job again, on this machine
    Replay(Remote<replay::Args>),
    /// Copy, list and remove files on a cluster
    Fs(Remote<fs::Args>),
    /// Keep components on a cluster
    Component(Remote<component::Args>),
    /// Show whom the token stands for, with quotas and grants
    Account(Remote<tenant::Account>),
    /// List what finished jobs used
    Usage(Remote<cluster::Usage>),
    /// Start a cluster's coordinator, or back up its data
    Coordinator(Box<coordinator::Args>),
    /// Start a worker
    Worker(Box<worker::Args>),
    /// List the workers (admin)
    Workers(Remote<cluster::Workers>),
    /// Show how tenants share the cluster (admin)
    Shares(Remote<cluster::Shares>),
    /// Manage tenants, their tokens and their grants (admin)
    Tenant(Remote<tenant::Args>),
    /// Manage the S3, HDFS and folder stores that tenants may be granted (admin)
    Store(Remote<store::Args>),
    /// List who changed tenants, tokens, grants and stores (admin)
    Audit(Remote<cluster::Audit>),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == shufflebox_runner::RUNNER_ARGUMENT) {
        return shufflebox_runner::serve(shufflebox_runner::carry_out);
    }
    let cli = Cli::parse();
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli));
        // The process's end stops the runtime's threads, and takes its memory back, faster than they would themselves.
        std::mem::forget(runtime);
        process::keep_freed_memory();
        result
    });
    result.unwrap_or_else(|error| {
        // The reader of our output, such as `head`, has closed the pipe, which is not an error.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::error(format_args!("{error:#}"));
        ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
    })
}

async fn dispatch(Cli { command, json }: Cli) -> Result<ExitCode> {
    let out = terminal::Out { json };
    match command {
        CliCommand::Run(args) => return args.run(out).await,
        CliCommand::Submit(remote) => return remote.args.run(&remote.connection.client()?, out).await,
        CliCommand::Wait(Remote { args, connection }) => return args.run(&connection.client()?, out).await,
        CliCommand::Replay(Remote { args, connection }) => return args.run(&connection.client()?, out).await,
        CliCommand::Doctor(args) => return args.run(out),
        CliCommand::New(args) => args.run(out),
        CliCommand::Build(args) => args.run(out),
        CliCommand::Head(local) => local.args.run(look::Reader::ThisMachine(local.confinement), out).await,
        CliCommand::Schema(local) => local.args.run(look::Reader::ThisMachine(local.confinement), out).await,
        CliCommand::Coordinator(args) => args.run().await,
        CliCommand::Worker(args) => args.run().await,
        CliCommand::Jobs(remote) => remote.run(out).await,
        CliCommand::Status(remote) => remote.run(out).await,
        CliCommand::Logs(remote) => remote.run(out).await,
        CliCommand::Cancel(remote) => remote.run(out).await,
        CliCommand::Fs(remote) => remote.run(out).await,
        CliCommand::Component(remote) => remote.run(out).await,
        CliCommand::Account(remote) => remote.run(out).await,
        CliCommand::Usage(remote) => remote.run(out).await,
        CliCommand::Workers(remote) => remote.run(out).await,
        CliCommand::Shares(remote) => remote.run(out).await,
        CliCommand::Tenant(remote) => remote.run(out).await,
        CliCommand::Store(remote) => remote.run(out).await,
        CliCommand::Audit(remote) => remote.run(out).await,
        CliCommand::Completions { shell } => completions(shell),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "shufflebox", &mut script);
    terminal::print(String::from_utf8(script)?)
}

/// A mistake on the command line that clap cannot detect. It gives exit status 2, as clap's own errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(&'static str);
