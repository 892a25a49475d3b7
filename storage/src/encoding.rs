//! The encodings of keys and values, as `docs/contract.md` defines them. The bytes come from guests, so nothing here trusts them.
//!
//! Values are walked as a stream of tokens and never built into trees, so memory does not grow with their nesting. Keys,
//! JSON, CSV and Parquet are all converted to and from that one stream.

pub(crate) mod conform;
pub(crate) mod csv;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod names;
pub(crate) mod plain;
pub(crate) mod scalar;
pub(crate) mod text;
pub(crate) mod value;

pub use key::without_floors;
pub use key::{Clash, ClashFinder, partition_hash, strict_partition_hash, write_string_key};
use shufflebox_protocol::units::Size;
pub use text::{show_key, show_value};
pub use value::Token;

/// The result of checking or converting data. The error says what is wrong with the data. The caller knows whose fault that is, and where.
pub(crate) type Checked<T> = Result<T, String>;

/// Enters one level of nesting (a tuple, array or map). Returns the depth that is left, or fails at the limit.
#[inline]
pub(crate) fn nested(depth_left: usize) -> Checked<usize> {
    let limit = shufflebox_protocol::column::MAX_NESTING;
    depth_left
        .checked_sub(1)
        .ok_or_else(|| format!("it is nested more than {limit} deep, which is the limit"))
}

/// The size that a record may grow to as it is converted.
///
/// Without it a small record could fill the memory, since each of its items may gain a long separator or field name.
#[derive(Clone, Copy, Debug)]
pub struct ExpansionLimit(
    /// The limit, which follows from the container's memory.
    pub Size,
);

impl ExpansionLimit {
    /// Fails if a record has reached the limit.
    #[inline(always)]
    pub(crate) fn check(self, bytes: usize) -> Checked<()> {
        if bytes < self.0.bytes() {
            Ok(())
        } else {
            Err(format!("it grows past {}, which is the limit; raise that with --memory", self.0))
        }
    }
}

/// The start of some bytes, for a message.
pub fn excerpt(bytes: &[u8], max_bytes: usize) -> String {
    let ellipsis = if bytes.len() > max_bytes { "…" } else { "" };
    format!("{}{ellipsis}", String::from_utf8_lossy(&bytes[..bytes.len().min(max_bytes)]))
}
