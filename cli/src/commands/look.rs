//! `head` and `schema`, and their twins under `fs`: the first rows and the columns of any input.

mod declaration;

use anyhow::Result;
use console::{Alignment, measure_text_width, pad_str};
use serde_json::value::RawValue;
use shufflebox_protocol::api::{Preview, PreviewColumn, PreviewOptions};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::column::ColumnType;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::ids::TenantName;
use shufflebox_storage::input::PreviewPlan;
use shufflebox_storage::listing::{UserPath, list_input};
use shufflebox_storage::{Stores, address};

use self::declaration::Language;
use super::worker::ConfinementArgs;
use crate::terminal::{self, Out, one_line, say};

/// A wider cell is cut, unless it is the last of its row.
const MAX_CELL_WIDTH: usize = 40;

// What `head` and `schema` both take.
#[derive(clap::Args)]
struct Input {
    /// A file, a folder, a job's output or a glob
    path: String,
    /// As for a job [default: from a job's manifest, or from the files' endings or first bytes]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// Decode the input from this encoding, such as gbk, utf-16 or latin1
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
}

// The arguments of `head`.
#[derive(clap::Args)]
pub struct Head {
    #[command(flatten)]
    input: Input,
    /// How many rows to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = PreviewOptions::default().rows)]
    rows: usize,
}

// The arguments of `schema`.
#[derive(clap::Args)]
pub struct Schema {
    #[command(flatten)]
    input: Input,
    /// Print the columns as a type to paste into a job
    #[arg(long, value_name = "LANGUAGE", conflicts_with = "json")]
    lang: Option<Language>,
}

// Either command, for files that this machine reaches itself.
#[derive(clap::Args)]
pub struct Local<A: clap::Args> {
    #[command(flatten)]
    pub args: A,
    #[command(flatten)]
    pub confinement: ConfinementArgs,
}

/// Who reads the files.
pub enum Reader<'a> {
    ThisMachine(ConfinementArgs),
    Cluster(&'a Client),
}

impl Input {
    async fn preview(self, reader: Reader<'_>, rows: usize, json_cells: bool) -> Result<Preview> {
        let options = PreviewOptions { rows, format: self.input_format, encoding: self.encoding, json_cells };
        let runners = match reader {
            Reader::Cluster(client) => return Ok(client.preview(&self.path, &options).await?),
            Reader::ThisMachine(confinement) => confinement.runners(),
        };
        let (config, location) = address::resolve(&self.path)?;
        let stores = Stores::open(&[(location.store.clone(), config)].into())?;
        let listing =
            list_input(&stores, &[UserPath { location, shown: self.path }], Default::default()).await?;
        listing.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
        Ok(runners.preview(TenantName::default(), stores, PreviewPlan::new(listing, options)?).await?)
    }
}

impl Head {
    pub async fn run(self, reader: Reader<'_>, out: Out) -> Result<()> {
        let preview = self.input.preview(reader, self.rows, out.json).await?;
        if preview.has_more && preview.rows.len() < self.rows {
            say(format_args!("warning: the rows are so large that only {} are shown", preview.rows.len()));
        }
        terminal::print(if out.json { as_json(&preview)? } else { as_table(&preview) })
    }
}

impl Schema {
    pub async fn run(self, reader: Reader<'_>, out: Out) -> Result<()> {
        let Preview { format, columns, rows_seen, .. } = self.input.preview(reader, 0, false).await?;
        match self.lang {
            Some(language) => terminal::print(language.declare(&columns))?,
            None => out.list(
                &columns,
                ["COLUMN", "TYPE", "NULLS"],
                |PreviewColumn { name, kind, has_nulls, .. }| {
                    [name.clone(), kind.to_string(), if *has_nulls { "yes" } else { "" }.into()]
                },
            )?,
        }
        if !out.json {
            let what = if columns.iter().any(|it| it.is_guessed) { "Types and nulls" } else { "Nulls" };
            say(format_args!("Read as {format}. {what} are as the first {rows_seen} rows have them."));
        }
        Ok(())
    }
}

/// An array of objects, one on each line. Numbers keep all their digits.
fn as_json(Preview { columns, rows, .. }: &Preview) -> Result<String> {
    let member = |(column, cell): (&PreviewColumn, &Option<String>)| {
        let value: &RawValue = serde_json::from_str(cell.as_deref().unwrap_or("null"))?;
        anyhow::Ok(format!("{}: {value}", serde_json::to_string(&column.name)?))
    };
    let object = |row: &Vec<_>| {
        Ok(format!("\n  {{{}}}", columns.iter().zip(row).map(member).collect::<Result<Vec<_>>>()?.join(", ")))
    };
    Ok(format!("[{}\n]", rows.iter().map(object).collect::<Result<Vec<_>>>()?.join(",")))
}

/// Formats a preview as aligned columns, with numbers flush right and nulls blank. A single column from a format that
/// is not a table, such as text lines, is left as it is.
pub fn as_table(Preview { format, columns, rows, .. }: &Preview) -> String {
    if let ([_], false) = (&columns[..], format.is_table()) {
        return rows.iter().map(|row| row[0].clone().unwrap_or_default() + "\n").collect();
    }
    let header = columns.iter().map(|column| one_line(&column.name)).collect();
    let rows =
        rows.iter().map(|row| row.iter().map(|cell| one_line(cell.as_deref().unwrap_or_default())).collect());
    let lines: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
    let layout = columns.iter().enumerate().map(|(index, column)| {
        let width = lines.iter().map(|line| measure_text_width(&line[index])).max().unwrap_or(0);
        match column.kind {
            ColumnType::Int | ColumnType::Float | ColumnType::Decimal { .. } => {
                (width, Alignment::Right, None)
            }
            _ if index + 1 == columns.len() => (0, Alignment::Left, None),
            _ => (width.min(MAX_CELL_WIDTH), Alignment::Left, Some("…").filter(|_| width > MAX_CELL_WIDTH)),
        }
    });
    let layout: Vec<_> = layout.collect();
    let line = |cells: &Vec<String>| {
        let cells =
            cells.iter().zip(&layout).map(|(cell, &(width, side, tail))| pad_str(cell, width, side, tail));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    lines.iter().map(line).collect()
}
