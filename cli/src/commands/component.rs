//! `component`

use std::path::PathBuf;

use anyhow::Result;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::units::Size;

use crate::connection::Request;
use crate::job_args::read_component;
use crate::report::time;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Upload a component, and print the digest by which `submit` and specs can name it
    Add {
        /// A .wasm file, or a project folder to build
        job: PathBuf,
    },
    /// List your components, those of submitted jobs included
    List,
    /// Delete a component that no unfinished job uses
    Remove { digest: Digest },
}

impl Request for Args {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        match self.action {
            Action::Add { job } => {
                out.show(&client.upload_component(read_component(&job, false)?).await?, |added| added.digest)
            }
            Action::List => {
                out.list(&client.components().await?, ["DIGEST", "SIZE", "UPLOADED"], |component| {
                    [
                        component.digest.to_string(),
                        Size(component.size).to_string(),
                        time(component.uploaded_at),
                    ]
                })
            }
            Action::Remove { digest } => Ok(client.remove_component(digest).await?),
        }
    }
}
