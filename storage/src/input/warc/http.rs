//! Headers and payloads as HTTP writes them. A web archive holds whatever servers sent, so nothing here is strict.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use memchr::{memchr, memchr_iter};

use crate::encoding::value::Token;
use crate::input::PieceContext;
use crate::input::compression::{Codec, Decompressor};
use crate::input::window::Window;

/// The first byte of large-window Brotli, whose window is up to 1 GiB. HTTP does not allow that variant.
const LARGE_BROTLI_WINDOW: u8 = 0x11;

/// A first line and the headers under it. WARC's own are written as HTTP's are.
pub struct Head {
    /// The code in a response's first line.
    pub status: Option<u16>,
    /// The headers' values, by name in lower case. The values of a repeated name are joined with commas.
    headers: BTreeMap<String, String>,
}

impl Head {
    /// The head at the start of `bytes`, and its length with the blank line that ends it. None if there is no such line.
    pub fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let (end, blank) = memchr_iter(b'\n', bytes).find_map(|at| match bytes[at + 1..] {
            [b'\n', ..] => Some((at, 1)),
            [b'\r', b'\n', ..] => Some((at, 2)),
            _ => None,
        })?;
        let mut lines = bytes[..end].split(|&byte| byte == b'\n').map(line_as_text);
        let first = lines.next()?;
        let status =
            first.strip_prefix("HTTP/").and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok());
        let (mut headers, mut name) = (BTreeMap::<String, String>::new(), String::new());
        for line in lines {
            let (joint, value) = match line.split_once(':') {
                // An indented line continues the header above it.
                _ if line.starts_with([' ', '\t']) && !name.is_empty() => (" ", &*line),
                Some((new_name, value)) => {
                    name = new_name.trim().to_ascii_lowercase();
                    (", ", value)
                }
                None => continue,
            };
            let joined = headers.entry(name.clone()).or_default();
            joined.extend([if joined.is_empty() { "" } else { joint }, value.trim_ascii()]);
        }
        Some((Self { status, headers }, end + 1 + blank))
    }

    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// Appends the headers as an encoded map.
    pub fn write(&self, out: &mut Vec<u8>) {
        Token::Map(self.headers.len() as u32).write(out);
        for text in self.headers.iter().flat_map(|(name, value)| [name, value]) {
            Token::Text(text.as_bytes()).write(out);
        }
    }
}

/// WARC's headers are UTF-8. HTTP's are Latin-1 by its standard, and often UTF-8 in practice.
fn line_as_text(line: &[u8]) -> Cow<'_, str> {
    str::from_utf8(line).map_or_else(|_| encoding_rs::mem::decode_latin1(line), Cow::Borrowed)
}

/// Undoes a payload's chunking and compression, outermost first, and returns the codings that are left on it.
///
/// Crawlers cut long payloads short, so one that cannot be decoded is no fault of the archive.
pub fn decode_payload(context: &PieceContext, head: &Head, payload: &mut Vec<u8>) -> Option<String> {
    let listed = ["content-encoding", "transfer-encoding"].into_iter().filter_map(|name| head.get(name));
    let codings = listed.flat_map(|list| list.split(',')).map(|coding| coding.trim().to_ascii_lowercase());
    let mut codings: Vec<_> = codings.filter(|coding| !["", "identity"].contains(&coding.as_str())).collect();
    while let (Some(coding), false) = (codings.last(), payload.is_empty()) {
        let Some(decoded) = decode(context, coding, payload) else { return Some(codings.join(", ")) };
        *payload = decoded;
        codings.pop();
    }
    None
}

fn decode(context: &PieceContext, coding: &str, payload: &[u8]) -> Option<Vec<u8>> {
    let codec = match (coding, *payload.first()?) {
        ("chunked", _) => return join_chunks(payload),
        ("br", first) if first & 0x7f != LARGE_BROTLI_WINDOW => {
            return read_bounded(context, brotli::Decompressor::new(payload, 4096));
        }
        ("gzip" | "x-gzip", _) => Codec::Gzip,
        ("zstd", _) => Codec::Zstd,
        // Servers disagree on whether `deflate` has zlib's header, whose low four bits are 8.
        ("deflate", first) if first & 0x0f == 8 => Codec::Zlib,
        ("deflate", _) => Codec::RawDeflate,
        _ => return None,
    };
    read_bounded(context, Decompressor::new(codec, Window::on_bytes(context, payload.into())).ok()?)
}

fn read_bounded(context: &PieceContext, decoder: impl Read) -> Option<Vec<u8>> {
    let (mut plain, limit) = (Vec::new(), context.limits.record_bytes);
    decoder.take(limit as u64 + 1).read_to_end(&mut plain).ok().filter(|&length| length <= limit)?;
    Some(plain)
}

/// Each chunk is a line with its length in hexadecimal, its bytes, and a line end. The last has no bytes.
fn join_chunks(mut chunks: &[u8]) -> Option<Vec<u8>> {
    let mut joined = Vec::new();
    loop {
        let line = chunks.split_off(..memchr(b'\n', chunks)? + 1)?;
        let digits = str::from_utf8(line).ok()?.split(';').next()?.trim();
        match usize::from_str_radix(digits, 16).ok()? {
            0 => return Some(joined),
            length => joined.extend(chunks.split_off(..length)?),
        }
        chunks = chunks.strip_prefix(b"\r\n").or_else(|| chunks.strip_prefix(b"\n"))?;
    }
}
