//! Short copies without `memcpy`, which in WebAssembly is a call into the runtime.

use std::ptr;

use crate::scan::{BLOCK, Block};

/// From this length on, `memcpy` is worth its call.
const LONG: usize = 256;

/// What a copy noticed about the bytes that it moved.
pub struct Copied {
    pub has_zero: bool,
}

#[inline(always)]
pub fn append(to: &mut Vec<u8>, content: &[u8]) {
    append_after(to, [], content);
}

/// A copy of `length` bytes of `data`. A short one copies a whole block, into an allocation whose size is known at
/// compile time.
///
/// This is most of serde's `String::deserialize`, which the compiler inlines only while it is about this short.
#[inline(always)]
pub fn copy_of(data: &[u8], start: usize, length: usize) -> Vec<u8> {
    let (bytes, capacity) = if length <= BLOCK && start < data.len().saturating_sub(BLOCK) {
        // SAFETY: `BLOCK` bytes from `start` lie within `data`, and the read is unaligned.
        let block = unsafe { data.as_ptr().add(start).cast::<u128>().read_unaligned() };
        (Box::into_raw(Box::new(block.to_ne_bytes())).cast(), BLOCK)
    } else {
        (boxed_copy(data, start, length), length)
    };
    // SAFETY: `bytes` is a boxed array of `capacity` initialized bytes, and `length <= capacity`.
    unsafe { Vec::from_raw_parts(bytes, length, capacity) }
}

/// Returns the box as a thin pointer, since WebAssembly passes anything larger through memory.
#[inline(never)]
fn boxed_copy(data: &[u8], start: usize, length: usize) -> *mut u8 {
    let content = &data[start..][..length];
    if length >= LONG {
        return Box::into_raw(Box::<[u8]>::from(content)).cast();
    }
    let bytes = Box::into_raw(Box::<[u8]>::new_uninit_slice(length)).cast();
    // SAFETY: the box is new, and has room for the content.
    unsafe { copy(content, bytes) };
    bytes
}

#[inline(always)]
pub fn append_after<const N: usize>(to: &mut Vec<u8>, header: [u8; N], content: &[u8]) {
    if content.len() >= LONG {
        to.extend_from_slice(&header);
        return to.extend_from_slice(content);
    }
    to.reserve(N + content.len());
    // SAFETY: room was reserved for the header and the content, and all of it is filled.
    unsafe {
        let (length, start) = (to.len(), to.as_mut_ptr().add(to.len()));
        start.cast::<[u8; N]>().write(header);
        copy(content, start.add(N));
        to.set_len(length + N + content.len());
    }
}

#[inline(always)]
pub fn append_between(to: &mut Vec<u8>, first: u8, content: &[u8], last: u8) -> Copied {
    to.reserve(content.len() + 2);
    // SAFETY: room was reserved for the content and two bytes, and all of it is filled.
    unsafe {
        let (length, start) = (to.len(), to.as_mut_ptr().add(to.len()));
        start.write(first);
        let copied = copy(content, start.add(1));
        start.add(1 + content.len()).write(last);
        to.set_len(length + content.len() + 2);
        copied
    }
}

/// Appends `marker` and the low `length` bytes of `number`, with no branch on the length.
#[inline(always)]
pub fn append_big_endian(to: &mut Vec<u8>, marker: u8, number: u64, length: u8) {
    let end = to.len() + 1 + usize::from(length);
    let mut bytes = [marker; 9];
    bytes[1..].copy_from_slice(&number.wrapping_shl(64 - 8 * u32::from(length)).to_be_bytes());
    to.extend_from_slice(&bytes);
    to.truncate(end);
}

