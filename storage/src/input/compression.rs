//! The compressions that input may have, and one decompressor for all of them.
//!
//! A compressed file is a series of members (streams, frames), each complete in itself, as `cat a.gz b.gz` makes. Zeros
//! may follow any member, as tapes and block devices leave them. Anything else after a member is an error.

mod hadoop;

use std::io::{self, BufRead, Read};

use lzma_rust2::XzReader;
use shufflebox_protocol::failure::{Failure, Result};
use shufflebox_protocol::units::Size;
use zstd::zstd_safe::{self, FrameHeaderStatus};

use self::hadoop::BlockReader;
use super::PieceContext;
use super::window::{Window, WindowReader, as_io_error};

/// The start of the frames that `lz4 -l` writes, which have no end mark.
pub const LZ4_LEGACY_MAGIC: &[u8] = b"\x02\x21\x4c\x18";
const ZSTD_MAX_HEADER_BYTES: usize = 18;
const ZSTD_MAX_WINDOW_LOG: u32 = 31;

/// A compression algorithm, with the framing around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    /// Deflate with zlib's header and checksum, which is what Hadoop names `.deflate`.
    Zlib,
    /// Deflate with no framing, as within Avro.
    RawDeflate,
    Bzip2,
    Xz,
    Zstd,
    Lz4Frames,
    SnappyFrames,
    HadoopLz4,
    HadoopSnappy,
}

/// File extensions, used only if no magic bytes match. `.lz4` and `.snappy` each name two framings, and map to Hadoop's
/// because it is the one without magic bytes.
const EXTENSIONS: [(&str, Codec); 12] = [
    ("gz", Codec::Gzip),
    ("gzip", Codec::Gzip),
    ("deflate", Codec::Zlib),
    ("zlib", Codec::Zlib),
    ("bz2", Codec::Bzip2),
    ("bzip2", Codec::Bzip2),
    ("xz", Codec::Xz),
    ("zst", Codec::Zstd),
    ("zstd", Codec::Zstd),
    ("lz4", Codec::HadoopLz4),
    ("snappy", Codec::HadoopSnappy),
    ("sz", Codec::SnappyFrames),
];

impl Codec {
    /// The compression that a file's name claims.
    pub fn of_name(name: &str) -> Option<Self> {
        let (_, extension) = name.rsplit_once('.')?;
        EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)).map(|&(_, codec)| codec)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib | Self::RawDeflate => "deflate",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
            Self::Lz4Frames | Self::HadoopLz4 => "LZ4",
            Self::SnappyFrames | Self::HadoopSnappy => "Snappy",
        }
    }
}

/// A file's name without its compression extension, if it has one.
pub fn strip_compression_extension(name: &str) -> &str {
    Codec::of_name(name).and(name.rsplit_once('.')).map_or(name, |(stem, _)| stem)
}

/// Replaces `plain` with the content of one compressed block of an Avro file or a SequenceFile.
pub fn decompress_block(
    context: &PieceContext,
    codec: Codec,
    stored: &[u8],
    plain: &mut Vec<u8>,
) -> Result<()> {
    let decompressor = Decompressor::new(codec, Window::on_bytes(context, stored.into()))?;
    // A block does not say how large it becomes, so it is read in steps, each of which is accounted for.
    let (mut step, step_bytes) = (decompressor.take(0), context.limits.buffer_bytes.max(4096));
    plain.clear();
    while step.limit() == 0 {
        step.set_limit(step_bytes as u64);
        step.read_to_end(plain).map_err(|error| context.io_failure(error))?;
        context.reserve((stored.len() + plain.len()) as u64, "one of its blocks")?;
    }
    Ok(())
}

/// A reader that decompresses all the members of a compressed stream, one after another.
pub struct Decompressor {
    context: PieceContext,
    codec: Codec,
    /// The current member's decoder, or None once all members are read.
    member: Option<Box<dyn Member>>,
}

impl Decompressor {
    pub fn new(codec: Codec, source: Window) -> Result<Self> {
        Ok(Self { context: source.context.clone(), codec, member: Some(start_member(codec, source)?) })
    }

    fn next_member(&mut self) -> Result<()> {
        let Some(mut source) = self.member.take().map(Member::into_source) else { return Ok(()) };
        while source.peek(1)? == [0] {
            source.take(source.bytes().iter().take_while(|&&byte| byte == 0).count());
        }
        // Python's Avro writers leave part of zlib's checksum after their raw deflate.
        if !source.bytes().is_empty() && self.codec != Codec::RawDeflate {
            self.member = Some(start_member(self.codec, source)?);
        }
        Ok(())
    }

