//! CSV, read strictly: a row that could be taken two ways is a bad record.

use csv_core::{ReadFieldResult, ReaderBuilder};
use shufflebox_protocol::column::{Column, ColumnType};
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::plan::InputPlan;

use super::cutter::Cutter;
use super::{Parser, Read, Reading, Records};
use crate::batch;
use crate::encoding::conform::{conform_scalar, find_column, in_column};
use crate::encoding::value::Token;
use crate::encoding::{Checked, Room};

/// How far below a wrong header the right one is looked for, to name it in the error.
const TITLE_ROWS: u32 = 20;

pub fn open(
    reading: &Reading,
    plan: &InputPlan,
    delimiter: u8,
    header: bool,
    skip: u32,
) -> Fallible<Box<dyn Parser>> {
    let mut head = Head { cutter: Cutter::from_top(reading, plan)?, fields: Fields::new(delimiter), rows: 0 };
    let (mut layout, mut first_offset) = (Layout::default(), u64::MAX);
    if let Some((offset, row)) = head.next_after(skip)? {
        let found = head.fields.split(&row).and_then(|()| match header {
            true => Layout::named(&head.fields.names()?, &plan.columns),
            false => Ok(Layout::positional(head.fields.texts.len(), &plan.columns)),
        });
        layout = found
            .map_err(|fault| reading.failure(format_args!("{fault}{}", head.advice(&row, &plan.columns))))?;
        first_offset = offset + u64::from(header);
    }
    Ok(Box::new(Csv { cutter: Cutter::open(reading, plan)?, fields: head.fields, layout, first_offset }))
}

struct Csv {
    cutter: Cutter,
    fields: Fields,
    layout: Layout,
    /// Rows before it are the header or above it.
    first_offset: u64,
}

impl Parser for Csv {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
        let room = self.cutter.reading().limits.room;
        while !records.is_full() {
            let Some((offset, row)) = self.cutter.next()? else { return Ok(Read::End) };
            if offset < self.first_offset || self.fields.is_blank(row) {
                continue;
            }
            let split = self.fields.split(row);
            if let Err(fault) = &split
                && memchr::memchr2(b'\n', b'\r', row).is_some()
            {
                // To skip it would drop the rows that it swallowed, uncounted.
                let reading = self.cutter.reading();
                return Err(reading.at(offset, reading.failure(fault)));
            }
            if let Err(fault) =
                split.and_then(|()| self.layout.write(&self.fields, room, &mut records.values.data))
            {
                records.values.truncate(records.offsets.len());
                return Ok(Read::bad(offset, fault, row));
            }
            records.values.end_item();
            records.offsets.push(offset);
        }
        Ok(Read::Records)
    }
}

/// Which field of a row is which column.
#[derive(Default)]
struct Layout {
    width: usize,
    columns: Vec<(usize, Column)>,
    /// Fields that the header does not name. A job that takes all columns would miss their values.
    unnamed: Vec<usize>,
}

impl Layout {
    fn named(names: &[String], wanted: &[Column]) -> Checked<Self> {
        let mut layout = Self { width: names.len(), ..Self::default() };
        for column in wanted {
            layout.columns.push((find_column(&column.name, names)?, column.clone()));
        }
        if wanted.is_empty() {
            if let [only] = names
                && only.contains([';', '\t', '|'])
            {
                return Err(format!("its only column is {only:?}"));
            }
            let mut seen = std::collections::HashSet::new();
            for (index, name) in names.iter().enumerate() {
                match name.as_str() {
                    "" => layout.unnamed.push(index),
                    _ if seen.insert(name) => layout.columns.push((index, text_column(name.clone()))),
                    _ => return Err(format!("it has more than one column {name:?}")),
                }
            }
        }
        Ok(layout)
    }

    fn positional(width: usize, wanted: &[Column]) -> Self {
        let numbered = || (1..=width).map(|number| text_column(format!("column{number}"))).collect();
        let columns: Vec<_> = if wanted.is_empty() { numbered() } else { wanted.into() };
        Self {
            width: width.max(columns.len()),
            columns: columns.into_iter().enumerate().collect(),
            unnamed: Vec::new(),
        }
    }

