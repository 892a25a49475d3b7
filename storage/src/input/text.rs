//! Undoing a file's compression and text encoding, and what that means for splitting it.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::store::InputFile;

use super::Reading;
use super::window::Window;
use crate::encoding::Checked;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
enum Codec {
    Gzip,
    Bzip2,
    Zstd,
}

fn codec(file: &InputFile) -> Option<Codec> {
    match file.name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "gz" | "gzip" => Some(Codec::Gzip),
        "bz2" => Some(Codec::Bzip2),
        "zst" | "zstd" => Some(Codec::Zstd),
        _ => None,
    }
}

/// Whether a reader that starts anywhere in the file can find the next record.
pub fn is_splittable(plan: &InputPlan, file: &InputFile) -> bool {
    let is_plain = || codec(file).is_none() && !matches!(decoding(plan), Ok(Decoding::Stream(_)));
    match &plan.format {
        InputFormat::Pairs | InputFormat::Parquet => true,
        InputFormat::Raw | InputFormat::Csv { multiline: true, .. } => false,
        // Where a delimiter can overlap itself, a match may be the middle of two others.
        InputFormat::Delimited { by } => {
            is_plain() && !(1..by.len()).any(|length| by.ends_with(&by[..length]))
        }
        _ => is_plain(),
    }
}

pub fn encoding(plan: &InputPlan) -> Fallible<Option<&'static Encoding>> {
    let Some(label) = &plan.encoding else { return Ok(None) };
    // The standard's labels lack spellings such as latin-1 and utf_16.
    let spellings = [label.clone(), label.replace('_', "-"), label.replace(['-', '_'], "")];
    match spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
        Some(_) if matches!(plan.format, InputFormat::Pairs | InputFormat::Parquet) => Ok(None),
        Some(encoding) => Ok(Some(encoding)),
        None => Err(FailureKind::Spec.because(format_args!(
            "{label:?} is not an encoding: use a label such as utf-8, utf-16, latin1, gbk or shift_jis"
        ))),
    }
}

#[derive(Clone, Copy)]
pub enum Decoding {
    None,
    /// Records can be found in the bytes as they are stored, and keep their true offsets.
    EachRecord(&'static Encoding),
    /// A delimiter's byte may be half of a character, so the file is decoded first. Offsets count decoded bytes.
    Stream(&'static Encoding),
}

pub fn decoding(plan: &InputPlan) -> Fallible<Decoding> {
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

/// A window on the file's content, from the start of `expected`.
pub fn open(reading: &Reading, decoding: Decoding, expected: Range<u64>) -> Fallible<Window> {
    let (offset, length) = (expected.start, expected.end - expected.start);
    let stored = reading.bytes(expected)?;
    let buffered = |stored| BufReader::with_capacity(BUFFER_BYTES, stored);
    let codec = codec(&reading.piece.file);
    let mut stream: Box<dyn Read + Send> = match codec {
        None => Box::new(stored),
        Some(Codec::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(stored))),
        Some(Codec::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(stored))),
        Some(Codec::Zstd) => Box::new(zstd::Decoder::new(stored).map_err(|error| reading.io_failure(error))?),
    };
    if let Decoding::Stream(encoding) = decoding {
        let source = BufReader::with_capacity(BUFFER_BYTES, stream);
        let decoder = Some(encoding.new_decoder());
        stream = Box::new(Decoded {
            source,
            asked: encoding,
            decoder,
            consumed: 0,
            text: Vec::new(),
            delivered: 0,
        });
    }
    Ok(Window::new(reading, stream, offset, if codec.is_some() { length.saturating_mul(8) } else { length }))
}

/// Drops a UTF-8 byte order mark, and refuses one that the job's encoding would misread.
pub fn skip_mark(window: &mut Window, decoding: Decoding) -> Fallible<()> {
    window.want(3)?;
    let Some((marked, length)) = Encoding::for_bom(window.bytes()) else { return Ok(()) };
    let assumed = if let Decoding::EachRecord(encoding) = decoding { encoding } else { encoding_rs::UTF_8 };
    if marked != assumed {
        return Err(window.reading.failure(contradiction(marked)));
    }
    window.take(length);
    Ok(())
}

fn contradiction(marked: &'static Encoding) -> String {
    format!("it starts with a {} mark: give --encoding {}", marked.name(), marked.name().to_lowercase())
}

/// A stream as UTF-8. Bytes that are not valid fail it, where the usual adapters would replace them.
struct Decoded<R> {
    source: R,
    asked: &'static Encoding,
    /// None once it has seen the end.
    decoder: Option<Decoder>,
    consumed: usize,
    text: Vec<u8>,
    delivered: usize,
}

impl<R: BufRead> Read for Decoded<R> {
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
            // The decoder follows a mark, which may only settle UTF-16's byte order.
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
