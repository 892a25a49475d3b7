//! Web archives (WARC, and Common Crawl's WET and WAT), with a row for each record.
//!
//! ```text
//! record:  | "WARC/1.1" | headers, with Content-Length | blank line | block of that length | two line ends |
//! block:   | HTTP status or request line | HTTP headers | blank line | payload |     or else just the payload
//! ```
//!
//! A file is never split. A payload may itself be a web archive, so no record can be found from the middle.

mod http;

use shufflebox_protocol::column::ColumnType;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::InputPlan;

use self::http::Head;
use super::table::{self, Schema, Table, TableReader};
use super::text::{self, Decoding};
use super::window::Window;
use super::{Parser, PieceContext};
use crate::batch;
use crate::encoding::scalar::parse_timestamp;
use crate::encoding::value::Token;

const MAGIC: &[u8] = b"WARC/";
/// The most that a record's headers, or its HTTP headers, may take.
const MAX_HEAD_BYTES: usize = 256 << 10;

/// Where a column's value is in a record.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Header(&'static str),
    Uri,
    Date,
    Length,
    Headers,
    HttpStatus,
    HttpHeader(&'static str),
    HttpHeaders,
    PayloadEncoding,
    Payload,
}

impl Field {
    fn kind(self) -> ColumnType {
        match self {
            Self::Header(_) | Self::Uri | Self::HttpHeader(_) | Self::PayloadEncoding => ColumnType::Text,
            Self::Date => ColumnType::Timestamp,
            Self::Length | Self::HttpStatus => ColumnType::Int,
            Self::Headers | Self::HttpHeaders => ColumnType::Map(ColumnType::Text.into()),
            Self::Payload => ColumnType::Bytes,
        }
    }
}

const COLUMNS: [(&str, Field); 20] = [
    ("warc_type", Field::Header("warc-type")),
    ("record_id", Field::Header("warc-record-id")),
    ("date", Field::Date),
    ("target_uri", Field::Uri),
    ("ip_address", Field::Header("warc-ip-address")),
    ("content_type", Field::Header("content-type")),
    ("content_length", Field::Length),
    ("refers_to", Field::Header("warc-refers-to")),
    ("concurrent_to", Field::Header("warc-concurrent-to")),
    ("block_digest", Field::Header("warc-block-digest")),
    ("payload_digest", Field::Header("warc-payload-digest")),
    ("payload_type", Field::Header("warc-identified-payload-type")),
    ("language", Field::Header("warc-identified-content-language")),
    ("truncated", Field::Header("warc-truncated")),
    ("headers", Field::Headers),
    ("http_status", Field::HttpStatus),
    ("http_content_type", Field::HttpHeader("content-type")),
    ("http_headers", Field::HttpHeaders),
    ("payload_encoding", Field::PayloadEncoding),
    ("payload", Field::Payload),
];

/// The parser of `warc`.
pub fn open(context: &PieceContext, plan: &InputPlan) -> Result<Box<dyn Parser>> {
    let mut window = text::open(context, Decoding::None, 0..context.piece.end)?;
    if !MAGIC.starts_with(window.peek(MAGIC.len())?) {
        return Err(context.failure("it is not WARC, which starts with \"WARC/\""));
    }
    // Every archive has the same columns, so one that is missing here is in no other file.
    let plan = InputPlan { has_several_files: false, ..plan.clone() };
    let schema = Schema::bind(context, &plan, &COLUMNS.map(|(name, _)| name.into()), ColumnType::Any)?;
    let schema = schema.with_stored_types(COLUMNS.map(|(_, field)| (&field.kind()).into()).into());
    let is_wanted = schema.wanted(COLUMNS.len());
    let wants_payload = COLUMNS.iter().enumerate().any(|(index, (_, field))| {
        matches!(field, Field::Payload | Field::PayloadEncoding) && is_wanted[index]
    });
    Ok(table::parser(
        context,
        schema,
        Warc { window, is_wanted, wants_payload, row: batch::BinaryColumn::default() },
    ))
}

/// The reader of one file.
struct Warc {
    window: Window,
    /// Whether the job wants each of [`COLUMNS`].
    is_wanted: Vec<bool>,
    /// Whether any wanted column needs the payload. If not, the payload is skipped, so it may have any size.
    wants_payload: bool,
    /// The latest record's fields, as encoded values.
    row: batch::BinaryColumn,
}

/// One record, with its payload only if the job wants that.
struct Record {
    offset: u64,
    head: Head,
    length: u64,
    http: Option<Head>,
    payload: Vec<u8>,
    /// The HTTP codings that could not be undone.
    payload_encoding: Option<String>,
}