/// Copies in pieces that may overlap, so that few branches depend on the length.
///
/// # Safety
/// `to` must be valid for writes of `from.len()` bytes, and must not overlap `from`.
#[inline(always)]
pub unsafe fn copy(from: &[u8], to: *mut u8) -> Copied {
    let (length, from) = (from.len(), from.as_ptr());
    // SAFETY: in each case, every piece lies within the first `length` bytes.
    let has_zero = unsafe {
        if (4..=BLOCK).contains(&length) {
            let inner = length / 8 * 4;
            let [a, b, c, d] =
                [0, inner, length - 4 - inner, length - 4].map(|at| zero_bits(piece(from, to, at)));
            a | b | c | d != 0
        } else if (1..4).contains(&length) {
            let [a, b, c] = [0, length / 2, length - 1].map(|at| piece::<1>(from, to, at) == [0]);
            a | b | c
        } else if length > BLOCK {
            let zeros = |at| Block::new(&piece(from, to, at)).equal(0);
            if length <= 4 * BLOCK {
                let [a, b, c, d] = [0, 1, 2, 3].map(|block| zeros((block * BLOCK).min(length - BLOCK)));
                return Copied { has_zero: a | b | c | d != 0 };
            }
            (0..length - BLOCK).step_by(BLOCK).fold(zeros(length - BLOCK), |all, at| all | zeros(at)) != 0
        } else {
            false
        }
    };
    Copied { has_zero }
}

/// # Safety
/// Both pointers must be valid for `N` bytes from `at`.
#[inline(always)]
unsafe fn piece<const N: usize>(from: *const u8, to: *mut u8, at: usize) -> [u8; N] {
    // SAFETY: the caller vouches for the range, and arrays of bytes need no alignment.
    unsafe {
        let bytes = ptr::read(from.add(at).cast::<[u8; N]>());
        ptr::write(to.add(at).cast(), bytes);
        bytes
    }
}

/// Returns a nonzero value if and only if one of the bytes is zero.
#[inline(always)]
fn zero_bits(bytes: [u8; 4]) -> u32 {
    let word = u32::from_ne_bytes(bytes);
    word.wrapping_sub(0x0101_0101) & !word & 0x8080_8080
}

/// An array that starts with `bytes`, of which there are at most `N`. `N` is at least 8. What follows them is arbitrary.
///
/// It is put together from whole words, so that it can stay in registers. An array that [`copy`] has filled must go
/// through memory, where reading it back stalls until each of the overlapping writes has landed.
#[inline(always)]
pub fn to_array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    let Some(last) = bytes.len().checked_sub(8) else {
        array[..8].copy_from_slice(&little_endian(bytes).to_le_bytes());
        return array;
    };
    for (index, part) in array.chunks_mut(8).enumerate() {
        let start = last.min(8 * index);
        // SAFETY: `start` is at most `last`, from where 8 bytes remain.
        let word = u64::from_le_bytes(unsafe { bytes.as_ptr().add(start).cast::<[u8; 8]>().read() });
        part.copy_from_slice(&word.wrapping_shr(8 * (8 * index - start) as u32).to_le_bytes()[..part.len()]);
    }
    array
}

/// Up to 8 bytes as a little-endian number.
#[inline(always)]
pub fn little_endian(bytes: &[u8]) -> u64 {
    let length = bytes.len();
    if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u32::from_le_bytes(low)) | u64::from(u32::from_le_bytes(high)) << (8 * (length - 4))
    } else if length > 0 {
        let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
        byte(0) | byte(length / 2) | byte(length - 1)
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_part_has_its_bytes_and_can_grow() {
        let data = Vec::from_iter((0..300).map(|at| at as u8));
        for start in 0..=data.len() {
            for length in 0..=data.len() - start {
                let mut copy = copy_of(&data, start, length);
                copy.push(7);
                assert_eq!(copy, [&data[start..][..length], &[7]].concat());
            }
        }
    }

    #[test]
    fn an_array_starts_with_the_bytes_whatever_their_length() {
        let data = Vec::from_iter(1..=28);
        for length in 0..=data.len() {
            assert_eq!(to_array::<28>(&data[..length])[..length], data[..length]);
        }
    }

    #[test]
    fn every_length_is_copied_and_every_zero_is_seen() {
        for length in 0..70 {
            for zero in (0..length).map(Some).chain([None]) {
                let content: Vec<u8> =
                    (0..length).map(|at| if zero == Some(at) { 0 } else { at + 1 }).collect();
                let mut to = vec![7];
                assert_eq!(append_between(&mut to, 8, &content, 9).has_zero, zero.is_some());
                append(&mut to, &content);
                assert_eq!(to, [&[7, 8], &content[..], &[9], &content[..]].concat());
            }
        }
    }
}
