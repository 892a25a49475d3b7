//! Finds bytes sixteen at a time. That also saves epoch-interruption checks, which Wasmtime adds to each iteration.

pub use self::block::Block;
use crate::bytes::little_endian;

pub const BLOCK: usize = 16;
/// The bytes that [`places_in_span`] covers.
pub const SPAN: usize = 2 * BLOCK;

#[cfg(all(target_family = "wasm", target_feature = "simd128"))]
mod block {
    use std::arch::wasm32::*;

    #[derive(Clone, Copy)]
    pub struct Block(v128);

    impl Block {
        #[inline(always)]
        pub fn new(bytes: &[u8; 16]) -> Self {
            // SAFETY: these are 16 readable bytes, and the load needs no alignment.
            Self(unsafe { v128_load(bytes.as_ptr().cast()) })
        }

        #[inline(always)]
        pub fn equal(self, byte: u8) -> u32 {
            u8x16_bitmask(u8x16_eq(self.0, u8x16_splat(byte))).into()
        }

        #[inline(always)]
        pub fn spaces(self) -> u32 {
            let controls = u8x16_le(u8x16_sub(self.0, u8x16_splat(b'\t')), u8x16_splat(b'\r' - b'\t'));
            u8x16_bitmask(v128_or(controls, u8x16_eq(self.0, u8x16_splat(b' ')))).into()
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod block {
    use std::arch::x86_64::*;

    #[derive(Clone, Copy)]
    pub struct Block(__m128i);

    impl Block {
        #[inline(always)]
        pub fn new(bytes: &[u8; 16]) -> Self {
            // SAFETY: these are 16 readable bytes, and the load needs no alignment.
            Self(unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) })
        }

        #[inline(always)]
        pub fn equal(self, byte: u8) -> u32 {
            // SAFETY: every x86-64 processor has SSE2.
            unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(self.0, _mm_set1_epi8(byte as i8))) as u32 }
        }

        #[inline(always)]
        pub fn spaces(self) -> u32 {
            // SAFETY: every x86-64 processor has SSE2.
            let past_controls = unsafe {
                _mm_subs_epu8(_mm_sub_epi8(self.0, _mm_set1_epi8(0x09)), _mm_set1_epi8(0x0d - 0x09))
            };
            Self(past_controls).equal(0) | self.equal(b' ')
        }
    }
}

#[cfg(not(any(all(target_family = "wasm", target_feature = "simd128"), target_arch = "x86_64")))]
mod block {
    #[derive(Clone, Copy)]
    pub struct Block([u8; 16]);

    impl Block {
        pub fn new(bytes: &[u8; 16]) -> Self {
            Self(*bytes)
        }

        pub fn equal(self, byte: u8) -> u32 {
            self.matching(|other| other == byte)
        }

        pub fn spaces(self) -> u32 {
            self.matching(super::is_space)
        }

        fn matching(self, test: impl Fn(u8) -> bool) -> u32 {
            self.0.into_iter().rev().fold(0, |bits, byte| bits << 1 | u32::from(test(byte)))
        }
    }
}

#[inline(always)]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ')
}

/// A bit for each of the 16 bytes from `at` that `test` picks. Bits past the end are 0.
#[inline(always)]
fn bits(bytes: &[u8], at: usize, test: impl Fn(Block) -> u32) -> u32 {
    let Some(last) = bytes.len().checked_sub(BLOCK) else {
        return test(padded(bytes)).unbounded_shr(at as u32)
            & low_bits(bytes.len().saturating_sub(at)) as u32;
    };
    let start = at.min(last);
    // SAFETY: `start` is at most `last`, from where 16 bytes remain.
    let block = unsafe { &*bytes.as_ptr().add(start).cast() };
    test(Block::new(block)) >> (at - start).min(BLOCK)
}

/// Fewer than 16 bytes, followed by zeros.
#[inline]
fn padded(bytes: &[u8]) -> Block {
    let (low, high) = bytes.split_at(bytes.len().min(8));
    Block::new(&(u128::from(little_endian(high)) << 64 | u128::from(little_endian(low))).to_le_bytes())
}

#[inline(always)]
pub fn low_bits(count: usize) -> u64 {
    if count < 64 { (1 << count) - 1 } else { u64::MAX }
}

/// A bit for each of the 64 bytes from `at` that is white space or past the end.
#[inline(always)]
pub fn spaces(bytes: &[u8], at: usize) -> u64 {
    let past_end = !low_bits(bytes.len().saturating_sub(at));
    if bytes.len() < BLOCK {
        return u64::from(bits(bytes, at, Block::spaces)) | past_end;
    }
    let quarter = |offset| u64::from(bits(bytes, at + offset, Block::spaces)) << offset;
    quarter(0) | quarter(16) | quarter(32) | quarter(48) | past_end
}

/// A bit for each of the [`SPAN`] bytes from `at` that is `byte`.
#[inline(always)]
pub fn places_in_span(bytes: &[u8], at: usize, byte: u8) -> u32 {
    let Some(span) = bytes.get(at..).and_then(<[u8]>::first_chunk::<SPAN>) else {
        return places_near_end(bytes, at, byte);
    };
    let half = |index: usize| Block::new(&span.as_chunks().0[index]).equal(byte);
    half(0) | half(1) << BLOCK
}

#[inline(never)]
fn places_near_end(bytes: &[u8], at: usize, byte: u8) -> u32 {
    let half = |at| bits(bytes, at, |block| block.equal(byte));
    if at + BLOCK < bytes.len() { half(at) | half(at + BLOCK) << BLOCK } else { half(at) }
}

/// A bit for each of the first 64 bytes that is `byte`.
#[inline(always)]
pub fn places(bytes: &[u8], byte: u8) -> u64 {
    let quarter = |at| u64::from(bits(bytes, at, |block| block.equal(byte))) << at;
    if bytes.len() < BLOCK { quarter(0) } else { quarter(0) | quarter(16) | quarter(32) | quarter(48) }
}

/// The first `byte` at or after `from`.
#[inline(always)]
pub fn find(bytes: &[u8], mut from: usize, byte: u8) -> Option<usize> {
    while from < bytes.len() {
        match bits(bytes, from, |block| block.equal(byte)) {
            0 => from += BLOCK,
            found => return Some(from + found.trailing_zeros() as usize),
        }
    }
    None
}
