//! Opening a file as text: undoing its compression and its encoding, and what those mean for splitting it.
//!
//! Splits are planned from names alone, so a compressed file without a compression extension may be cut into pieces.
//! Each piece therefore looks at the file's first bytes. If they are compressed, the first piece reads the whole file
//! and the others read nothing.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::store::InputFile;

use super::PieceContext;
use super::compression::{Codec, Decompressor};
use super::signature::{self, Content, HEAD_BYTES};
use super::window::{Window, WindowReader};
use crate::encoding::Checked;

const BUFFER_BYTES: usize = 64 << 10;

/// Whether a reader that starts anywhere in the file can find the next record.
pub fn is_splittable(plan: &InputPlan, file: &InputFile) -> bool {
    let is_plain =
        || Codec::of_name(&file.name).is_none() && !matches!(decoding(plan), Ok(Decoding::Stream(_)));
    match &plan.format {
        InputFormat::Pairs | InputFormat::Parquet | InputFormat::Avro | InputFormat::Sequence => true,
        InputFormat::Raw | InputFormat::Warc => false,
        // If a delimiter can overlap itself, as `||` does, a reader that starts mid-file could match across two of
        // them.
        InputFormat::Delimited { by } => {
            is_plain() && !(1..by.len()).any(|length| by.ends_with(&by[..length]))
        }
        _ => is_plain(),
    }
}

/// The encoding that `--encoding` names. None if it is not given, or the format is not a text format.
pub fn encoding(plan: &InputPlan) -> Result<Option<&'static Encoding>> {
    let Some(label) = &plan.encoding else { return Ok(None) };
    // The standard's labels lack spellings such as latin-1 and utf_16.
    let spellings = [label.clone(), label.replace('_', "-"), label.replace(['-', '_'], "")];
    match spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
        Some(_) if !plan.format.is_plain() => Ok(None),
        Some(encoding) => Ok(Some(encoding)),
        None => Err(FailureKind::Spec.because(format_args!(
            "{label:?} is not an encoding: use a label such as utf-8, utf-16, latin1, gbk or shift_jis"
        ))),
    }
}

