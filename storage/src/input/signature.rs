//! Telling what a file is from its first bytes.
//!
//! Text may start with `PAR1`, `ORC` or `BZh9`, so every signature here also requires bytes that text does not have.

use std::fmt;
use std::io::{self, Read};

use memchr::memmem;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};

use super::PieceContext;
use super::compression::{Codec, Decompressor, LZ4_LEGACY_MAGIC};
use super::window::Window;

/// How much of a file's start is looked at.
pub const HEAD_BYTES: usize = 1024;

/// What a signature says that a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Compressed(Codec),
    /// A file format that we can read.
    Readable {
        what: &'static str,
        format: &'static str,
    },
    /// A file format or a compression that we cannot read.
    Foreign {
        what: &'static str,
        remedy: &'static str,
    },
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compressed(codec) => write!(f, "compressed with {}: decompress it first", codec.name()),
            Self::Readable { what, format } => write!(f, "{what}: read it with --input-format {format}"),
            Self::Foreign { what, remedy } => {
                write!(f, "{what}: {remedy} first, or parse it in the job with --input-format raw")
            }
        }
    }
}

/// The table of signatures. `head` is the first [`HEAD_BYTES`] of a file, or all of a shorter one.
pub fn identify(head: &[u8]) -> Option<Content> {
    let readable = |what, format| Content::Readable { what, format };
    let foreign = |remedy| move |what| Content::Foreign { what, remedy };
    let (archive, compressed, table) =
        (foreign("unpack it"), foreign("decompress it"), foreign("convert it to Parquet or CSV"));
    let starts = |signature: &[u8]| head.starts_with(signature);
    Some(match head {
        [0x1f, 0x8b, 8, ..] => Content::Compressed(Codec::Gzip),
        // The second is a skippable frame, with which `pzstd` starts.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Content::Compressed(Codec::Zstd)
        }
        [b'B', b'Z', b'h', b'1'..=b'9', block @ ..] if is_bzip2_block(block) => {
            Content::Compressed(Codec::Bzip2)
        }
        _ if starts(b"\xfd7zXZ\0") => Content::Compressed(Codec::Xz),
        _ if starts(b"\x04\x22\x4d\x18") || starts(LZ4_LEGACY_MAGIC) => Content::Compressed(Codec::Lz4Frames),
        _ if starts(b"\xff\x06\0\0sNaPpY") => Content::Compressed(Codec::SnappyFrames),
        _ if is_surely_zlib(head) => Content::Compressed(Codec::Zlib),

        _ if starts(b"PAR1\x15") || (starts(b"PAR1") && is_binary(head)) => readable("Parquet", "parquet"),
        _ if starts(b"Obj\x01") && (memmem::find(head, b"avro.").is_some() || is_binary(head)) => {
            readable("Avro", "avro")
        }
        [b'S', b'E', b'Q', 4..=6, ..] => readable("a Hadoop SequenceFile", "sequence"),
        [b'S', b'B', b'X', b'P', b'A', b'I', b'R', b'S', _, 0, 0, 0, ..] => readable("a pairs file", "pairs"),

        _ if starts(b"ORC") && is_binary(head) => table("ORC"),
        _ if starts(b"RCF\x01") && head.contains(&0) => table("a Hive RCFile"),
        _ if starts(b"PARE") && is_binary(head) => foreign("decrypt it")("encrypted Parquet"),
        _ if starts(b"ARROW1\0\0") => table("an Arrow (Feather) file"),
        _ if starts(b"FEA1") && head.contains(&0) => table("a Feather file of version 1"),
        // A continuation mark, and the length of the schema.
        [0xff, 0xff, 0xff, 0xff, _, _, _, 0, ..] => table("an Arrow stream"),
        _ if is_pickle(head) => table("a Python pickle"),
        _ if starts(b"SQLite format 3\0") => table("an SQLite database"),
        [_, _, _, _, _, _, _, _, b'D', b'U', b'C', b'K', _, 0, 0, 0, ..] => table("a DuckDB database"),
        _ if starts(b"\x89HDF\r\n") => table("HDF5"),
        _ if starts(b"\x93NUMPY") => table("a NumPy array"),
        _ if starts(b"\xd0\xcf\x11\xe0") => table("an Excel or other Office file"),

        _ if starts(b"PK\x03\x04") || starts(b"PK\x05\x06") || starts(b"PK\x07\x08") => {
            archive("a zip archive, as an Excel workbook is too")
        }
        _ if is_tar(head) => archive("a tar archive"),
        _ if starts(b"7z\xbc\xaf\x27\x1c") => archive("a 7z archive"),
        _ if starts(b"Rar!\x1a\x07") => archive("a RAR archive"),
        _ if starts(b"\x89LZO\0") => compressed("compressed with lzop"),
        _ if starts(b"LZIP\x01") && is_binary(head) => compressed("compressed with lzip"),
        _ if starts(b"\x5d\0\0") && is_binary(head) => compressed("compressed with LZMA"),
        _ if starts(b"\x1f\x9d") => compressed("compressed with compress (.Z)"),
        _ if starts(b"\x82SNAPPY\0") => compressed("in snappy-java's own framing"),
        _ if starts(b"LZ4Block") && head.contains(&0) => compressed("in lz4-java's own framing"),
        _ => return None,
    })
}

