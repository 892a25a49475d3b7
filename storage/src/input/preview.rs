//! Reads the first rows of any input, for `head`, `schema` and the web interface.
//!
//! A [`PreviewPlan`] is made from a listing, by whoever can reach the store. The files are parsed in a runner.

mod guess;

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::{Preview, PreviewColumn, PreviewOptions};
use shufflebox_protocol::column::{ColumnType, MAX_NESTING, StoredColumn};
use shufflebox_protocol::description::InputDescription;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::{InputFormat, OutputFormat};
use shufflebox_protocol::plan::{InputPlan, Piece, Split};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;

use self::guess::Guess;
use super::format_choice::{format_by_extension, plan_input};
use super::signature::{Content, HEAD_BYTES, identify};
use super::window::Window;
use super::{FileSource, PieceContext, Read, ReadLimits, RecordKind, Records, SplitReader};
use crate::encoding::key::KeyReader;
use crate::encoding::value::{Token, Tokens};
use crate::encoding::{Checked, excerpt, json, show_value};
use crate::listing::Listing;
use crate::path;

/// How many rows are examined for nulls and types. No extra file is opened to reach this number.
const ROWS_TO_SEE: usize = 1000;
/// No more rows are shown or examined once the rows so far take this much memory.
const MAX_BYTES: Size = Size::mib(32);
const MAX_TEXT_BYTES: usize = 10_000;
const MAX_COLUMNS: usize = 10_000;

/// Which files to look at, and how.
#[derive(Clone, Serialize, Deserialize)]
pub struct PreviewPlan {
    /// The first of the files that may have rows.
    pub files: Vec<InputFile>,
    input: InputPlan,
    /// Whether the format is still undecided, so that the first file's magic bytes may choose it.
    is_format_open: bool,
    options: PreviewOptions,
}

impl PreviewPlan {
    /// Plans to read the files that a job with this input would. Of a job's outputs, only the main one is read, unless
    /// it has no files.
    pub fn new(mut listing: Listing, options: PreviewOptions) -> Result<Self> {
        if options.rows > PreviewOptions::MAX_ROWS {
            return Err(FailureKind::Spec
                .because(format_args!("at most {} rows can be shown", PreviewOptions::MAX_ROWS)));
        }
        let is_named_output =
            |file: &InputFile| path::segments(path::parent(&file.name)).any(|it| !path::is_partition(it));
        keep_if_any(&mut listing, |listing, file| listing.written(file).is_none() || !is_named_output(file));
        keep_if_any(&mut listing, |listing, file| {
            file.size > 0 && listing.written(file).is_none_or(|it| it.listed.records > 0)
        });

        let (written, files) = (listing.written_as(), || listing.files.iter().cloned());
        let (given, is_format_open) = match (&options.format, written.as_ref().map(|it| &it.format)) {
            (Some(format), _) => (Some(format.clone()), false),
            (None, Some(OutputFormat::Pairs)) => (Some(InputFormat::Pairs), false),
            (None, Some(OutputFormat::Text { .. } | OutputFormat::Raw)) => (Some(InputFormat::Lines), false),
            (None, None) if format_by_extension(files())?.is_none() => (Some(InputFormat::Lines), true),
            (None, _) => (None, false),
        };
        let any_table = InputDescription { format: None, rows: true, columns: Vec::new() };
        let input = InputPlan {
            encoding: options.encoding.clone(),
            ..plan_input(given, any_table, written.as_ref(), files())?
        };
        super::check(&input)?;
        // Keep a file for each row to show, one to tell whether more rows follow, and spares for files with only a
        // header.
        listing.files.truncate(options.rows + 100);
        Ok(Self { files: listing.files, input, is_format_open, options })
    }

