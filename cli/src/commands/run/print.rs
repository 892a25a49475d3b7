//! `run --output -`: prints what a job wrote to a temporary folder.

use anyhow::Result;
use shufflebox_protocol::api::PreviewOptions;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::format::OutputFormat;

use crate::commands::{fs, look};
use crate::terminal::{self, say};

/// The value of `--output` that prints the result on stdout.
pub const STDOUT: &str = "-";

/// Prints the main output: text as it is, and a binary format as a table.
pub async fn output(client: &Client, folder: &str) -> Result<()> {
    let (named, main): (Vec<_>, Vec<_>) =
        client.list_input(folder).await?.into_iter().partition(|file| !fs::is_in_main_output(file));
    if matches!(
        main.first().and_then(|it| it.format.as_ref()),
        Some(OutputFormat::Parquet | OutputFormat::Avro | OutputFormat::Pairs)
    ) {
        let options = PreviewOptions { rows: PreviewOptions::MAX_ROWS, ..PreviewOptions::default() };
        let preview = client.preview(folder, &options).await?;
        terminal::print(look::as_table(&preview))?;
        if preview.has_more {
            say(format_args!(
                "warning: those are the first {} rows: --output-format csv or jsonl prints all",
                preview.rows.len()
            ));
        }
    } else {
        fs::cat(client, folder).await?;
    }
    if !named.is_empty() {
        say(
            "warning: the job also wrote named outputs, which only a folder can hold: give one with --output",
        );
    }
    Ok(())
}