/// When a file's bytes are converted to UTF-8.
#[derive(Clone, Copy)]
pub enum Decoding {
    /// Never: they reach the job as they are.
    None,
    /// After each record is found in the stored bytes, so records keep their true offsets.
    EachRecord(&'static Encoding),
    /// Before records are found, since a delimiter's byte may be part of a character. Offsets count decoded bytes.
    Stream(&'static Encoding),
}

pub fn decoding(plan: &InputPlan) -> Result<Decoding> {
    Ok(encoding(plan)?.map_or(Decoding::None, |encoding| match plan.format {
        InputFormat::Fixed { .. } => Decoding::EachRecord(encoding),
        InputFormat::Lines | InputFormat::KeyValue { .. } | InputFormat::Jsonl
            if encoding.is_ascii_compatible() =>
        {
            Decoding::EachRecord(encoding)
        }
        _ => Decoding::Stream(encoding),
    }))
}

impl Decoding {
    /// One record as the job gets it.
    #[inline]
    pub fn record(self, bytes: &[u8]) -> Checked<Cow<'_, [u8]>> {
        let Self::EachRecord(encoding) = self else { return Ok(bytes.into()) };
        match encoding.decode_without_bom_handling_and_without_replacement(bytes) {
            Some(Cow::Borrowed(text)) => Ok(text.as_bytes().into()),
            Some(Cow::Owned(text)) => Ok(text.into_bytes().into()),
            None => Err(format!("it is not valid {}: check --encoding", encoding.name())),
        }
    }
}

/// A window on a text file's content, from the start of `expected`. A binary format such as Parquet is refused.
pub fn open(context: &PieceContext, decoding: Decoding, expected: Range<u64>) -> Result<Window> {
    let is_first = expected.start == 0;
    let mut top = Window::on_file(context, if is_first { expected.clone() } else { 0..HEAD_BYTES as u64 });
    let content = match detect_compression(&mut top)? {
        None if is_first => top,
        None => Window::on_file(context, expected),
        Some(_) if !is_first => Window::on_bytes(context, Vec::new()),
        Some(codec) => {
            let mut content = Window::on_decoder(context, Decompressor::new(codec, top)?);
            if let Some(inner) = signature::identify(content.peek(HEAD_BYTES)?) {
                return Err(context.failure(format_args!("under its {} it is {inner}", codec.name())));
            }
            content
        }
    };
    Ok(decode(content, decoding))
}

/// Like `open`, for `raw` and `fixed`, whose data may start with any bytes. The file is decompressed only if it has a
/// compression extension.
pub fn open_binary(context: &PieceContext, decoding: Decoding, expected: Range<u64>) -> Result<Window> {
    let mut content = Window::on_file(context, expected);
    if Codec::of_name(&context.piece.file.name).is_some()
        && let Some(codec) = detect_compression(&mut content)?
    {
        content = Window::on_decoder(context, Decompressor::new(codec, content)?);
    }
    Ok(decode(content, decoding))
}

/// Finds a file's compression by its magic bytes, or else by its extension. `top` is at the start of the file, and
/// stays there.
fn detect_compression(top: &mut Window) -> Result<Option<Codec>> {
    let context = top.context.clone();
    let head = top.peek(HEAD_BYTES)?;
    let name = &context.piece.file.name;
    let content = signature::identify(head).or_else(|| signature::identify_by_ending(name, head));
    match (content, Codec::of_name(name)) {
        (Some(Content::Compressed(codec)), _) => Ok(Some(codec)),
        (Some(container), _) => Err(context.failure(format_args!("it is {container}"))),
        (None, Some(_)) if head.is_empty() => {
            Err(context.failure("it is empty, which no compressed file is"))
        }
        (None, Some(codec)) if signature::is_text(head) => Err(context.failure(format_args!(
            "it is plain text, though its name says {}: take that extension off its name",
            codec.name()
        ))),
        (None, Some(codec)) => Ok(Some(codec)),
        (None, None) => signature::probe(&context, head),
    }
}

fn decode(content: Window, decoding: Decoding) -> Window {
    let Decoding::Stream(asked) = decoding else { return content };
    let (context, source, decoder) =
        (content.context.clone(), WindowReader(content), Some(asked.new_decoder()));
    Window::on_decoder(
        &context,
        Decoded { source, asked, decoder, consumed: 0, text: Vec::new(), delivered: 0 },
    )
}

/// Drops a UTF-8 byte order mark, and refuses one that the job's encoding would misread.
pub fn skip_mark(window: &mut Window, decoding: Decoding) -> Result<()> {
    window.want(3)?;
    let Some((marked, length)) = Encoding::for_bom(window.bytes()) else { return Ok(()) };
    let assumed = if let Decoding::EachRecord(encoding) = decoding { encoding } else { encoding_rs::UTF_8 };
    if marked != assumed {
        return Err(window.context.failure(contradiction(marked)));
    }
    window.take(length);
    Ok(())
}

fn contradiction(marked: &'static Encoding) -> String {
    format!("it starts with a {} mark: give --encoding {}", marked.name(), marked.name().to_lowercase())
}

/// A reader that decodes a stream to UTF-8. Invalid bytes are an error, whereas the usual adapters would replace them.
struct Decoded {
    source: WindowReader,
    asked: &'static Encoding,
    /// The decoder, or None once it has reached the end of the source.
    decoder: Option<Decoder>,
    /// How many bytes of the source are decoded.
    consumed: usize,
    /// `text[delivered..]` is decoded and not yet read.
    text: Vec<u8>,
    delivered: usize,
}

impl Read for Decoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.delivered == self.text.len()
            && let Some(decoder) = &mut self.decoder
        {
            let stored = self.source.fill_buf()?;
            let is_last = stored.is_empty();
            self.text.resize(BUFFER_BYTES, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(stored, &mut self.text, is_last);
            self.source.consume(read);
            self.consumed += read;
            // A byte order mark makes the decoder switch encodings. We allow that only between UTF-16's two byte
            // orders.
            let found = decoder.encoding();
            if found != self.asked && ![found, self.asked].iter().all(|it| [UTF_16LE, UTF_16BE].contains(it))
            {
                return Err(io::Error::other(contradiction(found)));
            }
            if let DecoderResult::Malformed(..) = result {
                let (name, at) = (decoder.encoding().name(), self.consumed);
                return Err(io::Error::other(format!(
                    "it is not valid {name} before byte {at}: check --encoding"
                )));
            }
            self.text.truncate(written);
            self.delivered = 0;
            self.decoder.take_if(|_| is_last);
        }
        let length = (&self.text[self.delivered..]).read(buffer)?;
        self.delivered += length;
        Ok(length)
    }
}