impl TableReader for Warc {
    fn fill(&mut self, table: &mut Table) -> Result<bool> {
        while !table.is_full() {
            let Some(record) = self.next_record()? else { return Ok(false) };
            self.row.clear();
            for (index, (_, field)) in COLUMNS.into_iter().enumerate() {
                if self.is_wanted[index] {
                    record.write(field, &mut self.row.data);
                }
                self.row.end_item();
            }
            if let Err(fault) = table.push_packed_row(record.offset, &self.row) {
                table.reject(record.offset, fault, record.uri().unwrap_or_default().as_bytes());
                break;
            }
        }
        Ok(true)
    }
}

impl Warc {
    fn next_record(&mut self) -> Result<Option<Record>> {
        let window = &mut self.window;
        while window.peek(1)?.first().is_some_and(u8::is_ascii_whitespace) {
            window.take(1);
        }
        if window.bytes().is_empty() {
            return Ok(None);
        }
        let (context, offset) = (window.context.clone(), window.offset());
        let damaged =
            |how: &str| context.failure(format_args!("it is damaged: the record at byte {offset} {how}"));
        if !MAGIC.starts_with(window.peek(MAGIC.len())?) {
            return Err(damaged("does not start with \"WARC/\""));
        }
        let head = match take_head(window, MAX_HEAD_BYTES)? {
            Some(head) => head,
            None if window.bytes().len() < MAX_HEAD_BYTES => {
                return Err(context.failure(format_args!(
                    "it is cut short: no blank line ends the headers at byte {offset}"
                )));
            }
            None => return Err(damaged("has more than 256 KiB of headers")),
        };
        let length = head.get("content-length").and_then(|digits| digits.parse().ok());
        let length = length.ok_or_else(|| damaged("has no valid Content-Length"))?;
        let mut record =
            Record { offset, head, length, http: None, payload: Vec::new(), payload_encoding: None };
        self.read_block(&mut record)?;
        match self.window.peek(1)? {
            b"" | b"\r" | b"\n" => Ok(Some(record)),
            _ => Err(damaged("does not end where its Content-Length says")),
        }
    }

    fn read_block(&mut self, record: &mut Record) -> Result<()> {
        let (start, window) = (self.window.offset(), &mut self.window);
        let is_http = record.head.get("content-type").is_some_and(|it| it.starts_with("application/http"));
        // The oldest servers (HTTP/0.9) answer with a payload alone, with no status line or headers.
        if is_http && (record.head.get("warc-type") == Some("request") || window.peek(5)? == b"HTTP/") {
            record.http = take_head(window, record.length.min(MAX_HEAD_BYTES as u64) as usize)?;
        }
        let length = record.length - (window.offset() - start);
        if !self.wants_payload {
            return window.skip(length);
        }
        if length > window.context.limits.record_bytes as u64 {
            return Err(window.context.too_large(record.offset));
        }
        record.payload = window.take_exact(length as usize)?.into();
        if let Some(http) = &record.http {
            record.payload_encoding = http::decode_payload(&window.context, http, &mut record.payload);
        }
        Ok(())
    }
}

/// Takes a first line and headers, unless no blank line ends them within `max_bytes`.
fn take_head(window: &mut Window, max_bytes: usize) -> Result<Option<Head>> {
    // Asking for all of `max_bytes` would slide the window at every record.
    for length in [max_bytes.min(4096), max_bytes] {
        if let Some((head, length)) = Head::parse(window.peek(length)?) {
            window.take(length);
            return Ok(Some(head));
        }
    }
    Ok(None)
}

impl Record {
    /// The target URI, without the angle brackets that some writers put around it.
    fn uri(&self) -> Option<&str> {
        let uri = self.head.get("warc-target-uri")?;
        Some(uri.strip_prefix('<').and_then(|uri| uri.strip_suffix('>')).unwrap_or(uri))
    }

    fn write(&self, field: Field, out: &mut Vec<u8>) {
        fn text(text: &str) -> Token<'_> {
            Token::Text(text.as_bytes())
        }
        let token = match (field, &self.http) {
            (Field::Header(name), _) => self.head.get(name).map(text),
            (Field::Uri, _) => self.uri().map(text),
            (Field::Date, _) => {
                self.head.get("warc-date").map(|date| parse_timestamp(date).unwrap_or(text(date)))
            }
            (Field::Length, _) => Some(Token::Int(self.length.into())),
            (Field::Headers, _) => return self.head.write(out),
            (Field::PayloadEncoding, _) => self.payload_encoding.as_deref().map(text),
            (Field::Payload, _) => Some(Token::Bytes(&self.payload)),
            (_, None) => None,
            (Field::HttpStatus, Some(http)) => http.status.map(|status| Token::Int(status.into())),
            (Field::HttpHeader(name), Some(http)) => http.get(name).map(text),
            (Field::HttpHeaders, Some(http)) => return http.write(out),
        };
        token.unwrap_or(Token::Null).write(out);
    }
}