    fn write(&self, fields: &Fields, room: Room, out: &mut Vec<u8>) -> Checked<()> {
        const ADVICE: &str = "if a title is above the header, pass over it with csv:skip=1";
        if fields.texts.len() != self.width {
            let advice = if self.width == 1 { format!("; {ADVICE}") } else { String::new() };
            return Err(format!("the row has {} fields, not {}{advice}", fields.texts.len(), self.width));
        }
        if let Some(index) = self.unnamed.iter().find(|&&index| !fields.texts.get(index).is_empty()) {
            return Err(format!("field {} has a value, but no name in the header; {ADVICE}", index + 1));
        }
        Token::Map(self.columns.len() as u32).write(out);
        for (index, column) in &self.columns {
            let text = fields.texts.get(*index);
            let token =
                if text.is_empty() && !fields.quoted[*index] { Token::Null } else { Token::Text(text) };
            Token::Text(column.name.as_bytes()).write(out);
            conform_scalar(token, &column.kind, room, out)
                .map_err(|fault| with_encoding(in_column(column, &fault)))?;
        }
        Ok(())
    }
}

fn text_column(name: String) -> Column {
    Column { name, kind: ColumnType::Text }
}

fn with_encoding(fault: String) -> String {
    if fault.ends_with("is not UTF-8") { format!("{fault}: give --encoding") } else { fault }
}

/// The rows at the top of a file.
struct Head {
    cutter: Cutter,
    fields: Fields,
    /// How many have been read.
    rows: u32,
}

impl Head {
    /// The next row that is not blank, and not among the file's first `skip`.
    fn next_after(&mut self, skip: u32) -> Fallible<Option<(u64, Vec<u8>)>> {
        while let Some((offset, row)) = self.cutter.next()? {
            self.rows = self.rows.saturating_add(1);
            if self.rows > skip && !self.fields.is_blank(row) {
                return Ok(Some((offset, row.into())));
            }
        }
        Ok(None)
    }

    /// Options under which a header that was refused would do, if there are any.
    fn advice(&mut self, header: &[u8], wanted: &[Column]) -> String {
        let (given, mut row, mut options) = (self.fields.delimiter, header.to_vec(), Vec::new());
        for _ in 0..TITLE_ROWS {
            let fits = |delimiter: &u8| {
                let mut fields = Fields::new(*delimiter);
                let layout = fields.split(&row).and_then(|()| Layout::named(&fields.names()?, wanted));
                layout.is_ok_and(|layout| {
                    !wanted.is_empty() || (layout.columns.len() > 1 && options.is_empty())
                })
            };
            if let Some(delimiter) = [given, b',', b';', b'\t', b'|'].into_iter().find(fits) {
                options
                    .extend((delimiter != given).then(|| format!("delimiter={}", delimiter.escape_ascii())));
                return format!(". It looks as if its format is 'csv:{}'", options.join(","));
            }
            let Ok(Some((_, next))) = self.next_after(0) else { break };
            (row, options) = (next, vec![format!("skip={}", self.rows - 1)]);
        }
        String::new()
    }
}

/// One row's fields.
struct Fields {
    reader: csv_core::Reader,
    delimiter: u8,
    texts: batch::Column,
    quoted: Vec<bool>,
}

impl Fields {
    fn new(delimiter: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).build();
        Self { reader, delimiter, texts: batch::Column::default(), quoted: Vec::new() }
    }

    /// Spreadsheets save an empty row as delimiters alone.
    fn is_blank(&self, row: &[u8]) -> bool {
        row.iter().all(|&byte| byte == self.delimiter || byte == b' ' || byte == b'\t')
    }

    fn split(&mut self, mut row: &[u8]) -> Checked<()> {
        self.reader.reset();
        self.quoted.clear();
        self.texts.ends.clear();
        self.texts.data.resize(row.len() + 1, 0);
        let mut end = 0;
        loop {
            let (result, read, written) = self.reader.read_field(row, &mut self.texts.data[end..]);
            let is_last = result != ReadFieldResult::Field { record_end: false };
            let (stored, text) = (&row[..read - usize::from(!is_last)], &self.texts.data[end..end + written]);
            let is_quoted = stored.starts_with(b"\"");
            // The reader makes the best of any quoting. Only sound quoting is exactly this much longer than its text.
            let is_sound = || {
                stored.ends_with(b"\"")
                    && stored.len() == 2 + written + memchr::memchr_iter(b'"', text).count()
            };
            if is_quoted && !is_sound() {
                return Err(format!("the quotes of field {} do not match", self.quoted.len() + 1));
            }
            end += written;
            self.texts.ends.push(end as u32);
            self.quoted.push(is_quoted);
            row = &row[read..];
            if is_last {
                self.texts.data.truncate(end);
                return Ok(());
            }
        }
    }

    fn names(&self) -> Checked<Vec<String>> {
        let name =
            |text| crate::encoding::json::utf8(text).map(|name| name.trim().into()).map_err(with_encoding);
        self.texts.iter().map(name).collect()
    }
}
