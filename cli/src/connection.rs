//! Reaching a coordinator.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use shufflebox_protocol::client::{Client, ClientError, CoordinatorUrls};
use shufflebox_protocol::secret::Secret;
use url::Url;

use crate::WrongUsage;
use crate::terminal::{Event, Out};

// A command's own arguments, and those that name its cluster. (A doc comment would replace its help.)
#[derive(clap::Args)]
pub struct Remote<A: clap::Args> {
    #[command(flatten)]
    pub args: A,
    #[command(flatten)]
    pub connection: Connection,
}

/// A command that asks something of a coordinator.
pub trait Request: clap::Args {
    async fn run(self, client: &Client, out: Out) -> Result<()>;
}

impl<A: Request> Remote<A> {
    pub async fn run(self, out: Out) -> Result<()> {
        self.args.run(&self.connection.client()?, out).await.inspect_err(emit_cause)
    }
}

/// Tells a calling program whether a command failed because a request was refused, or was not answered.
pub fn emit_cause(error: &anyhow::Error) {
    match error.downcast_ref() {
        Some(ClientError::Refused(problem)) => Event::Refused { status: problem.status }.emit(),
        Some(error) if error.is_unanswered() => Event::Unreachable.emit(),
        _ => {}
    }
}

// The flags that name a cluster and give a token for it.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The coordinator, or several with commas between them
    #[arg(long, global = true, env = "SHUFFLEBOX_URL")]
    url: Option<CoordinatorUrls>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let url =
            self.url.clone().ok_or(WrongUsage("no cluster is named: set SHUFFLEBOX_URL, or give --url"))?;
        let token = self.credentials.token(&["SHUFFLEBOX_TOKEN"])?;
        let token =
            token.ok_or(WrongUsage("there is no token: set SHUFFLEBOX_TOKEN, or give --token-file"))?;
        self.credentials.client(url, token)
    }
}

// No flag takes the token itself, because other users of the machine can read a command line.
#[derive(clap::Args)]
pub struct Credentials {
    /// Read the token from a file, and not from the environment
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the certificate authorities in this PEM file, and not the system's
    #[arg(long, global = true, env = "SHUFFLEBOX_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Credentials {
    /// The token from `--token-file`, or else from the first of these environment variables that is set.
    pub fn token(&self, variables: &[&str]) -> Result<Option<Secret>> {
        match &self.token_file {
            Some(path) => Ok(Some(String::from_utf8_lossy(&read(path)?).trim().into())),
            None => Ok(variables.iter().find_map(|name| secret_from_env(name))),
        }
    }

    pub fn client(&self, urls: CoordinatorUrls, token: Secret) -> Result<Client> {
        let ca = self.ca.as_deref().map(read).transpose()?;
        Ok(Client::new(urls, token, ca.as_deref())?)
    }
}

pub fn secret_from_env(name: &str) -> Option<Secret> {
    let value = std::env::var(name).ok()?;
    Some(value.trim()).filter(|value| !value.is_empty()).map(Secret::from)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("expected a URL such as http://127.0.0.1:7070")
}