    /// Reads the preview, opening only as many files as its rows need. It blocks, as a [`SplitReader`] does.
    pub fn read(mut self, source: Arc<dyn FileSource>, limits: ReadLimits) -> Result<Preview> {
        let pieces: Vec<_> = self.files.iter().map(|file| Piece::new("", file, 0..file.size)).collect();
        if let Some(first) = pieces.first().filter(|_| self.is_format_open) {
            let mut head =
                Window::on_file(&PieceContext::open(&source, first, limits)?, 0..HEAD_BYTES as u64);
            if let Some(Content::Readable { format, .. }) = identify(head.peek(HEAD_BYTES)?) {
                self.input.format = format.parse().expect("a signature names a format");
            }
        }
        let inputs = [(String::new(), self.input.clone())].into();
        let mut table = Table {
            plan: &self,
            columns: Vec::new(),
            by_name: HashMap::new(),
            preview: Preview::default(),
            bytes: 0,
        };
        for piece in pieces {
            if table.preview.has_more {
                break;
            }
            table.read(SplitReader::new(source.clone(), &inputs, Split::new(vec![piece]).into(), limits))?;
        }
        Ok(table.finish())
    }
}

/// Keeps the files that `is_wanted` accepts. If it accepts none, the listing is unchanged.
fn keep_if_any(listing: &mut Listing, is_wanted: impl Fn(&Listing, &InputFile) -> bool) {
    let wanted: Vec<_> = listing.files.iter().filter(|file| is_wanted(listing, file)).cloned().collect();
    if !wanted.is_empty() {
        listing.files = wanted;
    }
}

/// A preview that is being read.
struct Table<'a> {
    plan: &'a PreviewPlan,
    columns: Vec<SeenColumn>,
    by_name: HashMap<String, usize>,
    preview: Preview,
    /// The size of the rows that have been seen.
    bytes: usize,
}

/// What is known of a column so far.
struct SeenColumn {
    name: String,
    /// Its type, if the file or the manifest gives one.
    stated: Option<ColumnType>,
    guess: Guess,
    /// How many rows have had a value for it.
    values: usize,
}

impl Table<'_> {
    /// Reads one file, until enough rows have been seen.
    fn read(&mut self, mut reader: SplitReader) -> Result<()> {
        reader.open_next()?;
        let stored = reader.open.as_ref().and_then(|(_, parser)| parser.columns()).unwrap_or_default();
        let has_types =
            !(matches!(self.plan.input.format, InputFormat::Csv(_)) && self.plan.input.columns.is_empty());
        for column in stored.iter().map(StoredColumn::declared) {
            self.column(&column.name, Some(column.kind).filter(|kind| has_types && *kind != ColumnType::Any));
        }
        let (mut records, shown) = (Records::default(), reader.source().file.shown.clone());
        loop {
            let has_enough = self.has_enough();
            match reader.next(&mut records) {
                Ok(Read::End) => return Ok(()),
                Ok(Read::Records) => {}
                // A bad record or failure after the requested rows does not fail the preview.
                _ if has_enough && self.preview.rows_seen > 0 => break,
                Ok(Read::Bad(bad)) => return Err(bad.failure(&shown)),
                Err(failure) => return Err(failure),
            }
            for index in 0..records.offsets.len() {
                if self.preview.has_more
                    && (self.preview.rows_seen >= ROWS_TO_SEE || self.bytes > MAX_BYTES.bytes())
                {
                    return Ok(());
                }
                let added = self.add(reader.source().kind, &records, index);
                added.map_err(|fault| {
                    FailureKind::Input.because(format_args!("cannot show {shown}: {fault}"))
                })?;
            }
        }
        self.preview.has_more = true;
        Ok(())
    }

    fn column(&mut self, name: &str, stated: Option<ColumnType>) -> usize {
        *self.by_name.entry(name.into()).or_insert_with(|| {
            self.columns.push(SeenColumn { name: name.into(), stated, guess: Guess::default(), values: 0 });
            self.columns.len() - 1
        })
    }

    fn add(&mut self, kind: RecordKind, records: &Records, index: usize) -> Checked<()> {
        let is_shown = !self.has_enough();
        let is_text = matches!(self.plan.input.format, InputFormat::Csv(_));
        let stated = (!matches!(kind, RecordKind::Rows | RecordKind::Pairs)).then_some(ColumnType::Text);
        let mut row = Vec::new();
        for (name, value) in fields(kind, records, index)? {
            let at = self.column(&name, stated.clone());
            self.bytes += value.len();
            if Tokens(&value).peek()? != Token::Null {
                let column = &mut self.columns[at];
                column.values += 1;
                column.guess.add(&mut Tokens(&value), is_text, MAX_NESTING)?;
                row.resize(row.len().max(at + 1), None);
                row[at] = is_shown.then(|| cell(&value, kind, self.plan.options.json_cells));
            }
        }
        self.preview.rows_seen += 1;
        self.preview.has_more |= !is_shown;
        self.preview.rows.extend(is_shown.then_some(row));
        if self.columns.len() > MAX_COLUMNS {
            Err(format!("it has more than {MAX_COLUMNS} columns"))
        } else {
            Ok(())
        }
    }

    /// Whether it has as many rows as were asked for, or as fit.
    fn has_enough(&self) -> bool {
        let rows = self.preview.rows.len();
        rows == self.plan.options.rows
            || self.bytes + size_of::<String>() * rows * self.columns.len() > MAX_BYTES.bytes()
    }

    fn finish(self) -> Preview {
        let Self { plan, columns, mut preview, .. } = self;
        preview.rows.iter_mut().for_each(|row| row.resize(columns.len(), None));
        let columns = columns.into_iter().map(|SeenColumn { name, stated, guess, values }| PreviewColumn {
            name,
            is_guessed: stated.is_none(),
            kind: stated.unwrap_or_else(|| guess.into_type()),
            has_nulls: values < preview.rows_seen,
        });
        Preview { format: plan.input.format.clone(), columns: columns.collect(), ..preview }
    }
}

