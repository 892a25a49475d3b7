//! Short keys in two words, which is how the combining table holds them.

use std::num::NonZeroU64;

use super::{KeyWriter, Keys, Level};
use crate::bytes::append;
use crate::codec::ser::Serializer;
use crate::codec::{Encoding, Result};

/// Stands in for a type code, where the content is a whole encoded key.
const ENCODED: u8 = 0;
const SHORT: NonZeroU64 = NonZeroU64::new(1 << 48).unwrap();

/// Up to 12 bytes as three pieces, which overlap as needed, and then their number and their type code.
/// Packing so takes no copy, no escaping and hardly a branch. The top bit of `high` is never set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Packed {
    pub high: NonZeroU64,
    pub low: u64,
}

/// Where the pieces start. They have four bytes each, or one if there are not so many.
#[inline(always)]
fn pieces(length: usize) -> [usize; 3] {
    let last = if length >= 4 { length - 4 } else { length.saturating_sub(1) };
    [0, last / 2, last]
}

impl Packed {
    #[inline(always)]
    pub(super) fn new(code: u8, content: &[u8]) -> Option<Self> {
        let length = content.len();
        let [a, b, c] = match length {
            4..=12 => pieces(length).map(|at| {
                // SAFETY: no piece starts after `length - 4`, and arrays of bytes need no alignment.
                u32::from_le_bytes(unsafe { content.as_ptr().add(at).cast::<[u8; 4]>().read() })
            }),
            1..4 => pieces(length).map(|at| content[at].into()),
            0 => [0; 3],
            _ => return None,
        };
        let high = SHORT | u64::from(code) << 40 | (length as u64) << 32 | u64::from(c);
        Some(Self { high, low: u64::from(b) << 32 | u64::from(a) })
    }

    /// Packs the key if it is short. If not, it is encoded at the end of `to`.
    #[inline(always)]
    pub fn pack(key: &impl serde::Serialize, to: &mut Vec<u8>) -> Result<Option<Self>> {
        let (start, mut lone) = (to.len(), None);
        key.serialize(&mut Serializer::new(KeyWriter { to, level: Level::Whole, lone: Some(&mut lone) }))?;
        Ok(lone.or_else(|| Self::new(ENCODED, &to[start..]).inspect(|_| to.truncate(start))))
    }

    /// Appends the encoded key.
    pub fn unpack(self, to: &mut Vec<u8>) {
        let [.., length, code, _, _] = self.high.get().to_le_bytes();
        let (mut content, words) = ([0; 12], [self.low, self.low >> 32, self.high.get()]);
        // Narrow pieces are written in order, so each one's zeros are covered by the next or left past the end.
        for (at, word) in pieces(length.into()).into_iter().zip(words) {
            content[at..at + 4].copy_from_slice(&(word as u32).to_le_bytes());
        }
        match (code, &content[..length.into()]) {
            (ENCODED, key) => append(to, key),
            (code, content) => Keys::writer(to).string(code, content),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Text;

    fn unpacks_as_it_encodes(key: impl serde::Serialize) {
        let (mut encoded, mut unpacked) = (vec![9], vec![9]);
        Keys::write(&key, &mut encoded).unwrap();
        Packed::pack(&key, &mut unpacked).unwrap().inspect(|packed| packed.unpack(&mut unpacked));
        assert_eq!(unpacked, encoded);
    }

    #[test]
    fn every_length_unpacks_as_it_encodes() {
        for text in (0..16).map(|length| &"ab\0defghijklmnop"[..length]) {
            unpacks_as_it_encodes(text);
            unpacks_as_it_encodes(Text::new(text));
            unpacks_as_it_encodes((text, 1));
            unpacks_as_it_encodes(crate::Descending(text));
        }
        unpacks_as_it_encodes(());
    }
}
