//! All the text that we print passes through here, because much of it was written by guests or other tenants.

mod event;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use console::{Alignment, measure_text_width, pad_str, style};
use serde::Serialize;

pub use self::event::Event;

/// Escapes control characters other than newline and tab, and bidirectional overrides, as `\uXXXX`. Those escapes are
/// also valid in a JSON string.
pub fn harmless(text: impl Display) -> String {
    let mut safe = String::new();
    for c in text.to_string().chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && !matches!(c, '\n' | '\t')) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Escapes newlines and tabs as well, so that a name cannot fake extra lines or columns.
pub fn one_line(text: impl Display) -> String {
    harmless(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// Prints lines of a result on stdout.
pub fn print(text: impl Display) -> Result<()> {
    let text = harmless(text);
    if !text.is_empty() {
        writeln!(io::stdout(), "{}", text.trim_end_matches('\n'))?;
    }
    Ok(())
}

/// Prints progress or a summary on stderr. A failed write is ignored, since there is nowhere to report it.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

pub fn error(text: impl Display) {
    let message = &harmless(text);
    if Event::are_wanted() {
        Event::Error { message }.emit();
    } else {
        let _ = writeln!(io::stderr(), "{} {message}", style("error:").for_stderr().red().bold());
    }
}

/// Stderr for the log, which writes a whole event at a time.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        say(String::from_utf8_lossy(event).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How a command gives its result.
#[derive(Clone, Copy)]
pub struct Out {
    pub json: bool,
}

impl Out {
    pub fn show<T: Serialize, D: Display>(self, result: &T, as_text: impl FnOnce(&T) -> D) -> Result<()> {
        if self.json { print(serde_json::to_string_pretty(result)?) } else { print(as_text(result)) }
    }

    /// Prints the result with `--json`, and otherwise nothing.
    pub fn show_json<T: Serialize>(self, result: &T) -> Result<()> {
        self.show(result, |_| "")
    }

    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.show(&items, |items| table([header.map(String::from)].into_iter().chain(items.iter().map(row))))
    }
}

/// Lines whose columns line up. A column of numbers, perhaps under a heading, is set flush right.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(one_line)).collect();
    let layout: [(usize, Alignment); N] = std::array::from_fn(|column| {
        let cells = || rows.iter().map(|row| &row[column]);
        let is_number = |cell: &String| cell.chars().all(|c| c.is_ascii_digit() || ",.%-".contains(c));
        let numbers = rows.len() > 1 && cells().skip(1).all(is_number);
        let width = cells().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
        // One long name must not push every row off the screen.
        (width.min(60), if numbers { Alignment::Right } else { Alignment::Left })
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(layout).map(|(cell, (width, side))| pad_str(cell, width, side, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
