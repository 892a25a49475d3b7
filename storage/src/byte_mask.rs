//! Searching text 16 bytes at a time, inline. A search gives a *mask*, whose bit `i` is set if byte `i` matches.
//!
//! The fields of CSV and JSON are a few bytes long, so a call to `memchr` for each would cost more than the search.

/// The bytes that one instruction compares.
pub type Chunk = [u8; 16];

/// The bytes that a 64-bit mask covers.
const BLOCK_BYTES: usize = 64;

/// The mask of the bytes that equal `byte`.
#[inline(always)]
pub fn equal(chunk: &Chunk, byte: u8) -> u16 {
    machine::equal_to_any(chunk, &[[byte; 16]])
}

/// The mask of the bytes from `least` to `most`, both included.
#[inline(always)]
pub fn between(chunk: &Chunk, least: u8, most: u8) -> u16 {
    machine::between(chunk, least, most)
}

/// The position of the first byte at or after `at` that `mask` matches, or else the length of `bytes`.
#[inline(always)]
pub fn find(bytes: &[u8], mut at: usize, mask: impl Fn(&Chunk) -> u16) -> usize {
    while let Some(chunk) = bytes[at..].first_chunk() {
        match mask(chunk) {
            0 => at += chunk.len(),
            found => return at + found.trailing_zeros() as usize,
        }
    }
    let left = bytes.len() - at;
    let found = match bytes.last_chunk() {
        Some(chunk) => u32::from(mask(chunk)) >> (chunk.len() - left),
        None => mask(&padded(&bytes[at..])).into(),
    };
    at + (found | 1 << left).trailing_zeros() as usize
}

/// `N` bytes to search for.
pub struct ByteSet<const N: usize>([Chunk; N]);

impl<const N: usize> ByteSet<N> {
    pub fn new(members: [u8; N]) -> Self {
        Self(members.map(|member| [member; 16]))
    }

    /// Where its members are in `bytes`.
    #[inline(always)]
    pub fn positions<'a>(&'a self, bytes: &'a [u8]) -> Positions<'a, N> {
        Positions { set: self, bytes, block_start: 0, mask: self.mask_of_first_block(bytes) }
    }

    #[inline(never)]
    fn mask_of_first_block(&self, bytes: &[u8]) -> u64 {
        let mask = |block: &[u8; BLOCK_BYTES]| {
            let masks = block.as_chunks().0.iter().map(|chunk| machine::equal_to_any(chunk, &self.0));
            masks.rev().fold(0, |later, mask| later << 16 | u64::from(mask))
        };
        match bytes.first_chunk() {
            Some(block) => mask(block),
            None => mask(&padded(bytes)) & ((1 << bytes.len()) - 1),
        }
    }
}

/// The positions of a [`ByteSet`]'s members in some bytes, in rising order.
pub struct Positions<'a, const N: usize> {
    set: &'a ByteSet<N>,
    bytes: &'a [u8],
    block_start: usize,
    /// The members in the block at `block_start` that are still to come.
    mask: u64,
}

impl<const N: usize> Positions<'_, N> {
    /// Returns the next position without consuming it.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<usize> {
        while self.mask == 0 {
            self.block_start += BLOCK_BYTES;
            self.mask = self.set.mask_of_first_block(self.bytes.get(self.block_start..)?);
        }
        Some(self.block_start + self.mask.trailing_zeros() as usize)
    }
}

impl<const N: usize> Iterator for Positions<'_, N> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let position = self.peek()?;
        self.mask &= self.mask - 1;
        Some(position)
    }
}

#[cold]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut padded = [0; N];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

#[cfg(not(target_arch = "x86_64"))]
use portable as machine;

#[cfg(target_arch = "x86_64")]
mod machine {
    use std::arch::x86_64::*;

    use super::Chunk;

    #[inline(always)]
    pub fn equal_to_any<const N: usize>(chunk: &Chunk, others: &[Chunk; N]) -> u16 {
        // SAFETY: every x86-64 has SSE2.
        unsafe {
            let mut found = _mm_setzero_si128();
            for other in others {
                found = _mm_or_si128(found, _mm_cmpeq_epi8(load(chunk), load(other)));
            }
            _mm_movemask_epi8(found) as u16
        }
    }

    #[inline(always)]
    pub fn between(chunk: &Chunk, least: u8, most: u8) -> u16 {
        // SAFETY: every x86-64 has SSE2.
        unsafe {
            let above_least = _mm_sub_epi8(load(chunk), load(&[least; 16]));
            let capped = _mm_min_epu8(above_least, load(&[most - least; 16]));
            _mm_movemask_epi8(_mm_cmpeq_epi8(capped, above_least)) as u16
        }
    }

    #[inline(always)]
    fn load(chunk: &Chunk) -> __m128i {
        // SAFETY: the chunk has the 16 bytes that are read, and this load needs no alignment.
        unsafe { _mm_loadu_si128(chunk.as_ptr().cast()) }
    }
}

/// The same masks in plain Rust, for the compiler to vectorise as it can.
#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    use super::Chunk;

    #[inline(always)]
    pub fn equal_to_any<const N: usize>(chunk: &Chunk, others: &[Chunk; N]) -> u16 {
        mask(|at| others.iter().fold(false, |found, other| found | (other[at] == chunk[at])))
    }

    #[inline(always)]
    pub fn between(chunk: &Chunk, least: u8, most: u8) -> u16 {
        mask(|at| chunk[at].wrapping_sub(least) <= most - least)
    }

    #[inline(always)]
    fn mask(is_match: impl Fn(usize) -> bool) -> u16 {
        /// Multiplying by it gathers the lowest bits of eight bytes in the top byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let matches = u128::from_le_bytes(std::array::from_fn(|at| is_match(at).into()));
        u16::from_le_bytes(
            [matches as u64, (matches >> 64) as u64].map(|half| (half.wrapping_mul(GATHER) >> 56) as u8),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_find_what_a_loop_over_the_bytes_does() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (length, most) = (random.usize(..200), random.choice([3, 40, 255]).unwrap());
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..=most)).collect();
            let set = ByteSet::new([0, 2, 200]);
            let members = (0..length).filter(|&at| [0, 2, 200].contains(&bytes[at]));
            assert!(set.positions(&bytes).eq(members), "seed {seed}");

            let (start, least) = (random.usize(..=length), random.u8(..3));
            let first = (start..length).find(|&at| (least..=2).contains(&bytes[at])).unwrap_or(length);
            assert_eq!(find(&bytes, start, |chunk| between(chunk, least, 2)), first, "seed {seed}");
            if let Some(chunk) = bytes.first_chunk() {
                assert_eq!(portable::equal_to_any(chunk, &set.0), machine::equal_to_any(chunk, &set.0));
                assert_eq!(portable::between(chunk, least, most), machine::between(chunk, least, most));
            }
        }
    }
}