    /// Turns a read error into a failure. A decoder's own error gets the codec's name, and a failure of the source
    /// passes unchanged.
    fn explain(&self, error: io::Error) -> Box<Failure> {
        let codec = self.codec.name();
        match (error.kind(), error.downcast::<Failure>()) {
            (_, Ok(failure)) => failure.into(),
            (io::ErrorKind::UnexpectedEof, _) => self.context.cut_short(),
            (io::ErrorKind::OutOfMemory, _) => self.context.too_little_memory(&format!("its {codec} window")),
            (_, Err(error)) => self.context.failure(format_args!("it is not valid {codec}: {error}")),
        }
    }
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let (Some(member), false) = (&mut self.member, buffer.is_empty()) {
            match member.read(buffer) {
                Ok(0) => self.next_member().map_err(as_io_error)?,
                Ok(length) => return Ok(length),
                Err(error) => return Err(as_io_error(self.explain(error))),
            }
        }
        Ok(0)
    }
}

/// A decoder that stops at the end of one member, and then gives back the bytes after it.
trait Member: Read + Send {
    fn into_source(self: Box<Self>) -> Window;
}

macro_rules! members {
    ($($decoder:ty => $finish:ident,)*) => {
        $(impl Member for $decoder {
            fn into_source(self: Box<Self>) -> Window {
                self.$finish().0
            }
        })*
    };
}

members! {
    flate2::bufread::GzDecoder<WindowReader> => into_inner,
    flate2::bufread::ZlibDecoder<WindowReader> => into_inner,
    flate2::bufread::DeflateDecoder<WindowReader> => into_inner,
    bzip2::bufread::BzDecoder<WindowReader> => into_inner,
    XzReader<WindowReader> => into_inner,
    zstd::Decoder<'static, WindowReader> => finish,
    snap::read::FrameDecoder<WindowReader> => into_inner,
    lz4_flex::frame::FrameDecoder<WindowReader> => into_inner,
}

fn start_member(codec: Codec, source: Window) -> Result<Box<dyn Member>> {
    let mut source = WindowReader(source);
    Ok(match codec {
        Codec::Gzip => Box::new(flate2::bufread::GzDecoder::new(source)),
        Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(source)),
        Codec::RawDeflate => Box::new(flate2::bufread::DeflateDecoder::new(source)),
        Codec::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(source)),
        Codec::Xz => start_xz(source)?,
        Codec::Zstd => start_zstd(source)?,
        Codec::Lz4Frames if source.0.peek(4)? == LZ4_LEGACY_MAGIC => {
            Box::new(lz4_flex::frame::FrameDecoder::new(source))
        }
        Codec::Lz4Frames => Box::new(lz4_flex::frame::FrameDecoder::new(MustNotEnd(source))),
        Codec::SnappyFrames => Box::new(snap::read::FrameDecoder::new(source)),
        Codec::HadoopLz4 => Box::new(BlockReader::new(source.0, hadoop::lz4)),
        Codec::HadoopSnappy => Box::new(BlockReader::new(source.0, hadoop::snappy)),
    })
}

fn start_xz(source: WindowReader) -> Result<Box<dyn Member>> {
    // Each block chooses its own window size, which the decoder does not expose, so the whole limit is reserved.
    let limit = source.0.context.limits.decompressor_bytes;
    source.0.context.reserve(limit as u64, "its xz window")?;
    Ok(Box::new(XzReader::new_mem_limit(source, false, (limit >> 10).try_into().unwrap_or(u32::MAX))))
}

fn start_zstd(mut source: WindowReader) -> Result<Box<dyn Member>> {
    let context = source.0.context.clone();
    // A header that cannot be read here is refused by the decoder, before it allocates.
    let header = zstd_safe::get_frame_header(source.0.peek(ZSTD_MAX_HEADER_BYTES)?);
    if let Ok(FrameHeaderStatus::Complete(header)) = header {
        // The decoder holds no more than the frame's content, whose size is `u64::MAX` if it is not known.
        let bytes = header.windowSize.min(header.frameContentSize);
        context.reserve(bytes, &format!("its zstd window of {}", Size(bytes)))?;
    }
    let decoder = zstd::Decoder::with_buffer(source).and_then(|mut decoder| {
        decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
        Ok(decoder.single_frame())
    });
    Ok(Box::new(decoder.map_err(|error| context.io_failure(error))?))
}

/// The source of an LZ4 frame, which fails at the end of the file. Otherwise the decoder would accept a file that is
/// truncated between two blocks as a complete frame.
struct MustNotEnd(WindowReader);

impl Read for MustNotEnd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !buffer.is_empty() && self.0.fill_buf()?.is_empty() {
            return Err(as_io_error(self.0.0.context.cut_short()));
        }
        self.0.read(buffer)
    }
}

impl Member for lz4_flex::frame::FrameDecoder<MustNotEnd> {
    fn into_source(self: Box<Self>) -> Window {
        self.into_inner().0.0
    }
}