/// Recognises, by file extension, the unsupported compressions that have no magic bytes. `head` is checked too, since a
/// text file may have such a name, as `example.com.br` does.
pub fn identify_by_ending(name: &str, head: &[u8]) -> Option<Content> {
    let is_data = !head.is_empty() && !is_text(head) && encoding_rs::Encoding::for_bom(head).is_none();
    let what = match &*name.rsplit_once('.')?.1.to_ascii_lowercase() {
        "br" if is_data || (is_text(head) && is_whole_brotli(head)) => "compressed with Brotli",
        "lzo_deflate" if is_data => "compressed with Hadoop's LZO",
        _ => return None,
    };
    Some(Content::Foreign { what, remedy: "decompress it" })
}

/// Whether `head` is a complete Brotli stream. Brotli stores a short text uncompressed, so the stream may look like
/// text.
fn is_whole_brotli(head: &[u8]) -> bool {
    let mut plain = brotli::Decompressor::new(head, HEAD_BYTES).take(1 << 20);
    // An empty stream takes a byte or two, with which a longer text may start by chance.
    io::copy(&mut plain, &mut io::sink()).is_ok_and(|length| length > 0 || head.len() <= 2)
}

/// Recognises the two kinds of zlib stream that can look like text: a short stream by its checksum, and an uncompressed
/// stream by its block's length, which is repeated with its bits inverted.
fn is_surely_zlib(head: &[u8]) -> bool {
    match *head {
        [0x78, 0x01, 0 | 1, a, b, c, d, ..] if [a, b] == [!c, !d] => true,
        [method, flags, ..]
            if method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31) =>
        {
            io::copy(&mut flate2::bufread::ZlibDecoder::new(head), &mut io::sink()).is_ok()
        }
        _ => false,
    }
}

/// A pickle starts with its protocol number. Protocols 4 and 5 then have a frame's length. Protocols 2 and 3 have an
/// object, which the opcode `q` puts in the memo.
fn is_pickle(head: &[u8]) -> bool {
    match head {
        [0x80, 4 | 5, 0x95, _, _, _, _, 0, 0, 0, 0, ..] => true,
        [0x80, 2 | 3, b']' | b'}' | b'(' | b'c' | b'B' | b'C' | b'K' | b'X', ..] => {
            !is_text(head) && head.windows(2).any(|pair| matches!(pair, [b'q', 0 | 1]))
        }
        _ => false,
    }
}

/// Whether `head` is non-empty and all text, in any encoding that extends ASCII. The bytes 1 to 3 count as text, since
/// Hive separates fields with them.
pub fn is_text(head: &[u8]) -> bool {
    !head.is_empty() && head.iter().all(|byte| matches!(byte, 1..=3 | b'\t'..=b'\r' | 0x1b | b' '..))
}

/// Text may have zero bytes, or not be UTF-8, but hardly both.
fn is_binary(head: &[u8]) -> bool {
    head.contains(&0) && !is_utf8(head)
}

/// Whether `head` is UTF-8, allowing for a last character that is cut off.
fn is_utf8(head: &[u8]) -> bool {
    str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none())
}