/// A record's fields, each with its name and its encoded value.
fn fields(kind: RecordKind, records: &Records, index: usize) -> Checked<Vec<(String, Vec<u8>)>> {
    let encoded = |token: Token, rest: &[u8]| {
        let mut encoded = Vec::new();
        token.write(&mut encoded);
        [encoded, rest.into()].concat()
    };
    let (value, text) = (records.value(index), |bytes: &[u8]| {
        encoded(Token::Text(String::from_utf8_lossy(bytes).as_bytes()), &[])
    });
    let mut tokens = Tokens(&value);
    Ok(match kind {
        RecordKind::Bytes | RecordKind::Chunks => vec![("value".into(), text(&value))],
        RecordKind::KeyValue => {
            vec![("key".into(), text(records.keys.get(index))), ("value".into(), text(&value))]
        }
        RecordKind::Pairs => {
            let elements = KeyReader::default().read(records.keys.get(index))?.to_vec();
            let (mut rest, mut count) = (Tokens(&elements), 0);
            while !rest.0.is_empty() {
                (_, count) = (rest.item()?, count + 1);
            }
            let key = if count == 1 { elements } else { encoded(Token::Array(count), &elements) };
            vec![("key".into(), key), ("value".into(), value)]
        }
        RecordKind::Rows if let Token::Map(length) = tokens.next()? => {
            let field = |_| Ok((json::member_name(tokens.next()?)?.into(), tokens.item()?.0.into()));
            (0..length).map(field).collect::<Checked<_>>()?
        }
        RecordKind::Rows => vec![("value".into(), value)],
    })
}

/// A value as JSON, or as text for people, in which a string has no quotes.
fn cell(value: &[u8], record: RecordKind, as_json: bool) -> String {
    let write = |kind| {
        let mut written = Vec::new();
        json::write(&mut Tokens(value), &kind, MAX_NESTING, &mut written).ok().map(|()| written)
    };
    // A table's bytes are base64, as in JSON output. But people want to read them, and a job's keys are often bytes.
    let as_text = if as_json && record == RecordKind::Rows { None } else { write(ColumnType::Text) };
    // JSON cannot hold text that is not UTF-8, or a map with other keys than text.
    let shown = || serde_json::to_vec(&show_value(value)).expect("a string can be written");
    let written = as_text.or_else(|| write(ColumnType::Any)).unwrap_or_else(shown);
    match serde_json::from_slice::<String>(&written) {
        _ if as_json => String::from_utf8_lossy(&written).into(),
        Ok(text) => excerpt(text.as_bytes(), MAX_TEXT_BYTES),
        Err(_) => excerpt(&written, MAX_TEXT_BYTES),
    }
}
