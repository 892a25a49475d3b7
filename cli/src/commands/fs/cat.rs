//! `fs cat`: a file, or a folder's files as one stream.

use std::io::{self, IsTerminal, Stdout, Write};

use anyhow::Result;
use shufflebox_protocol::api::InputEntry;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::format::OutputFormat;

use super::{is_one_file, read, read_checked, within_rate};
use crate::terminal::harmless;

pub async fn cat(client: &Client, remote: &str) -> Result<()> {
    let mut printer = Printer::new();
    if is_one_file(&client.list_files(remote, false).await?) {
        within_rate(async || read(client, remote, |chunk| printer.print(chunk)).await).await?;
        return Ok(printer.finish()?);
    }
    let mut files = client.list_input(remote).await?;
    files.retain(is_in_main_output);
    let mut headers = CsvHeaders::default();
    for file in &files {
        headers.start_file(has_csv_header(file));
        within_rate(async || {
            let print = |chunk: &[u8]| headers.pass(chunk, |bytes| printer.print(bytes));
            read_checked(client, &file.path, file.xxh3.as_deref(), print).await
        })
        .await?;
    }
    Ok(printer.finish()?)
}

/// Whether a file lies in the listed folder itself, or in its `name=value` folders.
pub fn is_in_main_output(file: &InputEntry) -> bool {
    file.name.rsplit('/').skip(1).all(|folder| folder.contains('='))
}

/// Whether the file is uncompressed CSV with a header. A compressed file is printed as it is stored.
fn has_csv_header(file: &InputEntry) -> bool {
    matches!(file.format, Some(OutputFormat::Csv { header: true, .. })) && file.name.ends_with(".csv")
}

/// Drops a CSV file's header if it repeats the one before.
#[derive(Default)]
struct CsvHeaders {
    latest: Vec<u8>,
    /// The start of the current file, until its header is whole.
    partial: Option<Vec<u8>>,
    in_quotes: bool,
}

impl CsvHeaders {
    fn start_file(&mut self, has_header: bool) {
        (self.partial, self.in_quotes) = (has_header.then(Vec::new), false);
    }

    fn pass(&mut self, chunk: &[u8], mut print: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let Some(mut header) = self.partial.take() else { return print(chunk) };
        let end = chunk.iter().position(|&byte| {
            self.in_quotes ^= byte == b'"';
            byte == b'\n' && !self.in_quotes
        });
        let (start, rest) = chunk.split_at(end.map_or(chunk.len(), |end| end + 1));
        header.extend(start);
        if end.is_none() {
            self.partial = Some(header);
        } else if header != self.latest {
            print(&header)?;
            self.latest = header;
        }
        print(rest)
    }
}

/// Standard output. A pipe gets the exact bytes, and a terminal gets text with its control characters escaped.
struct Printer {
    stdout: Stdout,
    /// On a terminal, the start of a character that the next bytes complete.
    pending: Option<Vec<u8>>,
}

impl Printer {
    fn new() -> Self {
        Self { stdout: io::stdout(), pending: io::stdout().is_terminal().then(Vec::new) }
    }

    fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(pending) = &mut self.pending else { return self.stdout.write_all(bytes) };
        pending.extend_from_slice(bytes);
        let whole = pending.len() - pending.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        show(&mut self.stdout, pending.drain(..whole).as_slice())
    }

    fn finish(mut self) -> io::Result<()> {
        show(&mut self.stdout, &self.pending.unwrap_or_default())?;
        self.stdout.flush()
    }
}

fn show(terminal: &mut Stdout, bytes: &[u8]) -> io::Result<()> {
    terminal.write_all(harmless(String::from_utf8_lossy(bytes)).as_bytes())
}