/// Matches the start of a bzip2 block: its magic, its checksum, the "randomised" bit that only Hadoop still sets, and
/// the top bits of an index below 900,000. Also matches the end mark of an empty stream.
fn is_bzip2_block(block: &[u8]) -> bool {
    matches!(block, [b'1', b'A', b'Y', b'&', b'S', b'Y', _, _, _, _, 0..=6 | 0x80..=0x86, ..])
        || block.starts_with(b"\x17\x72\x45\x38\x50\x90")
}

/// Recognises tar by its first header's checksum, since the oldest dialect has no magic. The checksum's own field is
/// summed as spaces.
fn is_tar(head: &[u8]) -> bool {
    let Some(header) = head.get(..512).filter(|header| header.contains(&0)) else { return false };
    let sum: u32 = [&header[..148], &[b' '; 8], &header[156..]].concat().into_iter().map(u32::from).sum();
    let stated = str::from_utf8(&header[148..156]).map(|digits| digits.trim_matches([' ', '\0']));
    stated.is_ok_and(|digits| u32::from_str_radix(digits, 8) == Ok(sum))
}

/// Detects the codecs that have no reliable magic bytes, by trial decompression of a file whose start fits them. It
/// fails if the file almost certainly has such a codec but does not decompress.
pub fn probe(context: &PieceContext, head: &[u8]) -> Result<Option<Codec>> {
    let candidates: &[Codec] = match *head {
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] if !is_text(head) && !is_utf8(head) => &[Codec::Zlib],
        // A run of zeros would read as empty blocks, however long it is.
        [0, 0, 0, 0, ..] => &[],
        // Two lengths under 16 MiB. UTF-16 text can match this too, but then does not decompress.
        [0, _, _, _, 0, _, _, _, _, ..] => &[Codec::HadoopSnappy, Codec::HadoopLz4],
        _ => &[],
    };
    for &codec in candidates {
        let source = Window::on_file(context, 0..HEAD_BYTES as u64);
        match Decompressor::new(codec, source)?
            .read(&mut [0; HEAD_BYTES])
            .map_err(|it| context.io_failure(it))
        {
            Ok(length) if length > 0 || codec == Codec::Zlib => return Ok(Some(codec)),
            Err(failure) if !matches!(failure.kind, FailureKind::Input | FailureKind::Limit { .. }) => {
                return Err(failure);
            }
            Err(failure) if failure.kind != FailureKind::Input && is_hadoop_block(head) => {
                return Err(failure);
            }
            _ => {}
        }
    }
    let what = match candidates {
        // The header that zlib writes by default.
        [Codec::Zlib] if head[1] == 0x9c => "deflate",
        _ if is_hadoop_block(head) => "Hadoop's Snappy or LZ4",
        _ => return Ok(None),
    };
    Err(context.failure(format_args!("it starts as {what}, but is cut short or damaged")))
}

/// Whether a file starts with the lengths of a block and of its first chunk, in a way that no text does.
///
/// A chunk fits Hadoop's buffer of 256 KiB, whereas UTF-16 would read as a length of 576 KiB or more. And no chunk
/// starts with a zero, as the next character of UTF-32 would.
fn is_hadoop_block(head: &[u8]) -> bool {
    let [0, a, b, c, 0, d @ 0..=8, e, f, 1..=255, ..] = *head else { return false };
    let (plain, stored) = (u32::from_be_bytes([0, a, b, c]), u32::from_be_bytes([0, d, e, f]));
    // Snappy's worst case, which is worse than LZ4's.
    plain > 0 && (1..=plain + plain / 6 + 32).contains(&stored)
}

/// The failure for a file that lacks the signature of the format `expected`. It says what the file is, if it can.
pub fn not_a(context: &PieceContext, expected: &str) -> Box<Failure> {
    let mut window = Window::on_file(context, 0..HEAD_BYTES as u64);
    let head = match window.peek(HEAD_BYTES) {
        Ok(head) => head,
        Err(failure) => return failure,
    };
    let found = match identify(head) {
        Some(Content::Readable { what, .. }) if what == expected => {
            return context.failure(format_args!("it starts as {what}, but is cut short or damaged"));
        }
        Some(content) => format!(", but {content}"),
        None if head.is_empty() => ", but empty".into(),
        None if is_text(head) => ", but text: read it with --input-format lines, csv or jsonl".into(),
        None => String::new(),
    };
    context.failure(format_args!("it is not {expected}{found}"))
}
